"""Printing results and messages on the command line.

Messages name options by their flags, and control characters from users' files are escaped.
"""

import ast
import json
import os
import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TextIO

from tightknit.runtime.diagnostics import Diagnostic

# The errors that are reported as a message, without a traceback.
MISTAKES = OSError, ValueError, FloatingPointError, ModuleNotFoundError, MemoryError

# Control characters other than tab and newline, and those that change the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

# The flags whose names differ from the corresponding Python keywords.
_FLAGS = {"y": "--target", "X_val": "--validation", "sample_weight": "--weight", "C": "-C"}
_FLAGS |= {"groups": "--group", "comm": "--distributed", "random_state": "--seed"}
_FLAGS |= {"n_jobs": "--threads", "warm_start": "--start-from", "return_std": "--std"}
_KIND_FLAGS = {
    "category": "--categorical",
    "number": "--numeric",
    "date": "--date",
    "text": "--text",
    "ignore": "--drop",
}


def inert(text: str) -> str:
    """Return the text with control characters escaped for a terminal, except tab and newline."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def tell(message: str) -> None:
    """Print a progress message, a warning or an error to standard error."""
    with suppress(OSError):  # A closed pipe or a full disk on stderr must not stop the work.
        _print(message, sys.stderr)


def show(result: str) -> None:
    """Print a command's result to standard output."""
    _print(result, sys.stdout)


def drop_unwritten_messages() -> None:
    """Discard any messages that cannot be flushed to standard error.

    Python would otherwise try to write them again as it exits, and then report a failure.
    """
    try:
        sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def flag_of(name: str, assignment: str) -> str:
    """Return the command-line form of a Python keyword and its optional `=value`."""
    if name == "monotone":
        [(column, sign)] = (ast.literal_eval(assignment[1:] or "{None: 0}")).items()
        flag = {1: "--increasing", -1: "--decreasing", 0: "--increasing or --decreasing"}[sign]
        return flag if column is None else f"{flag} {_quoted(str(column))}"
    flag = _FLAGS.get(name) or "--" + name.replace("_", "-")
    if assignment[1:] in ("", "True"):
        return flag
    if not isinstance(value := ast.literal_eval(assignment[1:]), dict):
        return f"{flag} {shlex.quote(str(value)) if name == 'positive' else value}"
    [(column, value)] = value.items()
    if name == "kinds":
        return f"{_KIND_FLAGS[value]} {_quoted(str(column))}"
    return f"{flag} {_quoted(f'{column}={value}')}"


def _quoted(text: str) -> str:
    """Return the text quoted for a shell, since users paste hints into one."""
    return quoted if (quoted := shlex.quote(text)) != text else f"'{text}'"


def worded(message: object) -> str:
    """Return a message's text, with any options that it mentions written as flags."""
    return message.worded(flag_of) if isinstance(message, Diagnostic) else str(message)


class Warnings:
    """A replacement for `warnings.showwarning` that shows each message only once."""

    def __init__(self, is_shown: bool = True) -> None:
        self.said, self._is_shown = dict[str, None](), is_shown

    def __call__(self, message: Warning | str, *_: object, **__: object) -> None:
        if (text := worded(message)) not in self.said and self._is_shown:
            tell(f"Warning: {text}")
        self.said[text] = None


def aligned(rows: Iterable[Sequence[str]], indent: str = "") -> str:
    """Return the rows as an aligned text table, with any newlines and tabs in cells escaped."""
    cells = [
        [inert(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in rows
    ]
    widths = [min(40, max(map(len, column))) for column in zip(*cells, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in cells)


def _print(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    printable = inert(text).encode(encoding, "backslashreplace").decode(encoding)
    print(printable, file=stream, flush=True)


def as_json(facts: Any) -> str:
    """Return `facts` as JSON, with null in place of NaN and infinities, which JSON lacks."""
    return json.dumps(json.loads(json.dumps(facts), parse_constant=lambda _: None))
