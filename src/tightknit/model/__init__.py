"""A fitted model: its settings, its parts, its metrics and its file."""
