"""The model file: safetensors, with a JSON description. Reading one runs no code from it.

docs/model-files.md describes the format.
"""

import json
import os
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from tightknit.core.array_checks import is_finite
from tightknit.model.model import Model
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.records import Arrays, from_plain, to_plain
from tightknit.runtime.version import __version__

FORMAT_VERSION = 2

PathOrFile = str | os.PathLike[str] | BinaryIO

_ALWAYS_FINITE = "model.encoder", "model.task", "model.readout", "model.constant_scores"


def write(contents: dict[str, Any], where: PathOrFile) -> None:
    data = to_bytes(contents)
    with replacing(where) if isinstance(where, str | os.PathLike) else nullcontext(where) as file:
        file.write(data)


def read(where: PathOrFile) -> tuple[dict[str, Any], str]:
    """The contents, and the file's name for messages."""
    if isinstance(where, str | os.PathLike):
        return from_bytes(Path(where).read_bytes(), os.fspath(where)), os.fspath(where)
    name = str(getattr(where, "name", "The file"))
    return from_bytes(where.read(), name), name


def to_bytes(contents: dict[str, Any]) -> bytes:
    arrays: Arrays = {}
    description = json.dumps({key: to_plain(value, key, arrays) for key, value in contents.items()})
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
        if version == 1:
            from tightknit.model.format_1 import migrated

            contents = migrated(description, arrays)
        else:
            contents = {key: from_plain(value, arrays) for key, value in description.items()}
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
