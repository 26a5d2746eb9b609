"""The optimisation problem itself, for those who study it or need it exactly."""
