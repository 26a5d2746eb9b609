"""A file's cells, before the kinds of its columns are decided."""

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.runtime.diagnostics import suggestion
from tightknit.tables.columns import factorize, label_of

# Joins a column's cells into one string, which takes a tenth of the memory of a list of them.
JOINT = "\0"
PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")

# Joined text or, from a file that has types, numbers with NaN for missing.
Cells = str | NDArray[Any]


class Portion(NamedTuple):
    """How much of a file one sheet may hold."""

    n_bytes: float = math.inf
    extra: int = 0  # what each row will go on to need, besides its cells
    is_binding: bool = False  # a format that can only be read whole is refused


class NoRowsError(ValueError):
    pass


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def tidy(text: str) -> str:
    """Without the spaces around it, and with accents and spaces stored one way."""
    return unicodedata.normalize("NFC", text.strip()).replace("\u00a0", " ")


def listing(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


@dataclass(frozen=True)
class TextColumn:
    """Row i holds `texts[codes[i]]`, so a text is parsed once however often it occurs."""

    name: str
    codes: NDArray[np.int32]
    texts: list[str]
    sheet: "Sheet"

    def count(self, chosen: ArrayLike) -> int:
        """How many rows hold one of the texts under this mask."""
        return int(np.count_nonzero(np.asarray(chosen)[self.codes]))

    def cite(self, chosen: ArrayLike) -> str:
        """The start of a message about the first row that holds a text under this mask."""
        return self.cite_row(int(np.asarray(chosen)[self.codes].argmax()))

    def cite_row(self, row: int) -> str:
        text = self.texts[self.codes[row]]
        shown = text if len(text) <= 60 else text[:57] + "..."
        place = f"{self.sheet.source}, {self.sheet.place(row)}"
        return f"{place}: column {self.name!r} holds {shown!r}"


@dataclass(frozen=True)
class Sheet:
    """Named columns. Row i starts on line `lines[i]` of `source`, counted from 1."""

    source: str
    joined: dict[str, Cells]
    lines: NDArray[np.int64]
    delimiter: str = ""
    has_header: bool = True
    index: tuple[str, ...] = ()  # the columns that pandas or R added, and gave no real name
    unit: str = "line"  # or "row", in a file that has no lines
    nominal: frozenset[str] = frozenset()  # the columns that the file declares to be categories
    targets: tuple[str, ...] = ()  # by the format's convention
    blocks: tuple[tuple[str, int], ...] = ()  # each 2-D array's name and width
    matrix: Any = None  # sparse features, which take the place of named ones
    first_index: int = 0  # the matrix's column that seems to be the first feature
    origins: NDArray[Any] | None = None  # each row's file, if there are several

    @classmethod
    def typed(cls, source: str, columns: dict[str, Cells], n_rows: int, **more: Any) -> "Sheet":
        if n_rows == 0:
            raise NoRowsError(f"{source} has no rows.")
        return cls(source, columns, np.arange(1, n_rows + 1), unit="row", **more)

    def place(self, row: int) -> str:
        origin = "" if self.origins is None else f" of {self.origins[row]}"
        return f"{self.unit} {self.lines[row]}{origin}"

    @property
    def n_bytes(self) -> int:
        """Of its text, and of a number for each cell."""
        texts = sum(len(cells) for cells in self.joined.values() if isinstance(cells, str))
        entries = 0 if self.matrix is None else self.matrix.nnz
        return texts + 8 * len(self) * len(self.joined) + 12 * entries

    def numbers(self, name: str) -> NDArray[Any] | None:
        """The column, if the file holds it as numbers."""
        cells = self.joined[name]
        return None if isinstance(cells, str) else cells

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def names(self) -> list[str]:
        return list(self.joined)

    def column(self, name: str) -> TextColumn:
        joined = self.joined[name]
        if not isinstance(joined, str):
            values, places = np.unique(joined, return_inverse=True)
            texts = [label_of(value) if np.isfinite(value) else str(value) for value in values]
            texts = [text.replace("nan", "") for text in texts]
            return TextColumn(name, places.astype(np.int32), texts, self)
        codes, texts = factorize(joined.split(JOINT))
        texts = list(map(str.strip if joined.isascii() else tidy, texts))
        return TextColumn(name, codes, texts, self)

    def lookup(self, name: str) -> str | None:
        """The column of this name, or else the only one that has it in another letter case."""
        if name in self.joined:
            return name
        alike = [own for own in self.joined if own.casefold() == tidy(name).casefold()]
        return alike[0] if len(alike) == 1 else None

    def find(self, name: str) -> str:
        """The column that a user means by a name, or by a position counted from 1."""
        if found := self.lookup(name):
            return found
        if name.isdecimal() and 1 <= int(name) <= len(self.joined):
            return self.names[int(name) - 1]
        advice = (
            suggestion(name, self.names) or f" Its columns are {listing(self.names)}."
            if self.has_header
            else f" It seems to have no header: give a position from 1 to {len(self.joined)}, "
            "or the line of the names with --header."
        )
        if self.delimiter and len(self.joined) == 1:
            advice += " If its lines hold several cells, give --delimiter."
        raise ValueError(f"{self.source} has no column {name!r}.{advice}")
