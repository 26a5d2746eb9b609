"""The fitted model and its parts: settings, hyperparameters, task, networks and calibration."""
