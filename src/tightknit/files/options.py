"""`Files`, which names the files that hold a table and the options for reading them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any

from tightknit.runtime.budget import Budget
from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import checked_settings, documented, setting
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.tables import rules
from tightknit.tables.rules import IGNORE, GivenFormats, Rules, Words, each

STANDARD_INPUT = "-"
AnyPath = str | os.PathLike[str]


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(
            "expected the word tab, the word space, or one character that is not a double quote "
            f"or a line break; got {text!r}."
        )
    return delimiter


def _parse_header(text: str) -> int:
    if text.lower() != "none" and not (text.isdecimal() and 0 < int(text) <= 10**6):
        raise ValueError(f"expected a line number, counted from 1, or none; got {text!r}.")
    return text.isdecimal() and int(text)


def _check_delimiter(name: str, value: str) -> None:
    if len(value) != 1 or value in '"\r\n':
        refuse_setting(name, "be one character that is not a double quote or a line break", value)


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
    """The base class of tables that are stored in files.

    Its subclasses are `Files`, which names the files, and `Survey`, which also has their schema.
    """


@documented
@dataclass(frozen=True)
class Files(InFiles, PickledByPublicName):
    """A table in a file, several files or a folder, to pass as X to `fit` and `predict`.

    The format may be CSV, Excel, Parquet, Feather, JSON, ARFF, LIBSVM or NumPy's. y is then the
    name of the target column. A column is given by its name, in any letter case, or by its
    position, counted from 1.

    `drop`, `categorical`, `numeric`, `date`, `text`, `weight` and `group` apply only to training.
    `header` is a line number, counted from 1, or False if there is no header. `decimal` is "point"
    or "comma", and `date_order` is "dmy" or "mdy". Those two and `missing` also take a dict, to
    set them for single columns.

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
    numeric: str | Iterable[str] = _columns("Read as numbers. Any other cell is missing.")
    date: str | Iterable[str] = _columns("Read as dates. Any other cell is missing.")
    text: str | Iterable[str] = _columns("Read as text, word by word.")
    weight: str | None = setting(None, "COLUMN", "Each row's weight.", scope="training")
    group: str | None = setting(None, "COLUMN", "Hold out whole groups of rows.", scope="training")
    encoding: str = setting("utf-8", "NAME", "The text's, if it is not UTF-8.", _check_encoding)
    delimiter: str | None = setting(
        None, "CHAR", "What separates cells, such as ';'.", _check_delimiter, _parse_delimiter)
    header: int | None = setting(
        None, "LINE", "The line of the column names, or none.", _check_header, _parse_header)
    decimal: GivenFormats = setting(None, *rules.DECIMAL)
    date_order: GivenFormats = setting(None, *rules.DATE_ORDER)
    missing: Words = setting((), *rules.MISSING_WORDS)
    sheet: str | int | None = setting(None, "NAME", "The workbook's sheet, by name or position.")
    # fmt: on

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if isinstance(given, Iterable) and not isinstance(given, str | Mapping):
                object.__setattr__(self, name, tuple(given))
        if not each(self.paths):
            raise ValueError("Files needs at least one path.")
        checked_settings(self)


def rules_of(files: Files) -> Rules:
    """Return the parsing rules that the options of a `Files` give."""
    lists = {
        IGNORE: files.drop,
        "category": files.categorical,
        "number": files.numeric,
        "date": files.date,
        "text": files.text,
    }
    return Rules.of(files, [(name, kind) for kind, names in lists.items() for name in each(names)])
