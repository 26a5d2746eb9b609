"""Feature encoding, which turns a table into the matrix that a network reads."""
