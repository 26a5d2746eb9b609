"""From files and data frames to the matrix that a network reads."""
