"""The package's version, where any layer may import it."""

__version__ = "0.2.0"
