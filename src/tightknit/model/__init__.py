"""The fitted model and its parts: settings, recipe, task, members and readout."""
