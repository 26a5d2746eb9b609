"""Errors and warnings as data, which each door words in its own terms.

A message marks each option that it mentions. Python then reads `date_order='dmy'` where the
command line reads `--date-order dmy`.
"""

import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any

_MARKED = re.compile(r"\0(\w+)(=[^\0]*|)\0")  # no path or repr of users' text can hold a NUL
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1""")
_noted: ContextVar[list["DataWarning"] | None] = ContextVar("noted", default=None)


def option(name: str, value: Any = None) -> str:
    """A keyword, marked for a `Diagnostic`'s text. The value `...` asks the user for one."""
    assignment = "" if value is None else "=" if value is ... else f"={value!r}"
    return f"\0{name}{assignment}\0"


class Diagnostic(Exception):
    def __init__(self, *parts: str) -> None:
        self.parts = parts  # with their options marked
        super().__init__(self.worded(str.__add__))

    def __reduce__(self) -> Any:
        return type(self), self.parts, vars(self)

    def worded(self, spell: Callable[[str, str], str]) -> str:
        """`spell` gets each option's name, and any `=value` as Python has it."""
        return _MARKED.sub(lambda match: spell(*match.groups()), "".join(self.parts))


class InputError(Diagnostic, ValueError):
    """A mistake in the data or the settings."""


class DataWarning(Diagnostic, UserWarning):
    """A doubt about the data, at fit or at prediction. Its message names the column or the row.

    Examples
    --------
    To stop at any such doubt:

    >>> import warnings
    >>> from tightknit import DataWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", DataWarning)
    """


def warn(message: str) -> None:
    """Issues a `DataWarning` from the user's own line of code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tightknit."):
        frame, level = frame.f_back, level + 1
    if (noted := _noted.get()) is not None:
        noted.append(DataWarning(message))
    warnings.warn(DataWarning(message), stacklevel=level)


@contextmanager
def noting_warnings(is_apart: bool = False) -> Iterator[list[DataWarning]]:
    """Lists those that this thread issues. Unless `is_apart`, it goes on with any outer list."""
    outer = _noted.get()
    token = _noted.set(noted := [] if outer is None or is_apart else outer)
    try:
        yield noted
    finally:
        _noted.reset(token)


@contextmanager
def without_warnings() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), noting_warnings(is_apart=True):
        yield


def without_cells(warning: DataWarning, names: Iterable[str]) -> str:
    """Its text with nothing in quotes but those names and its options, so that it can be stored."""
    kept, pieces = set(map(repr, names)), "".join(warning.parts).split("\0")
    pieces[::2] = [_QUOTED.sub(lambda m: m[0] if m[0] in kept else "'…'", p) for p in pieces[::2]]
    return "".join(pieces)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def suggestion(name: object, known: Iterable[str]) -> str:
    """' Did you mean ...?' if a known name is close, and otherwise nothing."""
    by_case = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(str(name).casefold(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]!r}?" if close else ""


def say(text: str) -> None:
    """Writes to standard error. A closed pipe or a full disk there must not end the work."""
    with suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()
