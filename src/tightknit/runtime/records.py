"""Plain data as JSON and named arrays, and back. Only a class marked `@stored` can be rebuilt."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from datetime import date
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Arrays = dict[str, NDArray[Any]]

# Each stored name's class, and the attribute that each of its stored fields fills.
RECORDS: dict[str, tuple[type, dict[str, str]]] = {}
_NAMES: dict[type, str] = {}


def stored(name: str, field_names: str) -> Callable[[type[T]], type[T]]:
    """Gives a dataclass and its fields, in order, the names that files know them by.

    The code's own names can then change. A field that an older file lacks gets its default.
    """

    def register(kind: Any) -> Any:
        attributes = [field.name for field in fields(kind)]
        RECORDS[name] = kind, dict(zip(field_names.split(), attributes, strict=True))
        _NAMES[kind] = name
        return kind

    return register


def to_plain(value: Any, path: str, arrays: Arrays) -> Any:
    """JSON data. Arrays of numbers go into `arrays`, named by their path."""
    if name := _NAMES.get(type(value)):
        attributes = RECORDS[name][1].items()
        held = {key: to_plain(getattr(value, a), f"{path}.{key}", arrays) for key, a in attributes}
        return {"record": name, "fields": held}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[path] = np.require(value, value.dtype.newbyteorder("<"), "C")
        return {"tensor": path}
    if isinstance(value, np.ndarray):
        cells = np.char.decode(value, "latin-1") if value.dtype.kind == "S" else value
        cells = cells if value.dtype == object else cells.astype(str)
        return {"cells": cells.tolist(), "dtype": value.dtype.str}
    if isinstance(value, bytes | date | np.datetime64):
        cell = np.array([value], "S" if isinstance(value, bytes) else "datetime64")
        return {"cell": to_plain(cell, path, arrays)}
    if isinstance(value, Mapping):
        return {
            "pairs": [to_plain(pair, f"{path}.{i}", arrays) for i, pair in enumerate(value.items())]
        }
    if isinstance(value, Iterable) and not isinstance(value, str):
        items = [to_plain(item, f"{path}.{i}", arrays) for i, item in enumerate(value)]
        return {"list": items} if isinstance(value, list) else items
    return value.item() if isinstance(value, np.generic) else value


def _record(name: str, held: dict[str, Any]) -> Any:
    kind, attributes = RECORDS[name]
    return kind(**{attributes[key]: value for key, value in held.items()})


def from_plain(
    value: Any, arrays: Arrays, record: Callable[[str, dict[str, Any]], Any] = _record
) -> Any:
    """`record` makes an object from its stored name and fields."""
    rebuilt = partial(from_plain, arrays=arrays, record=record)
    match value:
        case {"record": name, "fields": held}:
            return record(name, {key: rebuilt(item) for key, item in held.items()})
        case {"tensor": path}:
            return arrays[path]
        case {"cells": cells, "dtype": dtype}:
            is_bytes = np.dtype(dtype).kind == "S"
            return np.array(np.char.encode(cells, "latin-1") if is_bytes else cells, dtype)
        case {"cell": cell}:
            return rebuilt(cell).item()
        case {"pairs": pairs}:
            return dict(rebuilt(pairs))
        case {"list": items}:
            return list(rebuilt(items))
        case list():
            return tuple(map(rebuilt, value))
    return value
