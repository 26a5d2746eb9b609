"""Checks on the data: target leakage, duplicates, outlying targets and drift."""
