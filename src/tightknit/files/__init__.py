"""From files to tables, a piece at a time, and back. Nothing here knows of a model."""
