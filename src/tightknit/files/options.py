"""Which files hold a table and how to read them: as a user says, and as a model remembers."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from numbers import Integral
from typing import Any

from tightknit.runtime.budget import Budget
from tightknit.runtime.checks import check_choice, refuse_setting
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import checked_settings, documented, setting
from tightknit.runtime.stored_names import PickledByPublicName, stored

STANDARD_INPUT = "-"
AnyPath = str | os.PathLike[str]

_check_mark = partial(check_choice, choices=("point", "comma"))
_check_order = partial(check_choice, choices=("dmy", "mdy"))


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"expected one character other than a quote, tab or space; got {text!r}.")
    return delimiter


def _parse_header(text: str) -> int:
    if text.lower() != "none" and not (text.isdecimal() and 0 < int(text) <= 10**6):
        raise ValueError(f"expected a line number, counted from 1, or none; got {text!r}.")
    return text.isdecimal() and int(text)


def _check_delimiter(name: str, value: str) -> None:
    if len(value) != 1:
        refuse_setting(name, "be one character", value)


def _check_header(name: str, value: Any) -> None:
    is_line = isinstance(value, Integral) and value is not True and int(value) > 0
    if not (is_line or value is False):
        refuse_setting(name, "be a line counted from 1, or False for none", value)


def _check_encoding(name: str, value: str) -> None:
    try:
        "".encode(value)
    except LookupError:
        raise InputError(f"{option(name)} {value!r} is not a known text encoding.") from None


def _check_memory(name: str, value: Any) -> None:
    Budget.checked(value).warn_if_small()


def _columns(text: str) -> Any:
    return setting((), "COLUMN", text, parse=list, scope="training")


class InFiles:
    """A table that lies in files: `Files`, or a `Survey` that has been made of them."""


@documented
@dataclass(frozen=True)
class Files(InFiles, PickledByPublicName):
    """One table in a file, several files or a folder, in place of X in `fit` and `predict`.

    The format may be CSV, Excel, Parquet, JSON, ARFF, LIBSVM or NumPy's. y then names the target's
    column. A column is a name in any letter case, or a position counted from 1. `drop`,
    `categorical`, `numeric`, `weight` and `group` speak of training alone. `header` counts lines
    from 1, and False means none. `decimal` is "point" or "comma", and `date_order` "dmy" or "mdy".

    Parameters
    ----------
    paths : path or iterable of paths
        Files or folders, which together are one table.
    {settings}

    Examples
    --------
    >>> from tightknit import Classifier, Files
    >>> files = Files("examples/penguins.csv", drop="year", max_memory="1GB")
    >>> Classifier(preset="fast").fit(files, "species").predict(files).shape
    (344,)
    """

    paths: AnyPath | Iterable[AnyPath]
    _: KW_ONLY
    # fmt: off
    max_memory: str | int | None = setting(
        None, "SIZE", "Stream the rows, within a size such as 2GB.", _check_memory)
    drop: str | Iterable[str] = _columns("Leave out.")
    categorical: str | Iterable[str] = _columns("Read as categories.")
    numeric: str | Iterable[str] = _columns("Read as numbers.")
    weight: str | None = setting(None, "COLUMN", "Each row's weight.", scope="training")
    group: str | None = setting(None, "COLUMN", "Hold out whole groups of rows.", scope="training")
    encoding: str = setting("utf-8", "NAME", "The text's, if it is not UTF-8.", _check_encoding)
    delimiter: str | None = setting(
        None, "CHAR", "What separates cells, such as ';'.", _check_delimiter, _parse_delimiter)
    header: int | None = setting(
        None, "LINE", "The line of the column names, or none.", _check_header, _parse_header)
    decimal: str | None = setting(None, "point|comma", "The decimal mark.", _check_mark)
    date_order: str | None = setting(None, "dmy|mdy", "How to read 01/02/2024.", _check_order)
    missing: str | Iterable[str] = setting((), "TEXT", "Text that stands for no value.", parse=list)
    sheet: str | int | None = setting(None, "NAME", "The workbook's sheet, by name or position.")
    # fmt: on

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if isinstance(given, Iterable) and not isinstance(given, str):
                object.__setattr__(self, name, tuple(given))
        if not each(self.paths):
            raise ValueError("Files needs at least one path.")
        checked_settings(self)


def each(given: Any) -> list[str]:
    """One name or path, or a list of them."""
    many = isinstance(given, list | tuple | set)
    items = given if many else [] if given is None else [given]
    return [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items]


@stored(
    "origin", "columns left_out has_header delimiter missing notations array_widths first_index"
)
@dataclass(frozen=True)
class Origin:
    """The defaults are those of a model that was fitted in memory."""

    columns: tuple[str, ...] = ()  # all of the file's, in order
    left_out: dict[str, str] = field(default_factory=dict)  # each with the reason
    has_header: bool = True
    delimiter: str | None = None
    missing: tuple[str, ...] = ()  # the user's own words for no value
    notations: dict[str, str] = field(default_factory=dict)  # of a "number" and of a "date"
    array_widths: dict[str, int] = field(default_factory=dict)  # of a NumPy file's arrays
    first_index: int | None = None  # of a LIBSVM file
