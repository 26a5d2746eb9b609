"""Choosing the rows that each member holds out for validation."""
