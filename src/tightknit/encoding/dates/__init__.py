"""The encoder's blocks for dates."""
