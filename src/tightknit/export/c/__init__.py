"""Exporting a model as one C file."""
