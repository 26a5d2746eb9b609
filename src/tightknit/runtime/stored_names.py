"""The names by which files and pickles know our classes, which outlast any change in the source."""

from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from typing import Any, SupportsIndex, TypeVar

T = TypeVar("T")

# Each stored name's class, and the attribute that each of its stored fields fills.
RECORDS: dict[str, tuple[type, dict[str, str]]] = {}
RECORD_NAMES: dict[type, str] = {}


def stored(name: str, field_names: str) -> Callable[[type[T]], type[T]]:
    """Gives a dataclass and its fields, in order, the names that files know them by.

    The code's own names can then change. A field that an older file lacks gets its default.
    """

    def register(kind: Any) -> Any:
        attributes = [field.name for field in fields(kind)]
        RECORDS[name] = kind, dict(zip(field_names.split(), attributes, strict=True))
        RECORD_NAMES[kind] = name
        return kind

    return register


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
    module, _, kind = f"tightknit.{name}".rpartition(".")
    return object.__new__(getattr(import_module(module), kind))


_blank.__module__ = "tightknit"
