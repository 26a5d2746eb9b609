"""Reading a whole table in memory, for training or as a fitted model's columns."""
