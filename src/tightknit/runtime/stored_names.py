"""Stable names for our classes in model files and pickles, which survive renames in the source."""

from collections.abc import Callable
from dataclasses import fields
from importlib import import_module
from typing import Any, SupportsIndex, TypeVar

T = TypeVar("T")

# Maps each stored name to its class, and to a dict from stored field names to attribute names.
RECORDS: dict[str, tuple[type, dict[str, str]]] = {}
RECORD_NAMES: dict[type, str] = {}


def stored(name: str, field_names: str) -> Callable[[type[T]], type[T]]:
    """Return a decorator that registers the names of a dataclass and its fields in model files.

    `field_names` is space-separated, in the fields' order. The names in the code are then free to
    change. A field that an older file lacks gets its default.
    """

    def register(kind: Any) -> Any:
        if name in RECORDS and RECORDS[name][0].__module__ != kind.__module__:
            raise TypeError(f"Two classes are stored as {name!r}.")
        attributes = [field.name for field in fields(kind)]
        RECORDS[name] = kind, dict(zip(field_names.split(), attributes, strict=True))
        RECORD_NAMES[kind] = name
        return kind

    return register


def from_stored(name: str, stored_fields: dict[str, Any]) -> Any:
    """Rebuild a dataclass instance from its class name and field values in a model file."""
    if name not in RECORDS:
        raise ValueError(f"it holds a {name!r}, which does not belong here.")
    kind, attributes = RECORDS[name]
    return kind(**{attributes[key]: value for key, value in stored_fields.items()})


class PickledByPublicName:
    """A mixin that pickles a class by its public name, so that moving its module is harmless."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        usual: Any = super().__reduce_ex__(2)
        package, _, inner = type(self).__module__.partition(".")
        if package != "tightknit":  # a user's subclass
            return usual
        home = "sklearn." * inner.startswith("sklearn.")
        return _blank, (home + type(self).__name__,), *usual[2:]


def _blank(name: str) -> Any:
    """Return an uninitialised instance of a public class. Pickles call `tightknit._blank`."""
    module, _, kind = f"tightknit.{name}".rpartition(".")
    return object.__new__(getattr(import_module(module), kind))


_blank.__module__ = "tightknit"
