"""A reader for each kind of file. `opening.py` tells them apart."""
