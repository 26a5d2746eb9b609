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
from tightknit.runtime.wording import shown

# The errors that are reported as a message, without a traceback.
MISTAKES = OSError, ValueError, FloatingPointError, ModuleNotFoundError, MemoryError

# Control characters other than tab and newline, and those that change the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

# The flags whose names differ from the corresponding Python keywords.
_FLAGS = {"y": "--target", "X_val": "--validation", "sample_weight": "--weight", "C": "-C"}
_FLAGS |= {"groups": "--group", "comm": "--distributed", "random_state": "--seed"}
_FLAGS |= {"n_jobs": "--threads", "warm_start": "--start-from", "return_std": "--std"}
_FLAGS |= {"monotone": "--increasing or --decreasing", "column_names": "--column-name"}
# The keywords that take a dict of columns, and have a flag for each value.
_FLAGS_BY_VALUE: dict[str, dict[Any, str]] = {
    "kinds": {
        "category": "--categorical",
        "number": "--numeric",
        "date": "--date",
        "text": "--text",
        "ignore": "--drop",
    },
    "monotone": {1: "--increasing", -1: "--decreasing", 0: _FLAGS["monotone"]},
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
    if assignment[1:] in ("", "True"):
        return _flag(name)
    value = ast.literal_eval(assignment[1:])
    if not isinstance(value, dict):
        return " ".join(f"{_flag(name)} {_quoted(text)}" for text in _arguments(value))
    flags = []
    for key, item in value.items():
        if name in _FLAGS_BY_VALUE:
            flags.append(f"{_FLAGS_BY_VALUE[name][item]} {_quoted(str(key), always=True)}")
        else:
            texts = (_quoted(f"{key}={text}", always=True) for text in _arguments(item))
            flags += [f"{_flag(name)} {text}" for text in texts]
    return " ".join(flags)


def _flag(name: str) -> str:
    return _FLAGS.get(name) or "--" + name.replace("_", "-")


def _arguments(value: Any) -> list[str]:
    """Return a setting's value as text. A list repeats its flag, and a tuple is one argument."""
    if isinstance(value, list):
        return list(map(str, value))
    return ["none" if value is False else shown(value) if isinstance(value, tuple) else str(value)]


def _quoted(text: str, always: bool = False) -> str:
    """Return the text quoted for a shell, since users paste advice into one."""
    if _UNPRINTABLE.search(text):  # Only this form of quoting can spell such characters out.
        return "$'" + inert(text.replace("\\", "\\\\").replace("'", "\\'")) + "'"
    quoted = shlex.quote(text)
    return f"'{text}'" if always and quoted == text else quoted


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
