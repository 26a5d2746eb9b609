"""From a table to the matrix that a network reads, with a block for each kind of input."""
