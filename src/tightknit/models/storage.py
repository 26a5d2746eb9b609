"""The model file: safetensors, with a JSON description. Reading one runs no code from it.

docs/model-files.md describes the format.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from tightknit.core.array_checks import is_finite
from tightknit.models.model import Model
from tightknit.models.origin import Origin
from tightknit.models.readout import Readout
from tightknit.models.recipe import Recipe
from tightknit.models.tasks import Classification, Regression
from tightknit.runtime.version import __version__
from tightknit.tables.encoder import Effects, Encoder, Style
from tightknit.tables.scaling import Scaling
from tightknit.tables.table import Schema
from tightknit.tables.vocabulary import Vocabulary

FORMAT_VERSION = 1

# The only classes that a file can name. Their names and fields are part of the format.
_RECORDS = {
    kind.__name__: kind
    for kinds in (
        (Model, Recipe, Classification, Regression, Readout, Origin),
        (Encoder, Style, Scaling, Schema, Vocabulary, Effects),
    )
    for kind in kinds
}
_ALWAYS_FINITE = "model.encoder", "model.task", "model.readout", "model.constant_scores"
Arrays = dict[str, NDArray[Any]]


def to_bytes(contents: dict[str, Any]) -> bytes:
    arrays: Arrays = {}
    description = json.dumps({key: _plain(value, key, arrays) for key, value in contents.items()})
    # As a tensor, since safetensors limits its header's size, and categories may be many.
    arrays["description"] = np.frombuffer(description.encode(), np.uint8)
    stamp = {"format": FORMAT_VERSION, "version": __version__, "crc32": _checksum(arrays)}
    return safetensors.numpy.save(arrays, {"tightknit": json.dumps(stamp)})


def from_bytes(data: bytes, source: str, what: str = "model") -> dict[str, Any]:
    try:
        arrays = safetensors.numpy.load(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        stamp = json.loads(header["__metadata__"]["tightknit"])
        version, checksum = int(stamp["format"]), stamp["crc32"]
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{source} is not a tightknit {what}, or is cut short ({error})."
        ) from None
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{source} is a safetensors file, but not a tightknit {what}.") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{source} has format version {version}, and this tightknit reads up to "
            f"{FORMAT_VERSION}. Upgrade tightknit."
        )
    if checksum != _checksum(arrays):
        raise ValueError(f"{source} is damaged: its contents do not match their checksum.")
    try:
        for name, array in arrays.items():
            if name.startswith(_ALWAYS_FINITE) and not is_finite(array):
                raise ValueError(f"{name} is not finite.")
        description = json.loads(arrays["description"].tobytes())
        contents = {key: _rebuilt(value, arrays) for key, value in description.items()}
        for value in contents.values():
            if isinstance(value, Model):
                value.check()
    except Exception as error:
        raise ValueError(f"{source} is inconsistent: {error}") from None
    return contents


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def _plain(value: Any, path: str, arrays: Arrays) -> Any:
    """JSON data. Arrays of numbers go into `arrays`, named by their path."""
    if is_dataclass(value):
        held = {
            f.name: _plain(getattr(value, f.name), f"{path}.{f.name}", arrays)
            for f in fields(value)
        }
        return {"record": type(value).__name__, "fields": held}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[path] = np.require(value, value.dtype.newbyteorder("<"), "C")
        return {"tensor": path}
    if isinstance(value, np.ndarray):
        cells = np.char.decode(value, "latin-1") if value.dtype.kind == "S" else value
        cells = cells if value.dtype == object else cells.astype(str)
        return {"cells": cells.tolist(), "dtype": value.dtype.str}
    if isinstance(value, bytes | date | np.datetime64):
        cell = np.array([value], "S" if isinstance(value, bytes) else "datetime64")
        return {"cell": _plain(cell, path, arrays)}
    if isinstance(value, Mapping):
        return {
            "pairs": [_plain(pair, f"{path}.{i}", arrays) for i, pair in enumerate(value.items())]
        }
    if isinstance(value, Iterable) and not isinstance(value, str):
        items = [_plain(item, f"{path}.{i}", arrays) for i, item in enumerate(value)]
        return {"list": items} if isinstance(value, list) else items
    return value.item() if isinstance(value, np.generic) else value


def _rebuilt(value: Any, arrays: Arrays) -> Any:
    match value:
        case {"record": name, "fields": held}:
            return _RECORDS[name](**{key: _rebuilt(item, arrays) for key, item in held.items()})
        case {"tensor": path}:
            return arrays[path]
        case {"cells": cells, "dtype": dtype}:
            is_bytes = np.dtype(dtype).kind == "S"
            return np.array(np.char.encode(cells, "latin-1") if is_bytes else cells, dtype)
        case {"cell": cell}:
            return _rebuilt(cell, arrays).item()
        case {"pairs": pairs}:
            return dict(_rebuilt(pairs, arrays))
        case {"list": items}:
            return list(_rebuilt(items, arrays))
        case list():
            return tuple(_rebuilt(item, arrays) for item in value)
    return value
