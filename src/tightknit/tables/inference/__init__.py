"""Inference of each training column's kind, and of which columns are features."""
