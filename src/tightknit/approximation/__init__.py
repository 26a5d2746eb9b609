"""A network of one hidden layer that follows a function to a tolerance."""
