"""The package's version, kept in the lowest layer so that any module may import it."""

__version__ = "0.3.0"
