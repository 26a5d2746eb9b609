"""Inferring each training column's kind, and which columns are features."""
