"""Approximating a function with a network, to within a given tolerance."""
