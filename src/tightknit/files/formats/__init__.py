"""A reader for each file format. `opening.py` detects the format and picks the reader."""
