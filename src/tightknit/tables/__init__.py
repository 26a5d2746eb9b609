"""The in-memory table, and the inference and parsing that give its columns their types."""
