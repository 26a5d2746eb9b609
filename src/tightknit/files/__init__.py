"""Reading files as tables, in chunks, and writing tables to files. Nothing here uses a model."""
