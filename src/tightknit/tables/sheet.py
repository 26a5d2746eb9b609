"""A file's cells as Arrow columns, before their kinds are decided."""

import datetime as dt
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from tightknit.core.data import stacked
from tightknit.runtime.diagnostics import InputError, listing, option, suggestion
from tightknit.tables.kinds import label_of
from tightknit.tables.rows import Places

TEXT = pa.large_string()
PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}

# An Arrow array of `TEXT` or, from a file that has types, of numbers, booleans, dates or times.
Cells: TypeAlias = Any


class NoRowsError(ValueError):
    pass


def tidy(text: str) -> str:
    """Without the spaces around it, and with accents and spaces stored one way."""
    return unicodedata.normalize("NFC", text.strip()).replace("\u00a0", " ")


def text_of(cell: Any, decimal: str | None = None) -> str:
    """Numbers get the decimal mark under which the file's text will be read."""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0").replace("nan", "")
        return text.replace(".", ",") if decimal == "comma" else text
    if isinstance(cell, dt.timedelta):
        return text_of(cell.total_seconds(), decimal)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    # Arrow takes no half of a surrogate pair, which JSON can hold.
    return "" if cell is None else str(cell).encode(errors="backslashreplace").decode()


def text_cells(cells: Iterable[Any], decimal: str | None = None) -> Cells:
    return pa.array([text_of(cell, decimal) for cell in cells], TEXT)


def typed_cells(array: Any) -> Cells:
    """Any Arrow array in one of a sheet's types. Integers too long for a float become text."""
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        return typed_cells(array.dictionary_decode())
    if types.is_timestamp(kind) or types.is_time(kind):  # a time with a zone is stored in UTC
        return array.cast((pa.time64 if types.is_time(kind) else pa.timestamp)("us"), safe=False)
    if types.is_duration(kind):
        ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, float(_TICKS_A_SECOND[kind.unit]))
    if types.is_decimal(kind):  # by way of its digits, which rounds correctly
        return array.cast(TEXT).cast(pa.float64()) if kind.scale > 0 else array.cast(TEXT)
    if types.is_integer(kind):
        is_long = any(abs(end or 0) >= 1e15 for end in pc.min_max(array).as_py().values())
        return array.cast(TEXT) if is_long else array
    if types.is_floating(kind) or types.is_boolean(kind) or types.is_date(kind):
        return array
    if kind in (pa.string(), TEXT, pa.null()):
        return array.cast(pa.float64() if types.is_null(kind) else TEXT)
    return text_cells(cell if cell is None else _spelled(cell) for cell in array.to_pylist())


def _spelled(cell: Any) -> Any:
    """A list or a struct as one label."""
    if isinstance(cell, list):
        return f"[{', '.join(str(_spelled(item)) for item in cell)}]"
    if isinstance(cell, dict):
        return "{" + ", ".join(f"{key!r}: {_spelled(item)}" for key, item in cell.items()) + "}"
    return "NULL" if cell is None else cell


def matches(cells: Cells, pattern: str) -> bool:
    """Whether the regular expression is found in any text. The first few usually settle it."""
    parts = cells[:100], cells
    return any(pc.any(pc.match_substring_regex(part, pattern)).as_py() for part in parts)


@dataclass(frozen=True)
class TextColumn:
    """Row i holds `texts[codes[i]]`, so a text is parsed once however often it occurs."""

    name: str
    codes: NDArray[np.integer]
    texts: list[str]
    places: Places

    def count(self, chosen: ArrayLike) -> int:
        """How many rows hold one of the texts under this mask."""
        return int(np.count_nonzero(np.asarray(chosen)[self.codes]))

    def cite(self, chosen: ArrayLike) -> str:
        """The start of a message about the first row that holds a text under this mask."""
        return self.cite_row(int(np.asarray(chosen)[self.codes].argmax()))

    def cite_row(self, row: int) -> str:
        text = self.texts[self.codes[row]]
        shown = text if len(text) <= 60 else text[:57] + "..."
        place = f"{self.places.source}, {self.places.describe(row)}"
        return f"{place}: column {self.name!r} holds {shown!r}"


@dataclass(frozen=True)
class Sheet:
    columns: dict[str, Cells]
    places: Places
    delimiter: str = ""
    has_header: bool = True
    index: tuple[str, ...] = ()  # the columns that pandas or R added, and gave no real name
    nominal: frozenset[str] = frozenset()  # the columns that the file declares to be categories
    targets: tuple[str, ...] = ()  # by the format's convention
    array_widths: tuple[tuple[str, int], ...] = ()  # of a NumPy file's 2-D arrays, by name
    matrix: Any = None  # sparse features, which take the place of named ones
    first_index: int = 0  # the matrix's column that seems to be the first feature

    @classmethod
    def typed(cls, source: str, columns: dict[str, Cells], n_rows: int, **more: Any) -> "Sheet":
        if n_rows == 0:
            raise NoRowsError(f"{source} has no rows.")
        return cls(columns, Places(np.arange(1, n_rows + 1), source), **more)

    @classmethod
    def concatenated(cls, sheets: Sequence["Sheet"], source: str) -> "Sheet":
        """Columns are matched by name. `source` stands for all the files, if there are several."""
        first = sheets[0]
        if len(sheets) == 1:
            return first
        for sheet in sheets:
            first.check_alike(sheet)
        filled = [sheet for sheet in sheets if len(sheet)] or [first]
        return replace(
            first,
            columns={name: _joined([s.columns[name] for s in filled]) for name in first.columns},
            places=Places.concatenated([sheet.places for sheet in sheets], source),
            matrix=None if first.matrix is None else _stacked([sheet.matrix for sheet in sheets]),
            first_index=min(sheet.first_index for sheet in sheets),
        )

    def __len__(self) -> int:
        return len(self.places.numbers)

    @property
    def source(self) -> str:
        return self.places.source

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def n_bytes(self) -> int:
        """Of its text, and of a number for each cell."""
        texts = [cells for cells in self.columns.values() if cells.type == TEXT]
        n_bytes = sum(len(self) + (pc.sum(pc.binary_length(cells)).as_py() or 0) for cells in texts)
        entries = 0 if self.matrix is None else self.matrix.nnz
        return int(n_bytes + 8 * len(self) * len(self.columns) + 12 * entries)

    def take(self, rows: NDArray[np.intp]) -> "Sheet":
        indices = pa.array(rows)
        columns = {name: cells.take(indices) for name, cells in self.columns.items()}
        matrix = None if self.matrix is None else self.matrix[rows]
        return replace(self, columns=columns, places=self.places.take(rows), matrix=matrix)

    def numbers(self, name: str) -> NDArray[Any] | None:
        """The column, if the file holds it as numbers. NaN is missing."""
        cells = self.columns[name]
        return np.asarray(cells.to_numpy(zero_copy_only=False)) if _are_numbers(cells) else None

    def column(self, name: str) -> TextColumn:
        if (numbers := self.numbers(name)) is not None:
            values, codes = np.unique(numbers, return_inverse=True)
            texts = [label_of(x) if np.isfinite(x) else text_of(float(x)) for x in values]
            return TextColumn(name, codes, texts, self.places)
        encoded = self.columns[name].dictionary_encode(null_encoding="encode")
        cells = encoded.dictionary.to_pylist()
        texts = [c.strip() if type(c) is str and c.isascii() else tidy(text_of(c)) for c in cells]
        return TextColumn(name, encoded.indices.to_numpy(), texts, self.places)

    def lookup(self, name: str) -> str | None:
        """The column of this name, or else the only one that has it in another letter case."""
        if name in self.columns:
            return name
        alike = [other for other in self.columns if other.casefold() == tidy(name).casefold()]
        return alike[0] if len(alike) == 1 else None

    def find(self, name: str) -> str:
        """The column that a user means by a name, or by a position counted from 1."""
        if found := self.lookup(name):
            return found
        if name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return self.names[int(name) - 1]
        advice = suggestion(name, self.names) or f" Its columns are {listing(self.names)}."
        if not self.has_header:
            advice = f" It seems to have no header: give a position from 1 to {len(self.columns)}"
            advice += f", or the line of the names with {option('header', ...)}."
        if self.delimiter and len(self.columns) == 1:
            advice += f" If its lines hold several cells, give {option('delimiter', ...)}."
        raise InputError(f"{self.source} has no column {name!r}.{advice}")

    def check_alike(self, other: "Sheet") -> None:
        for one, another in ((self, other), (other, self)):
            if extra := [name for name in one.columns if name not in another.columns]:
                raise ValueError(
                    f"{one.source} has the column{'s' * (len(extra) > 1)} {listing(extra)}, which "
                    f"{another.source} lacks. The files of one table need the same columns."
                )
        if self.delimiter != other.delimiter or (self.matrix is None) != (other.matrix is None):
            raise ValueError(
                f"{self.source} and {other.source} differ in format or delimiter. "
                "The files of one table must be written alike."
            )


def _are_numbers(cells: Cells) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def _joined(pieces: list[Cells]) -> Cells:
    """Pieces of different types become numbers if they all are, and otherwise text."""
    if len({cells.type for cells in pieces}) == 1:
        return pa.concat_arrays(pieces)
    if all(map(_are_numbers, pieces)):
        return pa.array(np.concatenate([cells.to_numpy(zero_copy_only=False) for cells in pieces]))
    return pa.concat_arrays([text_cells(cells.to_pylist()) for cells in pieces])


def _stacked(matrices: list[Any]) -> Any:
    width = max(matrix.shape[1] for matrix in matrices)
    return stacked([type(m)((m.data, m.indices, m.indptr), (m.shape[0], width)) for m in matrices])
