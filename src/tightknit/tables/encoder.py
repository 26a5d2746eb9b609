"""From a table to the matrix that a network reads."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.scaling import Scaling
from tightknit.tables.table import Categories, Schema, Table

_DAY = 86400.0
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)
_SAMPLE_ROWS = 100_000  # enough for any quantile that we take
_CELLS_AT_A_TIME = 1 << 16  # keeps the float64 temporaries in cache
_MOST_ONE_HOT = 256


@dataclass(frozen=True)
class Encoder:
    """The matrix holds, in order: scaled numbers, flags for missing ones, and one-hot categories.

    The numbers are the table's own, and then a sine and a cosine for each cycle of a date.
    """

    schema: Schema
    cycles: tuple[tuple[int, float], ...]  # a column of `Table.numbers`, and a period in seconds
    scaling: Scaling
    flagged: tuple[int, ...]  # the columns of `Table.numbers` that had missing values
    # For each category column, the labels that get an input. None stands for a missing value.
    vocabularies: tuple[tuple[str | None, ...], ...]

    @classmethod
    def fit(cls, table: Table, knee: float, more_to_come: bool = False) -> "Encoder":
        """With `more_to_come`, a column that is constant so far still gets a live input."""
        sample = table.numbers
        if len(table) > _SAMPLE_ROWS:
            sample = sample[np.sort(np.random.default_rng(0).choice(len(table), _SAMPLE_ROWS))]
        kinds = [kind for kind in table.schema.kinds if kind != "category"]
        cycles = tuple(
            (column, period)
            for column, kind in enumerate(kinds)
            for period in (_PERIODS if kind == "date" else ())
            if _repeats(sample[:, column], period)
        )
        columns = [_sorted_values(column) for column in _with_cycles(sample, cycles).T]
        flagged = [
            i for i, values in enumerate(columns[: len(kinds)]) if 0 < len(values) < len(sample)
        ]
        vocabularies = tuple(_vocabulary(column) for column in table.categories)
        scaling = Scaling.fit(columns, knee, keep_constants=more_to_come)
        return cls(table.schema, cycles, scaling, tuple(flagged), vocabularies)

    @property
    def n_features(self) -> int:
        return len(self.scaling.centres) + len(self.flagged) + sum(map(len, self.vocabularies))

    def check(self) -> None:
        n_categories = self.schema.kinds.count("category")
        n_numbers = len(self.schema.kinds) - n_categories
        shape = (n_numbers + 2 * len(self.cycles),)
        columns = [*self.flagged, *(column for column, _ in self.cycles)]
        if not (
            self.scaling.centres.shape == self.scaling.factors.shape == shape
            and len(self.vocabularies) == n_categories
            and len(self.schema.names or self.schema.kinds) == len(self.schema.kinds)
            and all(0 <= column < n_numbers for column in columns)
        ):
            raise ValueError("its encoder does not match its columns.")

    def transform(self, table: Table, dtype: np.dtype[Any]) -> NDArray[np.floating]:
        features = np.zeros((len(table), self.n_features), dtype)
        n_numbers = len(self.scaling.centres)
        start = n_numbers + len(self.flagged)
        chunk = max(1, _CELLS_AT_A_TIME // max(1, n_numbers))
        for first in range(0, len(table), chunk):
            numbers, out = table.numbers[first : first + chunk], features[first : first + chunk]
            out[:, :n_numbers] = self.scaling.apply(_with_cycles(numbers, self.cycles))
            if self.flagged:
                out[:, n_numbers:start] = np.isnan(numbers[:, self.flagged])
        for column, places in zip(table.categories, self._places, strict=True):
            codes = _recoded(column, places)
            known = np.flatnonzero(codes >= 0)
            features[known, start + codes[known]] = 1
            start += len(places)
        return features

    @cached_property
    def _places(self) -> list[dict[str | None, int]]:
        return [{label: i for i, label in enumerate(labels)} for labels in self.vocabularies]


def _sorted_values(column: NDArray[np.floating]) -> NDArray[np.float64]:
    return np.sort(column[~np.isnan(column)]).astype(np.float64)


def _repeats(seconds: NDArray[np.floating], period: float) -> bool:
    """Whether the dates go round this cycle more than once, and fall on several points of it."""
    values = _sorted_values(seconds)
    return bool(len(values) and np.ptp(values) > 1.5 * period and np.ptp(values % period) > 0)


def _with_cycles(numbers: NDArray[Any], cycles: tuple[tuple[int, float], ...]) -> NDArray[Any]:
    if not cycles:
        return numbers
    columns, periods = zip(*cycles, strict=True)
    angles = 2 * np.pi * (numbers[:, columns] / periods % 1)
    return np.hstack([numbers, np.sin(angles), np.cos(angles)])


def _vocabulary(column: Categories) -> tuple[str | None, ...]:
    labels = (None, *column.labels)
    counts = np.bincount(column.codes + 1, minlength=len(labels))
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_ONE_HOT])
    return tuple(labels[i] for i in commonest if counts[i])


def _recoded(column: Categories, places: dict[str | None, int]) -> NDArray[np.intp]:
    """Each row's place in the vocabulary, or -1."""
    return np.array([places.get(label, -1) for label in (*column.labels, None)])[column.codes]
