"""The model file: safetensors, with a JSON description. Reading one runs no code from it.

docs/model-files.md describes the format.
"""

import json
import os
import zlib
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from datetime import date
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from tightknit.core.array_checks import is_finite
from tightknit.model.model import Model
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.stored_names import RECORD_NAMES, RECORDS, from_stored
from tightknit.runtime.version import __version__

FORMAT_VERSION = 3

Arrays = dict[str, NDArray[Any]]
PathOrFile = str | os.PathLike[str] | BinaryIO

_LONGEST_HEADER = 100_000_000  # as in safetensors
_ALWAYS_FINITE = "model.encoder", "model.readout", "model.constant_scores"


def write(contents: dict[str, Any], where: PathOrFile) -> None:
    data = to_bytes(contents)
    with replacing(where) if isinstance(where, str | os.PathLike) else nullcontext(where) as file:
        file.write(data)


def read(where: PathOrFile, what: str = "model") -> tuple[dict[str, Any], str]:
    """Return a file's contents, and its name for messages.

    `what` is what error messages call the kind of file that was expected, such as "checkpoint".
    """
    is_path = isinstance(where, str | os.PathLike)
    name = str(os.fspath(cast(str, where)) if is_path else getattr(where, "name", "The file"))
    with Path(name).open("rb") if is_path else nullcontext(cast(BinaryIO, where)) as file:
        # The header comes first, so that a large file of another kind is not read whole.
        start = file.read(8)
        size = int.from_bytes(start, "little")
        start += file.read(size if size <= _LONGEST_HEADER else 0)
        _stamp(start, name, what)
        return from_bytes(start + file.read(), name, what), name


def to_bytes(contents: dict[str, Any]) -> bytes:
    arrays: Arrays = {}
    description = json.dumps({key: _plain(value, key, arrays) for key, value in contents.items()})
    # It is stored as a tensor, since safetensors limits its header's size.
    arrays["description"] = np.frombuffer(description.encode(), np.uint8)
    stamp = {"format": FORMAT_VERSION, "version": __version__, "crc32": _checksum(arrays)}
    return safetensors.numpy.save(arrays, {"tightknit": json.dumps(stamp)})


def from_bytes(data: bytes, source: str, what: str = "model") -> dict[str, Any]:
    """Parse the bytes of a file, and return its contents, validated and in the current format.

    Error messages use `source` as the file's name, and `what` as its expected kind, such as
    "model".
    """
    version, checksum = _stamp(data, source, what)
    try:
        arrays = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, TypeError) as error:
        raise ValueError(
            f"{source} is not a tightknit {what}, or is cut short ({error})."
        ) from None
    if checksum != _checksum(arrays):
        raise ValueError(f"{source} is damaged: its contents do not match their checksum.")
    try:
        for name, array in arrays.items():
            if name.startswith(_ALWAYS_FINITE) and not is_finite(array):
                raise ValueError(f"{name} is not finite.")
        description = json.loads(arrays["description"].tobytes())
        contents = _contents(description, arrays, version)
        for value in contents.values():
            if isinstance(value, Model):
                value.check()
    except Exception as error:
        raise ValueError(f"{source} is inconsistent: {error}") from None
    return contents


def _stamp(data: bytes, source: str, what: str) -> tuple[int, int]:
    """Return the version of the file format and the checksum, from the file's header."""
    try:
        header = json.loads(data[8 : 8 + min(int.from_bytes(data[:8], "little"), _LONGEST_HEADER)])
    except (ValueError, RecursionError):
        raise ValueError(f"{source} is not a tightknit {what}, or is cut short.") from None
    try:
        stamp = json.loads(header["__metadata__"]["tightknit"])
        version, checksum = int(stamp["format"]), stamp["crc32"]
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{source} is a safetensors file, but not a tightknit {what}.") from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{source} has format version {version}, and this tightknit reads up to "
            f"{FORMAT_VERSION}. Upgrade tightknit."
        )
    return version, checksum


def _checksum(arrays: Arrays) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype.name} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.tobytes(), checksum)
    return checksum


def _plain(value: Any, path: str, arrays: Arrays) -> Any:
    """Return a value as JSON data. Its arrays of numbers go into `arrays`, named by their path."""
    if name := RECORD_NAMES.get(type(value)):
        attributes = RECORDS[name][1].items()
        held = {key: _plain(getattr(value, a), f"{path}.{key}", arrays) for key, a in attributes}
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
        return {"cell": _plain(cell, path, arrays)}
    if isinstance(value, Mapping):
        pairs = [_plain(pair, f"{path}.{i}", arrays) for i, pair in enumerate(value.items())]
        return {"pairs": pairs}
    if isinstance(value, Iterable) and not isinstance(value, str):
        items = [_plain(item, f"{path}.{i}", arrays) for i, item in enumerate(value)]
        return {"list": items} if isinstance(value, list) else items
    return value.item() if isinstance(value, np.generic) else value


def _contents(description: dict[str, Any], arrays: Arrays, version: int) -> dict[str, Any]:
    """Return a file's contents as today's objects, through the migration of any older format."""
    record: Any = _record
    finish: Any = dict
    if version < FORMAT_VERSION:
        from tightknit.storage.migrations import MIGRATIONS

        record, finish = MIGRATIONS[version]
    return finish({key: _rebuilt(value, arrays, record) for key, value in description.items()})


def _record(name: str, fields: dict[str, Any]) -> Any:
    if name not in RECORDS:  # A migration may have left a record of its own.
        import_module("tightknit.storage.migrations")
    return from_stored(name, fields)


def _rebuilt(value: Any, arrays: Arrays, record: Any) -> Any:
    """Rebuild a Python value from its stored JSON form and the file's `arrays`.

    `record` builds an object from its stored name and fields.
    """
    rebuilt = partial(_rebuilt, arrays=arrays, record=record)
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
