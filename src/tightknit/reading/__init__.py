"""From files to rows for a model, a piece at a time."""
