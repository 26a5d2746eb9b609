"""Errors and warnings as data, which each door words in its own terms.

A message is a list of parts: text, and the options that it mentions. Python reads `date_order=`
where the command line reads `--date-order`.
"""

import sys
import warnings
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple


class Option(NamedTuple):
    """A setting or keyword under its Python name. The value `...` asks the user for one."""

    name: str
    value: Any = None

    def __str__(self) -> str:
        if self.value is None:
            return self.name
        return f"{self.name}={'' if self.value is ... else repr(self.value)}"


Part = str | Option


class Diagnostic(Exception):
    """Its `args` are the parts of its message."""

    def __str__(self) -> str:
        return self.worded(str)

    def worded(self, spell: Callable[[Option], str]) -> str:
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.args)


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


def warn(*parts: Part) -> None:
    """Issues a `DataWarning` from the user's own line of code."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tightknit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(DataWarning(*parts), stacklevel=level)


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
