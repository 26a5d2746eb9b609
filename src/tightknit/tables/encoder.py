"""From a table to the matrix that a network reads."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import dense, is_sparse
from tightknit.tables import sparse
from tightknit.tables.knots import choose_knots, positions
from tightknit.tables.scaling import Scaling, centre_and_factor
from tightknit.tables.table import Categories, Schema, Table
from tightknit.tables.vocabulary import Vocabulary

_DAY = 86400.0
_PERIODS = (_DAY, 7 * _DAY, 365.2425 * _DAY)
WAVE_STEPS = 2**16  # sines are rounded, or the same hour of two days would get two knots
_SAMPLE_ROWS = 100_000  # enough for any quantile that we take
_CELLS_AT_A_TIME = 1 << 16  # keeps the float64 temporaries in cache
_MOST_LEVELS = 1024  # of one embedded column; each is updated at every step
_LEAST_ROWS_A_LEVEL = 10  # rarer ones would only be learned by heart


@dataclass(frozen=True)
class Style:
    """What a preset decides about the encoding."""

    knee: float = 3.0
    n_knots: int = 0  # 0: numbers get no curves
    most_one_hot: int = 256
    embed_categories: bool = False  # those with more labels than that; or keep the commonest


@dataclass(frozen=True)
class Effects:
    """A few numbers for each label of a column, which say how its rows' targets lean."""

    vocabulary: Vocabulary
    values: Floats  # (labels + 1, numbers); the last row is for any other label


@dataclass(frozen=True)
class Encoder:
    """The matrix holds, in order: scaled numbers, flags for missing ones, one-hot categories,
    the categories' effects, and then positions for `core/embeddings.py`: of curves, and of levels.

    The numbers are the table's own, and then a sine and a cosine for each cycle of a date.
    A dictionary's keys are columns of `Table.numbers`, or of `Table.categories`.
    """

    schema: Schema
    cycles: tuple[tuple[int, float], ...]  # a column of `Table.numbers`, and a period in seconds
    scaling: Scaling
    flagged: tuple[int, ...]  # the columns of `Table.numbers` that had missing values
    n_knots: int
    knots: dict[int, Floats]
    one_hot: dict[int, Vocabulary]
    embedded: dict[int, Vocabulary]
    effects: dict[int, Effects] = field(default_factory=dict)
    is_sparse: bool = False  # the matrix is sparse, and holds scaled numbers alone
    input_dtype: str = "float64"  # of the table that it was fitted on

    @classmethod
    def fit(cls, table: Table, style: Style, more_to_come: bool = False) -> "Encoder":
        """With `more_to_come`, a column that is constant so far still gets a live input."""
        numbers, input_dtype = table.numbers, table.numbers.dtype.name
        if is_sparse(numbers):
            scaling = sparse.fit_scaling(numbers, style.knee, more_to_come)
            return cls(table.schema, (), scaling, (), 0, {}, {}, {}, {}, True, input_dtype)
        rows = np.arange(min(len(table), _SAMPLE_ROWS))
        if len(table) > _SAMPLE_ROWS:
            rows = np.sort(np.random.default_rng(0).choice(len(table), _SAMPLE_ROWS))
        kinds = [kind for kind in table.schema.kinds if kind != "category"]
        cycles = tuple(
            (column, period)
            for column, kind in enumerate(kinds)
            for period in (_PERIODS if kind == "date" else ())
            if _repeats(numbers[rows, column], period)
        )
        maps, flagged, knots = np.zeros((2, len(kinds) + 2 * len(cycles))), [], {}
        for i, values in enumerate(map(_sorted_values, _sampled_columns(numbers, rows, cycles))):
            maps[:, i] = centre_and_factor(values, keep_constant=more_to_come)
            if i < len(kinds) and 0 < len(values) < len(rows):
                flagged.append(i)
            # Two values need no curve.
            if style.n_knots and len(own := choose_knots(values, style.n_knots)) > 2:
                knots[i] = own
        scaling = Scaling(maps[0], maps[1], style.knee)
        one_hot, embedded = {}, {}
        for i, column in enumerate(table.categories):
            if style.embed_categories and len(column.labels) > style.most_one_hot:
                least_rows = 1 if more_to_come else _LEAST_ROWS_A_LEVEL
                embedded[i] = Vocabulary.fit(column, _MOST_LEVELS, least_rows)
            else:
                one_hot[i] = Vocabulary.fit(column, style.most_one_hot + 1)
        parts = cycles, scaling, tuple(flagged), style.n_knots, knots, one_hot, embedded
        return cls(table.schema, *parts, input_dtype=input_dtype)

    @property
    def n_direct(self) -> int:
        """The columns that come before the positions."""
        return (
            len(self.scaling.centres)
            + len(self.flagged)
            + sum(map(len, self.one_hot.values()))
            + sum(effects.values.shape[1] for effects in self.effects.values())
        )

    @property
    def reads_numbers_alone(self) -> bool:
        """Whether a dense matrix comes from the table's numbers, one at a time."""
        return not (self.is_sparse or self.cycles or self.one_hot or self.embedded)

    @property
    def n_levels(self) -> int:
        """Each embedded column has one more than it has labels, for all other labels."""
        return sum(len(vocabulary) + 1 for vocabulary in self.embedded.values())

    def sources(self) -> NDArray[np.intp]:
        """For each column of the matrix, the column of the table that it comes from."""
        is_category = np.array(self.schema.kinds) == "category"
        numbers, categories = np.flatnonzero(~is_category), np.flatnonzero(is_category)
        numbers = np.append(numbers, numbers[[column for column, _ in self.cycles] * 2])
        pieces = [numbers, numbers[list(self.flagged)]]
        pieces += [categories[[i] * len(own)] for i, own in self.one_hot.items()]
        pieces += [categories[[i] * own.values.shape[1]] for i, own in self.effects.items()]
        return np.concatenate([*pieces, numbers[list(self.knots)], categories[list(self.embedded)]])

    def vocabulary(self, i: int) -> Vocabulary:
        """The labels of the i-th column of categories that the network can tell apart."""
        if i in self.effects:
            return self.effects[i].vocabulary
        return self.one_hot[i] if i in self.one_hot else self.embedded[i]

    def unknown_labels(self, i: int, column: Categories) -> NDArray[np.bool_]:
        """Which of the labels of the i-th column of categories the network cannot tell apart."""
        known = set(self.vocabulary(i).labels)
        return np.array([label not in known for label in column.labels], bool)

    def check(self) -> None:
        n_categories = self.schema.kinds.count("category")
        n_numbers = len(self.schema.kinds) - n_categories
        n_scaled = n_numbers + 2 * len(self.cycles)
        columns = [*self.flagged, *(column for column, _ in self.cycles)]
        if not (
            self.scaling.centres.shape == self.scaling.factors.shape == (n_scaled,)
            and sorted([*self.one_hot, *self.embedded]) == list(range(n_categories))
            and len(self.schema.names or self.schema.kinds) == len(self.schema.kinds)
            and all(0 <= column < n_numbers for column in columns)
            and self.input_dtype in ("float32", "float64")
            and not (self.is_sparse and (columns or self.knots or n_categories))
            and all(own.ndim == 1 and len(own) > 1 for own in self.knots.values())
            and all(0 <= i < n_scaled and (np.diff(k) > 0).all() for i, k in self.knots.items())
            and all(
                0 <= i < n_categories and len(own.values) == len(own.vocabulary) + 1
                for i, own in self.effects.items()
            )
        ):
            raise ValueError("its encoder does not match its columns.")

    def transform(self, table: Table, dtype: np.dtype[Any]) -> Any:
        if self.is_sparse:
            return sparse.scaled(table.numbers, self.scaling, dtype)
        n_direct = self.n_direct
        features = np.zeros((len(table), n_direct + len(self.knots) + len(self.embedded)), dtype)
        n_numbers = len(self.scaling.centres)
        start = n_numbers + len(self.flagged)
        chunk = max(256, _CELLS_AT_A_TIME // max(1, n_numbers))
        for first in range(0, len(table), chunk):
            numbers = _with_cycles(dense(table.numbers[first : first + chunk]), self.cycles)
            out = features[first : first + chunk]
            out[:, :n_numbers] = self.scaling.apply(numbers)
            if self.flagged:
                out[:, n_numbers:start] = np.isnan(numbers[:, self.flagged])
            for j, (i, knots) in enumerate(self.knots.items(), n_direct):
                out[:, j] = positions(numbers[:, i], knots, self.n_knots, self.scaling.centres[i])
        for i, vocabulary in self.one_hot.items():
            places = vocabulary.places(table.categories[i])
            known = np.flatnonzero(places < len(vocabulary))
            features[known, start + places[known]] = 1
            start += len(vocabulary)
        for i, effects in self.effects.items():
            values = effects.values[effects.vocabulary.places(table.categories[i])]
            features[:, start : start + values.shape[1]] = values
            start += values.shape[1]
        first_level = 0
        for j, (i, vocabulary) in enumerate(self.embedded.items(), n_direct + len(self.knots)):
            features[:, j] = first_level + vocabulary.places(table.categories[i])
            first_level += len(vocabulary) + 1
        return features


def _sampled_columns(
    numbers: NDArray[Any], rows: NDArray[np.intp], cycles: tuple[tuple[int, float], ...]
) -> Iterator[NDArray[Any]]:
    """The columns that get scaled. Few are copied at a time, since a sample may be all the rows."""
    for first in range(0, numbers.shape[1], 32):
        yield from numbers[rows, first : first + 32].T
    if cycles:
        columns, periods = zip(*cycles, strict=True)
        yield from _waves(numbers[np.ix_(rows, columns)], periods).T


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
    return np.hstack([numbers, _waves(numbers[:, columns], periods)])


def _waves(seconds: NDArray[Any], periods: tuple[float, ...]) -> Floats:
    angles = 2 * np.pi * (seconds / periods % 1)
    return np.floor(np.hstack([np.sin(angles), np.cos(angles)]) * WAVE_STEPS + 0.5) / WAVE_STEPS
