"""Training the networks of an ensemble."""
