"""The steps that follow the members' training, such as calibration."""
