"""Parsers for numbers, dates and units that are written as text."""
