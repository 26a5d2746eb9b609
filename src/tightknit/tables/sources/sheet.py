"""`Sheet`, the Arrow columns that files and data frames become before their kinds are inferred."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from tightknit.core.data import stacked
from tightknit.runtime.caching import cached_property
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import InputError, advice, listing, option, suggestion
from tightknit.tables.notation.numbers import MISSING
from tightknit.tables.notation.texts import tidied, tidy
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import (
    MIXED,
    TEXT,
    Cells,
    has_numbers,
    joined,
    texts_and_numbers,
    typed_cells,
)

PANDAS_INDEX = re.compile(r"Unnamed: \d+|__index_level_\d+__")


class NoRowsError(ValueError):
    """An error for a file that has no rows, which is passed over if other files have some."""


@dataclass(frozen=True)
class TextColumn:
    """A dictionary-encoded column of text, so that each distinct text is parsed only once.

    Row i holds `raw[codes[i]]`.
    """

    name: str
    codes: NDArray[np.integer]
    raw: list[str]
    stored: NDArray[np.float64]  # for each text, its number if it was stored as one, or NaN
    sheet: "Sheet"

    @cached_property
    def texts(self) -> list[str]:
        """The distinct texts, with whitespace and accents normalised.

        Enclosing quotes are removed too, if every text that is not missing has them.
        """
        return tidied(self.raw, MISSING)

    @cached_property
    def counts(self) -> NDArray[np.intp]:
        return np.bincount(self.codes, minlength=len(self.raw))

    def first(self, n_texts: int) -> "TextColumn":
        """Return a column with only the first `n_texts` texts and no rows, for a trial parse."""
        texts, stored = self.raw[:n_texts], self.stored[:n_texts]
        return replace(self, codes=self.codes[:0], raw=texts, stored=stored)

    def count(self, chosen: ArrayLike) -> int:
        """Return the number of rows whose text is selected by the mask `chosen`."""
        return int(self.counts[np.asarray(chosen)].sum())

    def cite(self, chosen: ArrayLike) -> str:
        """Return the location and text of the first cell that `chosen` selects, for a message.

        `chosen` is a mask over the distinct texts. An example is "Row 3 of column 'age' holds
        'abc'".
        """
        return self.cite_row(int(np.asarray(chosen)[self.codes].argmax()))

    def cite_row(self, row: int) -> str:
        text = self.texts[self.codes[row]]
        shown = text if len(text) <= 60 else text[:57] + "..."
        return f"{self.sheet.locate(self.name, row)} holds {shown!r}"


class Written(NamedTuple):
    """A column exactly as its file holds it, for a command that copies the table."""

    name: str
    stored: Any  # an Arrow array of any type
    cells: Cells  # the same column, as it is in the sheet


@dataclass(frozen=True)
class Sheet:
    """A table, or a chunk of one, as raw Arrow columns whose types have not been inferred yet.

    It also holds metadata from the source, such as the delimiter and each row's line number.
    """

    columns: dict[str, Cells]
    places: Places
    delimiter: str = ""
    has_header: bool = True
    has_nulls: bool = True  # the source can store nulls, so its text is taken more literally
    index: tuple[str, ...] = ()  # the unnamed index columns that pandas or R added
    twins: dict[str, str] = field(default_factory=dict)  # each duplicate column's original name
    nominal: frozenset[str] = frozenset()  # the columns that the source declares as categorical
    orders: dict[str, list[Any]] = field(default_factory=dict)  # each ordered categorical's labels
    targets: tuple[str, ...] = ()  # the target columns, by the file format's convention
    array_widths: tuple[tuple[str, int], ...] = ()  # of the arrays that became columns, by name
    matrix: Any = None  # a sparse matrix of features, in place of named columns
    has_keys: bool = False  # each row names its own columns, and may omit missing values
    first_index: int = 0  # the matrix's column that seems to be the first feature
    aliases: dict[str, str] = field(default_factory=dict)  # short names, from a header's rows
    header_lines: tuple[int, ...] = ()  # in a text file or a workbook; else, its first line
    written: Sequence[Written] = ()  # only if asked for, and only where `columns` loses detail

    @classmethod
    def typed(cls, source: str, columns: dict[str, Cells], n_rows: int, **more: Any) -> "Sheet":
        """Build a sheet for a file that is not read line by line, numbering its rows from 1."""
        return cls(columns, Places(np.arange(1, n_rows + 1), source), **more)

    @classmethod
    def concatenated(cls, sheets: Sequence["Sheet"], source: str) -> "Sheet":
        """Concatenate the rows of several sheets, matching their columns by name.

        If they come from several files, `source` is the name for all of those together.
        """
        first = sheets[0]
        if len(sheets) == 1:
            return first
        for sheet in sheets:
            first.check_alike(sheet)
        filled = [sheet for sheet in sheets if len(sheet)] or [first]
        return replace(
            first,
            columns={name: joined([s.columns[name] for s in filled]) for name in first.columns},
            orders={n: max((s.orders.get(n, []) for s in sheets), key=len) for n in first.orders},
            places=Places.concatenated([sheet.places for sheet in sheets], source),
            matrix=None if first.matrix is None else _stacked([sheet.matrix for sheet in sheets]),
            first_index=min(sheet.first_index for sheet in sheets),
        )

    def __len__(self) -> int:
        return len(self.places.numbers)

    @property
    def is_in_memory(self) -> bool:
        return not self.places.source

    @property
    def source(self) -> str:
        return self.places.source or "The table"

    @property
    def names(self) -> list[str]:
        return list(self.columns)

    @property
    def n_bytes(self) -> int:
        """The estimated memory use in bytes: the text, a float per cell, and any sparse matrix."""
        texts = [cells for cells in self.columns.values() if cells.type == TEXT]
        n_bytes = sum(len(self) + (pc.sum(pc.binary_length(cells)).as_py() or 0) for cells in texts)
        nested = (c for c in self.columns.values() if pa.types.is_nested(c.type))
        n_bytes += sum(cells.nbytes for cells in nested)
        entries = 0 if self.matrix is None else self.matrix.nnz
        return int(n_bytes + 8 * len(self) * len(self.columns) + 12 * entries)

    def take(self, rows: NDArray[np.intp]) -> "Sheet":
        indices = pa.array(rows)
        columns = {name: cells.take(indices) for name, cells in self.columns.items()}
        matrix = None if self.matrix is None else self.matrix[rows]
        return replace(self, columns=columns, places=self.places.take(rows), matrix=matrix)

    def column(self, name: str) -> TextColumn:
        cells = self.columns[name]
        if cells.type == MIXED:  # The number 1.125 and the text "1.125" are not the same cell.
            texts, numbers = texts_and_numbers(cells)
            keys = _encoded(texts).indices.to_numpy() * np.int64(2) + np.isnan(numbers)
            _, firsts, codes = np.unique(keys, return_index=True, return_inverse=True)
            texts, numbers = texts.take(firsts), numbers[firsts]
        else:
            is_plain = not (pa.types.is_nested(cells.type) or cells.type == pa.null())
            encoded = _encoded(cells if is_plain else texts_and_numbers(cells)[0])
            codes = encoded.indices.to_numpy()
            texts, numbers = texts_and_numbers(encoded.dictionary)
        return TextColumn(name, codes, [text or "" for text in texts.to_pylist()], numbers, self)

    def key(self, name: str) -> str | int:
        """Return what the user calls a column: its name or, in an array, its position."""
        is_position = self.is_in_memory and not self.has_header and name[1:].isdecimal()
        return int(name[1:]) if is_position else name

    def locate(self, name: str, row: int) -> str:
        """Return a cell's location, as the start of a message."""
        if self.is_in_memory:
            return f"Row {self.places.numbers[row]} of column {self.key(name)!r}"
        return f"{self.source}, {self.places.describe(row)}: column {name!r}"

    def lookup(self, name: str) -> str | None:
        """Return the column with this name, or else the only case-insensitive match, or None."""
        if name in self.columns:
            return name
        alike = self._by_folded_name.get(tidy(name).casefold(), [])
        return alike[0] if len(alike) == 1 else None

    def lookup_any(self, name: str) -> str | None:
        """Return the name of the column that `name` refers to, or None if there is none.

        `name` may also be a position, which counts from 1 in a file and from 0 in an array.
        """
        if (found := self.lookup(name)) is not None or not name.isdecimal():
            return found
        if self.is_in_memory:
            return None if self.has_header else self.lookup(f"x{name}")
        return self.names[int(name) - 1] if 1 <= int(name) <= len(self.columns) else None

    def find(self, name: str) -> str:
        """Return the name of the column that `name` refers to, by name or by position.

        If there is none, raise an error that suggests what the user may have meant.
        """
        if (found := self.lookup_any(name)) is not None:
            return found
        hint = suggestion(name, self.names) or f" Its columns are {listing(self.names)}."
        if not (self.has_header or self.is_in_memory):
            hint = f" It seems to have no header: give a position from 1 to {len(self.columns)}"
            hint += f", or the line of the names with {option('header', ...)}."
        if self.delimiter and len(self.columns) == 1:
            cut = re.search(rf"(?i)(\W){re.escape(name)}|{re.escape(name)}(\W)", self.names[0])
            cure = advice("delimiter", cut[1] or cut[2]) if cut else option("delimiter", ...)
            hint += f" If its lines hold several cells, give {cure}."
        raise InputError(f"{self.source} has no column {name!r}.{hint}")

    def check_single(self, name: str) -> None:
        """Raise an error if the source has more than one column with this name."""
        if name in self.twins:
            cure = "leave them out"
            if lines := self.header_lines:
                header = advice("header", lines if lines[1:] else lines[0])
                cure = f"give {header} to call the second {self.twins[name] + '.1'!r}"
            raise InputError(
                f"{self.source}: more than one column is named {self.twins[name]!r}. Rename one, "
                f"or {cure}."
            )

    def check_alike(self, other: "Sheet") -> None:
        """Raise an error if two sheets differ in their columns, file format or delimiter."""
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

    def flattened(
        self, whole: Collection[str], widths: dict[str, int], wanted: Collection[str] = ()
    ) -> "Sheet":
        """Return the sheet with structs and fixed-length numeric lists expanded into columns.

        The columns named in `whole` stay too, and are expanded only for a part that is `wanted`.
        `widths` gives the length that each column's
        lists must have, and is updated with the lengths that are found.
        """
        if not (widths or any(pa.types.is_nested(c.type) for c in self.columns.values())):
            return self
        kept = {self.lookup_any(name) or name for name in whole}
        parts = [part for item in self.columns.items() for part in self._parts(*item, kept, widths)]
        for name in kept & {part.partition("[")[0].partition(".")[0] for part in wanted}:
            if name in self.columns and name not in wanted:
                inner = self._parts(name, self.columns[name], kept - {name}, widths)
                parts += [part for part in inner if part[0] != name]
        check_limit("columns", len(parts))
        if len(columns := dict(parts)) < len(parts):
            raise ValueError(f"{self.source}: a nested column's part has another column's name.")
        found = [(name, width) for name, width in widths.items() if f"{name}[0]" in columns]
        return replace(self, columns=columns, array_widths=(*self.array_widths, *found))

    def _parts(
        self, name: str, cells: Cells, kept: set[str], widths: dict[str, int]
    ) -> Iterator[tuple[str, Cells]]:
        if name in kept:
            yield name, cells
        elif pa.types.is_struct(cells.type) and cells.type != MIXED:
            for inner, part in zip(cells.type, cells.flatten(), strict=True):
                yield from self._parts(f"{name}.{inner.name}", typed_cells(part), kept, widths)
        elif widths.get(name) and cells.null_count == len(cells):
            yield from ((f"{name}[{i}]", pa.nulls(len(cells))) for i in range(widths[name]))
        elif has_numbers(cells) and (width := self._width(name, cells, widths)):
            is_null, values = np.asarray(cells.is_null()), typed_cells(cells.flatten())
            starts = (np.cumsum(~is_null) - 1) * width
            for i in range(width):
                yield f"{name}[{i}]", values.take(pa.array(starts + i, mask=is_null))
        else:
            yield name, cells

    def _width(self, name: str, lists: Cells, widths: dict[str, int]) -> int:
        """Return the common length of a column's lists, or 0 if they differ in length.

        Lists of different lengths are treated as categories, unless `widths` requires a length.
        """
        lengths = pc.list_value_length(lists)
        least, most = pc.min_max(lengths).as_py().values()
        if least is None:
            return 0
        width = widths.setdefault(name, most if least == most else 0)
        if width and not least == most == width:
            row = pc.index(pc.not_equal(lengths, width), True).as_py()
            raise ValueError(
                f"{self.locate(name, row)} holds a list of {lengths[row]} numbers, "
                f"where earlier ones had {width}."
            )
        return width

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(tidy(name).casefold(), []).append(name)
        return {a.casefold(): [n] for a, n in self.aliases.items() if n in self.columns} | names


def distinct_names(titles: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Make column names unique by numbering the duplicates, as pandas does: a, a.1, a.2.

    Return the new names, and a dict from the new name of each duplicated column to its original
    name.
    """
    taken, names, twins, counts = set(titles), list[str](), dict[str, str](), dict[str, int]()
    for title in titles:
        name = title
        while title in counts and name in taken:
            counts[title] += 1
            name = f"{title}.{counts[title]}"
        if name != title:
            twins |= {title: title, name: title}
        counts.setdefault(title, 0)
        taken.add(name)
        names.append(name)
    return names, twins


def _encoded(cells: Cells) -> Any:
    return cells.dictionary_encode(null_encoding="encode")


def _stacked(matrices: list[Any]) -> Any:
    width = max(matrix.shape[1] for matrix in matrices)
    return stacked([type(m)((m.data, m.indices, m.indptr), (m.shape[0], width)) for m in matrices])
