"""A table's rows together with their targets, weights, groups and locations in the source."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import CellError, checked_weights, refuse_cells
from tightknit.runtime.budget import Budget
from tightknit.runtime.diagnostics import InputError
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.tables.kinds import label_of
from tightknit.tables.table import Table
from tightknit.tables.targets import Targets, are_missing, factorized

MOST_WEIGHT = 1e100  # so that no weighted sum overflows


@dataclass(frozen=True)
class Places:
    """The file and the line or row number that each row came from, for use in messages.

    The numbers count from 1 in a file, and from 0 in a table in memory.
    """

    numbers: NDArray[np.intp]
    source: str = ""  # empty for a table in memory
    unit: str = "row"  # or "line"
    files: NDArray[np.object_] | None = None  # each row's file, if the source has several

    @classmethod
    def concatenated(cls, pieces: Sequence["Places"], source: str) -> "Places":
        """Concatenate the locations of several chunks.

        If they come from several files, `source` is the name for all of those together.
        """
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
        """Reword any `CellError` raised in this context to cite the row's original location."""
        try:
            yield
        except CellError as error:
            cell, place, reason = error.parts
            if self.source:
                cell, place = f"{self.source}, {self.describe(error.row)}: {cell}", ""
            place = place.replace(f"row {error.row}", self.describe(error.row))
            raise InputError(cell, place, reason) from None


class UnsampledRows(NamedTuple):
    """The rows on this MPI rank that are not in the in-memory sample, in a streamed or MPI fit.

    The sample is used to fit the encoder, choose the training settings and provide the validation
    set. So these other rows are only ever trained on.
    """

    ranks: Ranks
    n_rows: int  # an upper bound
    # Makes one pass over the rows in chunks, given the extra bytes that each row will need.
    pieces: Callable[[int], Iterator["Rows"]]
    budget: Budget | None = None  # if None, the rows stay in memory


class Order(NamedTuple):
    """The position that each row had in the user's table, before any were dropped or merged."""

    positions: NDArray[np.intp]
    n_given: int
    stand_ins: NDArray[np.intp] | None = None  # for each original row, the row it was merged into

    def restored(self, values: NDArray[np.floating]) -> NDArray[np.floating]:
        """Return per-row values in the original row order, with NaN for the dropped rows."""
        if self.stand_ins is None and np.array_equal(self.positions, np.arange(self.n_given)):
            return values
        whole = np.full((self.n_given, *values.shape[1:]), np.nan, values.dtype)
        whole[self.positions] = values
        return whole if self.stand_ins is None else whole[self.stand_ins]

    def unmerged(self) -> NDArray[np.intp] | None:
        """Return the rows' indices with each merged copy put back, or None if none was merged."""
        if self.stand_ins is None:
            return None
        indices = self.restored(np.arange(len(self.positions), dtype=np.float64))
        return indices[~np.isnan(indices)].astype(np.intp)


@dataclass(frozen=True)
class Rows:
    """A table of features, with each row's targets, location, and optional weight and group."""

    table: Table
    y: Targets
    places: Places
    weights: NDArray[np.float64] | None = None
    groups: NDArray[np.integer] | None = None  # hashes, if the rows are a sample
    unsampled: UnsampledRows | None = None  # if these rows are a sample
    is_local: NDArray[np.bool_] | None = None  # in a sample, which rows came from this MPI rank
    order: Order | None = None
    scoring_weights: NDArray[np.float64] | None = None  # without class weights or exposure
    # The hashed cells of the identifier columns that are no features and have repeats, by name.
    identifiers: dict[str, NDArray[np.uint64]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        table: Table,
        y: Targets,
        weights: NDArray[np.float64] | None = None,
        groups: NDArray[np.integer] | None = None,
        places: Places | None = None,
        order: Order | None = None,
    ) -> "Rows":
        """Build `Rows` from a table of features and its targets, checking that their lengths match.

        Every reader builds its rows here. Without `places` and `order`, the rows are taken to be a
        whole in-memory table, numbered from 0.
        """
        check_same_length(n_rows := len(table), y)
        places = places or Places(np.arange(n_rows))
        order = order or Order(np.arange(n_rows), n_rows)
        return cls(table, y, places, weights, groups, order=order)

    @classmethod
    def concatenated(cls, pieces: Sequence["Rows"]) -> "Rows":
        """Concatenate the rows of several in-memory tables."""

        def joined(arrays: list[Any]) -> Any:
            return None if arrays[0] is None else np.concatenate(arrays)

        return cls(
            Table.concatenated([piece.table for piece in pieces]),
            pieces[0].y._replace(values=joined([piece.y.values for piece in pieces])),
            Places.concatenated([piece.places for piece in pieces], ""),
            joined([piece.weights for piece in pieces]),
            joined([piece.groups for piece in pieces]),
            identifiers={
                name: joined([p.identifiers[name] for p in pieces])
                for name in pieces[0].identifiers
            },
        )

    def __len__(self) -> int:
        return len(self.table)

    @property
    def ranks(self) -> Ranks:
        return self.unsampled.ranks if self.unsampled else ALONE

    @property
    def mean_weight(self) -> float:
        return 1.0 if self.weights is None else float(self.weights.mean())

    def n_in_all(self) -> int:
        """Return the total number of rows, including those outside the sample on every MPI rank.

        It may be too high, since the count of rows outside the sample is an upper bound. This is a
        collective operation, so all ranks must call it.
        """
        return len(self) + sum(self.ranks.gathered(self.unsampled.n_rows if self.unsampled else 0))

    def without_absent(self) -> "Rows":
        """Return the rows whose weight is not zero."""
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
            {name: hashes[kept] for name, hashes in self.identifiers.items()},
        )

    def changed(self, change: Callable[["Rows"], "Rows"]) -> "Rows":
        """Return these rows transformed by `change`.

        If they are a sample of a larger table, `change` is also applied to each chunk of the
        remaining rows, when that is read.
        """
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


def row_weights(given: Any, n_rows: int) -> NDArray[np.float64] | None:
    """Return `sample_weight` as a checked array, or None if it is None."""
    reason = f"the limit is {MOST_WEIGHT:g}. Only the weights' ratios matter, so scale them down"
    if (weights := checked_weights(given, n_rows, np.float64)) is not None:
        refuse_cells("sample_weight", weights, weights > MOST_WEIGHT, reason)
    return weights


def renumbered(values: NDArray[Any]) -> NDArray[np.intp]:
    """Return a code from 0 for each value, in the sorted order of the distinct values."""
    return factorized(values)[1]


def group_codes(groups: Any, n_rows: int) -> NDArray[np.intp]:
    """Return an integer for each row's group label. A missing label is an error."""
    values = np.asarray(groups)
    if values.shape != (n_rows,):
        raise ValueError(f"groups must have shape ({n_rows},); got {values.shape}.")
    if values.dtype.kind in "iub":
        return renumbered(values)
    labels, codes = np.unique(list(map(label_of, values)), return_inverse=True)
    is_blank = are_missing(values) | (labels == "")[codes]
    refuse_cells("groups", values, is_blank, "every row needs a group")
    return renumbered(values) if values.dtype.kind in "fMm" else codes
