"""Target encodings of categories and of their combinations."""
