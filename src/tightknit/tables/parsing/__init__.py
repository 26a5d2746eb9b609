"""Parsing of a column's cells as a given kind of value."""
