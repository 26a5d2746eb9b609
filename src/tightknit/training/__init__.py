"""From rows and settings to a model. Start at `fit.py`."""
