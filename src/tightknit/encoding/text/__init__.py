"""The encoder's blocks for text."""
