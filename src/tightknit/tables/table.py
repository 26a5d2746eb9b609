"""The one form that every file, array and data frame is brought into."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Kind = Literal["number", "boolean", "date", "category"]


@dataclass(frozen=True)
class Categories:
    """A column of text. Row i holds `labels[codes[i]]`, or nothing where its code is -1."""

    codes: NDArray[np.int32]
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Schema:
    """The names and kinds of a table's columns. An array's columns have no names."""

    kinds: tuple[Kind, ...]
    names: tuple[str, ...] | None = None

    def by_name(self) -> dict[str, Kind]:
        """Columns with no names are called x0, x1, ..."""
        names = self.names or [f"x{i}" for i in range(len(self.kinds))]
        return dict(zip(names, self.kinds, strict=True))

    def describe(self, column: int) -> str:
        """The column as a message names it."""
        return f"column {self.names[column]!r}" if self.names else f"column {column}"


@dataclass(frozen=True)
class Table:
    """Typed columns of equal length.

    `numbers` is (rows, columns that are not categories), in the schema's order, with NaN for
    missing. Booleans are 0 and 1, and dates are seconds since 1970. It may be the caller's own
    array, so it is never written to. `categories` holds the other columns, in order. A table of
    numbers alone may hold compressed sparse rows.
    """

    schema: Schema
    numbers: NDArray[np.floating]
    categories: tuple[Categories, ...] = ()

    def __len__(self) -> int:
        return self.numbers.shape[0]
