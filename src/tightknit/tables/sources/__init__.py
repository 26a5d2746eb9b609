"""Untyped cells as Arrow columns, from data frames, arrays and lists."""
