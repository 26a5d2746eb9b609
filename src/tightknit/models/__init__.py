"""Presets, training, trained models and their file format."""
