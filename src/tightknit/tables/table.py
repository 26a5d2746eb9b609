"""`Table`, the typed columns that every file, array and data frame is converted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import dense, stacked
from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.clocks import Clock, Zone
from tightknit.tables.kinds import KINDS


@dataclass(frozen=True)
class Categories:
    """A categorical column. Row i holds `labels[codes[i]]`, or is missing if its code is -1."""

    codes: NDArray[np.int32]
    labels: tuple[str, ...]  # distinct and sorted
    memo: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)  # per-label cache

    @classmethod
    def of(cls, codes: NDArray[np.integer], texts: Sequence[str | None]) -> "Categories":
        """Build a column in which row i holds `texts[codes[i]]`.

        A row is missing if its code is -1 or its text is None.
        """
        labels = sorted({text for text in texts if text is not None})
        place: dict[str | None, int] = {label: code for code, label in enumerate(labels)}
        recoded = np.array([*(place.get(text, -1) for text in texts), -1], np.int32)
        return cls(recoded[codes], tuple(labels))

    def cells(self) -> NDArray[np.object_]:
        return np.array([*self.labels, None], object)[self.codes]

    def take(self, rows: Any) -> "Categories":
        """Return the selected rows, dropping the categories that none of them holds."""
        codes = self.codes[rows]
        counts = np.bincount(codes + 1, minlength=len(self.labels) + 1)[1:]
        held = [label if n else None for label, n in zip(self.labels, counts, strict=True)]
        return self.of(codes, held)

    @classmethod
    def concatenated(cls, pieces: Sequence["Categories"]) -> "Categories":
        starts = np.cumsum([0, *(len(piece.labels) for piece in pieces[:-1])])
        codes = np.concatenate([piece.codes for piece in pieces])
        codes = np.where(codes < 0, -1, codes + starts.repeat([len(p.codes) for p in pieces]))
        return cls.of(codes, [label for piece in pieces for label in piece.labels])


Column = NDArray[np.floating] | Categories


def is_missing(column: Column) -> NDArray[np.bool_]:
    return column.codes < 0 if isinstance(column, Categories) else np.isnan(column)


def is_sorted_by_class(targets: NDArray[Any]) -> bool:
    """Return whether the rows of each class lie together, given a target with a few values."""
    labels = targets.astype(str).ravel()
    n_runs, n_classes = 1 + np.count_nonzero(labels[1:] != labels[:-1]), len(np.unique(labels))
    return bool(1 < n_classes <= len(labels) / 5 and n_runs <= 2 * n_classes)


@stored("schema", "kinds names")
@dataclass(frozen=True)
class Schema:
    """The kinds and names of a table's columns. An array's columns have no names."""

    kinds: tuple[str, ...]
    names: tuple[str, ...] | None = None

    @cached_property
    def numeric(self) -> list[int]:
        """The positions of the number, date and boolean columns, which `Table.numbers` holds."""
        return [i for i, kind in enumerate(self.kinds) if KINDS[kind].conversion]

    @cached_property
    def labelled(self) -> list[int]:
        """The positions of the category and text columns, which `Table.categories` holds."""
        return [i for i, kind in enumerate(self.kinds) if not KINDS[kind].conversion]

    def by_name(self) -> dict[str, str]:
        """Return each column's kind by its name. Unnamed columns are called x0, x1, ..."""
        names = self.names or [f"x{i}" for i in range(len(self.kinds))]
        return dict(zip(names, self.kinds, strict=True))

    def describe(self, column: int) -> str:
        """Return the phrase that messages use for a column, such as "column 'age'"."""
        return f"column {self.names[column]!r}" if self.names else f"column {column}"


@dataclass(frozen=True)
class Table:
    """A table of typed columns of equal length.

    `numbers` has shape (rows, numeric columns), in the schema's order, with NaN for missing values.
    Booleans are 0 and 1, and dates are seconds since 1970. It may be the caller's own array, so it
    is never written to. `categories` holds the category and text columns, in order. If all the
    columns are numbers, `numbers` may be a CSR matrix.
    """

    schema: Schema
    numbers: NDArray[np.floating]
    categories: tuple[Categories, ...] = ()
    clocks: dict[int, Clock] = field(default_factory=dict)  # of the zoned dates, by position

    @classmethod
    def of(
        cls,
        typed: Sequence[tuple[str, Column]],
        names: Sequence[str] | None,
        clocks: Mapping[str, Clock] | None = None,
    ) -> "Table":
        """Build a table from one or more (kind, column) pairs."""
        numeric = [column for _, column in typed if not isinstance(column, Categories)]
        categories = tuple(column for _, column in typed if isinstance(column, Categories))
        numbers = np.column_stack(numeric) if numeric else np.empty((len(categories[0].codes), 0))
        kinds = tuple(kind for kind, _ in typed)
        schema = Schema(kinds, None if names is None else tuple(names))
        zoned = {i: clocks[name] for i, name in enumerate(names or ()) if clocks and name in clocks}
        return cls(schema, numbers, categories, zoned)

    @classmethod
    def concatenated(cls, tables: Sequence["Table"]) -> "Table":
        """Concatenate the rows of tables that have the same schema."""
        if len(tables) == 1:
            return tables[0]
        pieces = zip(*(table.categories for table in tables), strict=True)
        numbers = stacked([table.numbers for table in tables])
        clocks = {
            i: Clock.concatenated([t.clocks.get(i, Clock(np.full(len(t), np.nan))) for t in tables])
            for i in {i for table in tables for i in table.clocks}
        }
        return cls(tables[0].schema, numbers, tuple(map(Categories.concatenated, pieces)), clocks)

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def columns(self) -> list[tuple[str, Column]]:
        """Return each column's kind and values, without copying the values."""
        numbers, categories = iter(self.numbers.T), iter(self.categories)
        stores = [numbers if KINDS[kind].conversion else categories for kind in self.schema.kinds]
        return list(zip(self.schema.kinds, map(next, stores), strict=True))

    def column(self, position: int) -> Column:
        """Return one column of a dense table, without copying its values."""
        if position in self.categories_at:
            return self.categories_at[position]
        return self.numbers[:, self.schema.numeric.index(position)]

    def select(self, positions: Sequence[int]) -> "Table":
        """Return some of a dense table's columns."""
        kinds, names = self.schema.kinds, self.schema.names
        typed = [(kinds[i], self.column(i)) for i in positions]
        clocks = {j: self.clocks[i] for j, i in enumerate(positions) if i in self.clocks}
        return replace(self.of(typed, names and [names[i] for i in positions]), clocks=clocks)

    @cached_property
    def categories_at(self) -> dict[int, Categories]:
        """The categorical columns, keyed by their positions among all the columns."""
        return dict(zip(self.schema.labelled, self.categories, strict=True))

    def numbers_at(self, positions: Sequence[int]) -> NDArray[np.intp]:
        """Convert numeric columns' positions in the table to their indices in `self.numbers`."""
        return np.searchsorted(self.schema.numeric, positions)

    def number_column(self, position: int) -> NDArray[np.float64]:
        j = self.schema.numeric.index(position)
        return np.array(dense(self.numbers[:, j : j + 1])[:, 0], np.float64)

    def local_times(self, position: int, zone: Zone | None) -> NDArray[np.float64]:
        seconds = self.number_column(position)
        return zone.local(seconds, self.clocks.get(position)) if zone else seconds

    def take(self, rows: Any) -> "Table":
        """Return the rows selected by an array of indices or a boolean mask."""
        categories = tuple(column.take(rows) for column in self.categories)
        clocks = {i: clock.take(rows) for i, clock in self.clocks.items()}
        return Table(self.schema, self.numbers[rows], categories, clocks)
