"""A table's rows with their targets, weights and groups, and the places that they came from."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import CellError, checked_weights, refuse_cells
from tightknit.runtime.budget import Budget
from tightknit.runtime.diagnostics import InputError
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.kinds import label_of
from tightknit.tables.table import Table
from tightknit.tables.targets import Targets, are_missing

MOST_WEIGHT = 1e100  # so that no weighted sum overflows


@dataclass(frozen=True)
class Places:
    """Where each row came from, for messages. Files count from 1, and tables in memory from 0."""

    numbers: NDArray[np.intp]
    source: str = ""  # empty for a table in memory
    unit: str = "row"  # or "line"
    files: NDArray[np.object_] | None = None  # each row's, if the source has several

    @classmethod
    def concatenated(cls, pieces: Sequence["Places"], source: str) -> "Places":
        """`source` stands for all the pieces' files, if there are several."""
        first, numbers = pieces[0], np.concatenate([piece.numbers for piece in pieces])
        if first.files is None and all(piece.source == first.source for piece in pieces):
            return replace(first, numbers=numbers)
        files = [
            np.array([p.source] * len(p.numbers), object) if p.files is None else p.files
            for p in pieces
        ]
        return cls(numbers, source, first.unit, np.concatenate(files))

    def take(self, rows: Any) -> "Places":
        files = None if self.files is None else self.files[rows]
        return replace(self, numbers=self.numbers[rows], files=files)

    def describe(self, row: int) -> str:
        file = "" if self.files is None else f" of {self.files[row]}"
        return f"{self.unit} {self.numbers[row]}{file}"

    @contextmanager
    def cited(self) -> Iterator[None]:
        """Inside, an error about a cell of these rows names the place that the user knows."""
        try:
            yield
        except CellError as error:
            cell, place, reason = error.parts
            if self.source:
                cell, place = f"{self.source}, {self.describe(error.row)}: {cell}", ""
            place = place.replace(f"row {error.row}", self.describe(error.row))
            raise InputError(cell, place, reason) from None


class UnsampledRows(NamedTuple):
    """This rank's rows that are not in the sample, where a table is streamed or spread out.

    The sample settles the encoder and the recipe, and gives the held-out rows. So these are only
    ever trained on.
    """

    ranks: Ranks
    n_rows: int  # at most
    # One pass over them, given the bytes that each row will go on to need.
    pieces: Callable[[int], Iterator["Rows"]]
    budget: Budget | None = None  # with none, they stay in memory


class Order(NamedTuple):
    """Where rows stood in the table that the user gave, some of whose rows may have gone since."""

    positions: NDArray[np.intp]
    n_given: int
    stand_ins: NDArray[np.intp] | None = None  # for each given row, the one it was merged into

    def restored(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """With a row for each that was given, and NaN for those that have gone."""
        if self.stand_ins is None and np.array_equal(self.positions, np.arange(self.n_given)):
            return values
        whole = np.full((self.n_given, *values.shape[1:]), np.nan, values.dtype)
        whole[self.positions] = values
        return whole if self.stand_ins is None else whole[self.stand_ins]


@dataclass(frozen=True)
class Rows:
    table: Table
    y: Targets
    places: Places
    weights: NDArray[np.float64] | None = None
    groups: NDArray[np.integer] | None = None  # hashes, if the rows are a sample
    unsampled: UnsampledRows | None = None  # if these rows are a sample
    is_local: NDArray[np.bool_] | None = None  # in a sample, the rows that came from this rank
    order: Order | None = None
    scoring_weights: NDArray[np.float64] | None = None  # the user's, without classes' or exposure

    @classmethod
    def checked(
        cls, table: Table, y: Targets, sample_weight: Any = None, groups: Any = None
    ) -> "Rows":
        n_rows = len(table)
        check_same_length(n_rows, y)
        weights = checked_weights(sample_weight, n_rows, np.float64)
        check_weights_size(weights)
        codes = None if groups is None else _group_codes(groups, n_rows)
        return cls(
            table,
            y,
            Places(positions := np.arange(n_rows)),
            weights,
            codes,
            order=Order(positions, n_rows),
        )

    def __len__(self) -> int:
        return len(self.table)

    @property
    def ranks(self) -> Ranks:
        return self.unsampled.ranks if self.unsampled else ALONE

    def without_absent(self) -> "Rows":
        """A row of weight zero is absent."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def take(self, kept: Any) -> "Rows":
        return Rows(
            self.table.take(kept),
            self.y._replace(values=self.y.values[kept]),
            self.places.take(kept),
            None if self.weights is None else self.weights[kept],
            None if self.groups is None else self.groups[kept],
            self.unsampled,
            None if self.is_local is None else self.is_local[kept],
            self.order and self.order._replace(positions=self.order.positions[kept]),
            None if self.scoring_weights is None else self.scoring_weights[kept],
        )

    def changed(self, change: Callable[["Rows"], "Rows"]) -> "Rows":
        """Applies a change to these rows and, as they are read, to the unsampled ones."""
        if not (unsampled := self.unsampled):
            return change(self)
        read = unsampled.pieces
        later = unsampled._replace(pieces=lambda extra: filter(len, map(change, read(extra))))
        return replace(change(self), unsampled=later)


def check_same_length(n_rows: int, y: Targets) -> None:
    if len(y.values) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(y.values)} rows."
        )


def check_weights_size(weights: NDArray[np.float64] | None) -> None:
    if weights is not None:
        reason = (
            f"the limit is {MOST_WEIGHT:g}. Only the weights' ratios matter, so scale them down"
        )
        refuse_cells("sample_weight", weights, weights > MOST_WEIGHT, reason)


def renumbered(values: NDArray[Any]) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]


def _group_codes(groups: Any, n_rows: int) -> NDArray[np.intp]:
    values = np.asarray(groups)
    if values.shape != (n_rows,):
        raise ValueError(f"groups must have shape ({n_rows},); got {values.shape}.")
    if values.dtype.kind in "iub":
        return renumbered(values)
    codes, labels = np.unique(list(map(label_of, values)), return_inverse=True)[::-1]
    is_blank = are_missing(values) | (labels == "")[codes]
    refuse_cells("groups", values, is_blank, "every row needs a group")
    return renumbered(values) if values.dtype.kind in "fMm" else codes
