"""Pickles that name only public classes, so that they outlast any move of the source."""

from pkgutil import resolve_name
from typing import Any, SupportsIndex


class PickledByPublicName:
    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        usual: Any = super().__reduce_ex__(2)
        package, _, inner = type(self).__module__.partition(".")
        if package != "tightknit":  # a user's subclass
            return usual
        home = "sklearn." * inner.startswith("sklearn.")
        return _blank, (home + type(self).__name__,), *usual[2:]


def _blank(name: str) -> Any:
    """An instance with no state yet. Pickles call this as `tightknit._blank`."""
    return object.__new__(resolve_name(f"tightknit.{name}"))


_blank.__module__ = "tightknit"
