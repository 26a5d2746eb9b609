"""The HTML report, and the descriptions of a model that `inspect` and notebooks show."""
