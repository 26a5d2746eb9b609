"""Printing text that may come from users' files."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

# The errors that get a message, and no traceback.
MISTAKES = OSError, ValueError, FloatingPointError, ModuleNotFoundError, MemoryError

# Control characters but tab and newline, and those that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """The text with any codes that a terminal would obey spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def tell(message: str) -> None:
    """Progress, warnings and errors."""
    _print(message, sys.stderr)


def show(result: str) -> None:
    _print(result, sys.stdout)


def show_warning(message: Warning | str, *_: object, **__: object) -> None:
    tell(f"Warning: {message}")


def aligned(rows: Iterable[Sequence[str]], indent: str = "") -> str:
    """A table whose cells stay on their own lines, whatever they hold."""
    cells = [
        [inert(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in rows
    ]
    widths = [min(40, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def _print(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    print(
        inert(text).encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True
    )
