"""Errors and warnings whose text adapts to the Python API or to the command line.

A message marks each option that it mentions. Python users then see `date_order='dmy'`, and
command-line users see `--date-order dmy`. An option that a message advises is marked with its whole
value, so that it can be pasted, and so that the tests can follow it.
"""

import ast
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any

_MARKED = re.compile(r"\0!?(\w+)(=[^\0]*|)\0")  # no path or repr of users' text can hold a NUL
_ADVISED = re.compile(r"\0!(\w+)=([^\0]*)\0")
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|(?!\1).)*\1""")
_CELL = "_cell"  # marks a value as an option's name does
_noted: ContextVar[list["DataWarning"] | None] = ContextVar("noted", default=None)
_is_muted: ContextVar[bool] = ContextVar("is_muted", default=False)


def option(name: str, value: Any = None) -> str:
    """Return a placeholder for an option, and any value, to put in an error or a warning.

    It is later shown as `name=value` in Python, or as `--name value` on the command line. The value
    `...` shows the option as one whose value only the user knows. To give a cure, use `advice`.
    """
    assignment = "" if value is None else "=" if value is ... else f"={_literal(value)!r}"
    return f"\0{name}{assignment}\0"


def advice(name: str, value: Any) -> str:
    """Return a placeholder for an option and a value that cure the problem which a message names.

    Those on one line of a message are alternatives. Each line with any is for another problem.
    """
    return f"\0!{name}={_literal(value)!r}\0"


def _literal(value: Any) -> Any:
    """Return a value with NumPy's scalars as Python's, so that its `repr` can be pasted."""
    if isinstance(value, dict):
        return {_literal(key): _literal(item) for key, item in value.items()}
    return value.item() if getattr(value, "shape", None) == () else value


def cell(text: object) -> str:
    """Return a placeholder for a cell's value that a message shows without quotes.

    It is shown as `text`, and is blanked wherever the message is stored, as quoted cells are.
    """
    return f"\0{_CELL}={text}\0"


class Diagnostic(Exception):
    """The base class of errors and warnings that name options as Python keywords or as flags.

    A message marks each option with the placeholder that `option` returns.
    """

    def __init__(self, *parts: str) -> None:
        self.parts = parts  # the message's pieces, with the option marks still in them
        super().__init__(self.worded(str.__add__))

    def __reduce__(self) -> Any:
        return type(self), self.parts, vars(self)

    @property
    def advised(self) -> list[list[tuple[str, Any]]]:
        """For each problem that has advice, the options and values that each would cure it."""
        lines = map(_ADVISED.findall, "".join(self.parts).split("\n"))
        return [[(name, ast.literal_eval(text)) for name, text in line] for line in lines if line]

    @property
    def names_options(self) -> bool:
        return any(name != _CELL for name, _ in _MARKED.findall("".join(self.parts)))

    def worded(self, spell: Callable[[str, str], str]) -> str:
        """Return the message, with each marked option replaced by `spell(name, assignment)`.

        The assignment is `=value` in Python's syntax, `=` alone where the user should supply the
        value, or an empty string.
        """
        return _MARKED.sub(
            lambda match: match[2][1:] if match[1] == _CELL else spell(*match.groups()),
            "".join(self.parts),
        )


class InputError(Diagnostic, ValueError):
    """An error caused by a mistake in the user's data or settings."""


class DataWarning(Diagnostic, UserWarning):
    """A warning about suspicious data, at fit or at prediction, that names the column or row.

    Examples
    --------
    To turn these warnings into errors:

    >>> import warnings
    >>> from tightknit import DataWarning
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", DataWarning)
    """


def warn(message: str) -> None:
    """Issue a `DataWarning`, attributed to the line of the user's code that called tightknit."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tightknit."):
        frame, level = frame.f_back, level + 1
    if (noted := _noted.get()) is not None:
        noted.append(DataWarning(message))
    if not _is_muted.get():
        warnings.warn(DataWarning(message), stacklevel=level)


@contextmanager
def noting_warnings(is_apart: bool = False) -> Iterator[list[DataWarning]]:
    """Yield a list that records each `DataWarning` that this thread issues within the block.

    A nested block shares the enclosing block's list, unless `is_apart`.
    """
    outer = _noted.get()
    token = _noted.set(noted := [] if outer is None or is_apart else outer)
    try:
        yield noted
    finally:
        _noted.reset(token)


@contextmanager
def without_warnings() -> Iterator[None]:
    """Within the block, neither issue nor note this thread's `DataWarning`s.

    Unlike `warnings.catch_warnings`, it leaves the filters alone, which all threads share.
    """
    token = _is_muted.set(True)
    try:
        with noting_warnings(is_apart=True):
            yield
    finally:
        _is_muted.reset(token)


def without_cells(warning: DataWarning, names: Iterable[str]) -> str:
    """Return a warning's text for storing, with the data values redacted.

    Quoted text is kept only if it is one of `names`, such as the columns' names, or is an option's
    value. Whatever `cell` marks is blanked, and so is the value of `missing`, which is a cell's.
    """
    kept, pieces = set(map(repr, names)), "".join(warning.parts).split("\0")
    pieces[::2] = [_QUOTED.sub(lambda m: m[0] if m[0] in kept else "'…'", p) for p in pieces[::2]]
    for i in range(1, len(pieces), 2):
        pieces[i] = pieces[i].removeprefix("!")
        name, _, value = pieces[i].partition("=")
        if name == _CELL or (name == "missing" and value):
            pieces[i] = "…" if name == _CELL else "missing=…"
    return "".join(pieces)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "2,000 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(names: Iterable[str], most: int = 12) -> str:
    """Return the first `most` names, quoted and comma-separated, and a count of any others."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def suggestion(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" if a known name is close, and otherwise an empty string."""
    by_case = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(str(name).casefold(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]!r}?" if close else ""


def say(text: str) -> None:
    """Write to standard error, ignoring a closed pipe or a full disk so that work continues."""
    with suppress(OSError):
        sys.stderr.write(text)
        sys.stderr.flush()
