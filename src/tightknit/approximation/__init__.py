"""A network that follows a function to a tolerance."""
