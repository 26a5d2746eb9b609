"""`Files`, which names the files that hold a table and the options for reading them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from typing import Any, Literal

from tightknit.files.skipping import check_skip
from tightknit.runtime.budget import Budget
from tightknit.runtime.checks import check_flag, refuse_setting
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import checked_settings, documented, listed, setting
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.tables import rules
from tightknit.tables.rules import IGNORE, GivenFormats, Rules, Words, each

STANDARD_INPUT = "-"
FIXED = "fixed"  # as a delimiter: the columns line up
AnyPath = str | os.PathLike[str]


def _parse_delimiter(text: str) -> str:
    delimiter = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if delimiter != FIXED and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(
            "expected the word fixed, the word tab, the word space, or one character that is not a "
            f"double quote or a line break; got {text!r}."
        )
    return delimiter


def _parse_header(text: str) -> tuple[int, ...] | Literal[False]:
    return text.lower() != "none" and listed(int, "1,2, or a line number, or none")(text)


def header_lines(header: Any) -> Sequence[Any]:
    """Return the lines that the value of the `header` option names."""
    return header if isinstance(header, tuple) else () if header in (None, False) else (header,)


def _check_delimiter(name: str, value: str) -> None:
    if value != FIXED and (len(value) != 1 or value in '"\r\n'):
        rule = "be one character that is not a double quote or a line break, or 'fixed'"
        refuse_setting(name, rule, value)


def _check_header(name: str, value: Any) -> None:
    lines = header_lines(value)
    are_lines = all(
        isinstance(n, Integral) and n is not True and 0 < int(n) <= 10**6 for n in lines
    )
    if not (value is False or (lines and are_lines and list(lines) == sorted(set(lines)))):
        refuse_setting(
            name, "be a line counted from 1, or False for none, or several lines in order", value
        )


def _check_encoding(name: str, value: str) -> None:
    try:
        "".encode(value)
    except LookupError:
        raise InputError(f"{option(name)} {value!r} is not a known text encoding.") from None


def _check_memory(name: str, value: Any) -> None:
    Budget.checked(value).warn_if_small()


def _columns(text: str, scope: str = "training") -> Any:
    return setting((), "COLUMN", text, parse=list, scope=scope)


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

    `drop`, `categorical`, `text`, `weight` and `group` apply only to training. `header` is a line
    number, counted from 1, or several, or False if there is no header. `skip` takes line numbers,
    -3 for the last three rows, texts that lines start with, or False to keep the rows that seem to
    be notes or totals. `decimal` is "point" or "comma", `date_order` is "dmy" or "mdy", and
    `date_format` is in the codes of `strptime`. Those three and `missing` also take a dict, to set
    them for single columns.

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
    drop: str | Iterable[str] = _columns("Leave this column out.")
    categorical: str | Iterable[str] = _columns("Read as categories.")
    numeric: str | Iterable[str] = _columns("Read as numbers. Any other cell is missing.", "")
    date: str | Iterable[str] = _columns("Read as dates. Any other cell is missing.", "")
    text: str | Iterable[str] = _columns("Read as text, word by word.")
    weight: str | None = setting(None, "COLUMN", "Each row's weight.", scope="training")
    group: str | None = setting(None, "COLUMN", "Hold out whole groups of rows.", scope="training")
    encoding: str = setting("utf-8", "NAME", "The encoding, if not UTF-8.", _check_encoding)
    delimiter: str | None = setting(
        None, "CHAR", "What separates cells, such as ';'.", _check_delimiter, _parse_delimiter)
    header: int | Iterable[int] | None = setting(
        None, "LINES", "The lines of the column names, or none.", _check_header, _parse_header)
    skip: Any = setting(
        None, "[FILE=]LINES", "Skip lines such as 2,5-7 or -3, or all that start with a text.",
        check_skip, list)
    ragged: bool = setting(False, "", "Pad short rows, and cut long ones.", check_flag, bool)
    decimal: GivenFormats = setting(None, *rules.DECIMAL)
    date_order: GivenFormats = setting(None, *rules.DATE_ORDER)
    date_format: GivenFormats = setting(None, *rules.DATE_FORMAT)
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
