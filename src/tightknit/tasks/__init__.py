"""The tasks, each in its own folder. `catalogue.py` lists them."""
