"""A table that lies in files, and how it is to be read."""

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tightknit.runtime.budget import Budget
from tightknit.runtime.checks import check_choice, check_count
from tightknit.runtime.pickling import PickledByPublicName

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Files(PickledByPublicName):
    """One table in a file, several files or a folder, in place of X in `fit` and `predict`.

    It is read as the command line reads it, and each option means what its flag does there.

    Args:
        max_memory: such as "2GB". Training then streams the rows, and stays within it.
        header: the line of the columns' names, counted from 1, or False if there is none.

    >>> Classifier().fit(Files("logs/", max_memory="2GB"), "clicked")  # doctest: +SKIP
    """

    paths: AnyPath | Iterable[AnyPath]
    _: KW_ONLY
    max_memory: str | int | None = None
    drop: str | Iterable[str] = ()
    categorical: str | Iterable[str] = ()
    numeric: str | Iterable[str] = ()
    weight: str | None = None
    group: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    header: int | None = None
    decimal: str | None = None
    date_order: str | None = None
    missing: str | Iterable[str] = ()
    sheet: str | int | None = None

    def __post_init__(self) -> None:
        for name in ("paths", "drop", "categorical", "numeric", "missing"):
            if isinstance(given := getattr(self, name), Iterable) and not isinstance(given, str):
                object.__setattr__(self, name, tuple(given))
        if self.sheet is not None:
            object.__setattr__(self, "sheet", str(self.sheet))
        if not each(self.paths):
            raise ValueError("Files needs at least one path.")
        if self.decimal is not None:
            check_choice("decimal", self.decimal, ("point", "comma"))
        if self.date_order is not None:
            check_choice("date_order", self.date_order, ("dmy", "mdy"))
        if self.header is not None and self.header is not False:
            check_count("header (a line counted from 1, or False for none)", self.header)
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise ValueError(f"delimiter must be one character; got {self.delimiter!r}.")
        if self.max_memory is not None:
            Budget.checked(self.max_memory).warn_if_small()


def each(given: Any) -> list[str]:
    """One name or path, or a list of them."""
    many = isinstance(given, list | tuple | set)
    items = given if many else [] if given is None else [given]
    return [os.fspath(item) if isinstance(item, os.PathLike) else str(item) for item in items]
