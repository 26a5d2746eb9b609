"""Checking where a command will write, before it does any work."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.runtime.atomic_files import check_folder


def check_output(path: Path, inputs: Iterable[Path], tables: Iterable[Files] = ()) -> None:
    if path.exists():
        from tightknit.files.source import Source

        inputs = [*inputs, *(file for table in tables for file, _ in Source.of(table).paths)]
        if any(_is_same(path, other) for other in inputs):
            raise ValueError(
                f"{path} is also an input of this command. Give the output another name."
            )
        # The finished file is renamed into place, which would replace a device or a pipe.
        if not path.is_file():
            raise ValueError(f"Cannot write {path}: it is not a regular file.")
        if not os.access(path, os.W_OK):
            raise ValueError(f"Cannot write {path}: it is read-only.")
    check_folder(path, str(path))


def _is_same(path: Path, other: Path) -> bool:
    try:
        is_piped = str(other) == STANDARD_INPUT
        return os.path.samestat(
            path.stat(), os.fstat(sys.stdin.fileno()) if is_piped else other.stat()
        )
    except OSError:
        return False
