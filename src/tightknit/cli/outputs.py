"""Checking where a command will write, before it does any work."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path


def check_output(path: Path, inputs: Iterable[Path | None]) -> None:
    if path.exists():
        if any(other and other.exists() and path.samefile(other) for other in inputs):
            raise ValueError(f"{path} is also an input of this command. Give another name to -o.")
        # The finished file is renamed into place, which would replace a device or a pipe.
        if not path.is_file():
            raise ValueError(f"Cannot write {path}: it is not a regular file.")
        if not os.access(path, os.W_OK):
            raise ValueError(f"Cannot write {path}: it is read-only.")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ValueError(f"Cannot write {path}: {error.strerror}.") from None
