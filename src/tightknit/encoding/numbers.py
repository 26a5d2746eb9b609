"""The inputs for numbers, dense or sparse: scaling, positions on curves, and flags for gaps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.encoding.block import Block, Inputs, Sources, Style
from tightknit.runtime.stored_names import stored
from tightknit.tables.table import Schema, Table

REACH = 3.0  # how far a scaled value can go past the knee

_SAMPLE_ROWS = 100_000  # enough for any quantile that we take
_CELLS_AT_A_TIME = 1 << 16  # keeps the float64 temporaries in cache
_ENTRIES_FOR_HALF_WEIGHT = 5
_ENTRIES_AT_A_TIME = 1 << 19  # bounds the float64 temporaries


@stored("numbers", "centres factors knee knots")
@dataclass(frozen=True)
class Numbers(Block):
    """Every column of `Table.numbers`, as (x - centre) * factor, softly clipped past the knee."""

    centres: Floats
    factors: Floats  # 0 for a column that says nothing
    knee: float
    knots: dict[int, Floats]  # of the columns that have a curve

    @classmethod
    def fit(cls, table: Table, style: Style, more_to_come: bool) -> Self | None:
        if not table.numbers.shape[1]:
            return None
        columns = (column for slab in _sampled_slabs(table) for column in slab.T)
        return cls.fit_columns(columns, style, more_to_come)

    @classmethod
    def fit_columns(cls, columns: Iterable[NDArray[Any]], style: Style, more_to_come: bool) -> Self:
        """With `more_to_come`, a column that is constant so far still gets a live input."""
        maps, knots = [], {}
        for i, column in enumerate(columns):
            values = np.sort(column[~np.isnan(column)]).astype(np.float64)
            maps.append(_centre_and_factor(values, keep_constant=more_to_come))
            # Two values need no curve.
            if style.n_knots and len(chosen := choose_knots(values, style.n_knots)) > 2:
                knots[i] = chosen
        centres, factors = np.array(maps).T.copy()
        return cls(centres, factors, style.knee, knots)

    def sources(self, schema: Schema) -> Sources:
        return Sources(schema.numeric, [schema.numeric[i] for i in self.knots])

    def transform(self, table: Table, out: Inputs) -> None:
        for rows, numbers in chunks(table):
            self.write(numbers, out, rows)

    def write(self, numbers: NDArray[Any], out: Inputs, rows: slice) -> None:
        out.direct[rows] = scaled(numbers, self.centres, self.factors, self.knee)
        for j, (i, knots) in enumerate(self.knots.items()):
            out.curves[rows, j] = positions(numbers[:, i], knots, out.n_knots, self.centres[i])

    def is_sound(self, schema: Schema) -> bool:
        return self.fits_width(len(schema.numeric))

    def fits_width(self, width: int) -> bool:
        return self.centres.shape == self.factors.shape == (width,) and all(
            0 <= i < width and knots.ndim == 1 and len(knots) > 1 and (np.diff(knots) > 0).all()
            for i, knots in self.knots.items()
        )


@stored("missing_flags", "columns")
@dataclass(frozen=True)
class MissingFlags(Block):
    """1 where a number is missing, for each column that had gaps in training."""

    columns: tuple[int, ...]

    @classmethod
    def fit(cls, table: Table, style: Style, more_to_come: bool) -> Self | None:
        shares = (share for slab in _sampled_slabs(table) for share in np.isnan(slab).mean(axis=0))
        columns = list(compress(table.schema.numeric, (0 < share < 1 for share in shares)))
        return cls(tuple(columns)) if columns else None

    def sources(self, schema: Schema) -> Sources:
        return Sources(self.columns)

    def transform(self, table: Table, out: Inputs) -> None:
        places = table.numbers_at(self.columns)
        for rows, numbers in chunks(table):
            out.direct[rows] = np.isnan(numbers[:, places])

    def is_sound(self, schema: Schema) -> bool:
        return set(self.columns) <= set(schema.numeric)


def scaled(numbers: NDArray[Any], centres: Floats | float, factors: Floats, knee: float) -> Floats:
    """A missing value becomes 0, which is the median."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.clip((numbers - centres) * factors, -1e9, 1e9)
    values[np.isnan(values)] = 0
    inner = np.clip(values, -knee, knee)
    excess = values - inner
    return np.asarray(inner + excess / np.sqrt(1 + np.square(excess / REACH)))


def sampled_rows(table: Table) -> NDArray[np.intp] | slice:
    if len(table) <= _SAMPLE_ROWS:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(len(table), _SAMPLE_ROWS))


def chunks(table: Table) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Some rows at a time, with their numbers."""
    size = max(256, _CELLS_AT_A_TIME // table.numbers.shape[1])
    for first in range(0, len(table), size):
        yield slice(first, first + size), dense(table.numbers[first : first + size])


def _sampled_slabs(table: Table) -> Iterator[NDArray[Any]]:
    """Few columns are copied at a time, since a sample may be all the rows."""
    rows = sampled_rows(table)
    for first in range(0, table.numbers.shape[1], 32):
        yield np.ascontiguousarray(table.numbers[rows, first : first + 32])


def _centre_and_factor(values: Floats, keep_constant: bool) -> tuple[float, float]:
    """Of a column that comes sorted, without its missing values."""
    if not len(values):
        return 0.0, float(keep_constant)
    centre, spread = _centre_and_spread(values)
    if spread == 0 and keep_constant:
        spread = abs(centre) or 1.0
    return centre, 1 / spread if spread > 1e-300 else 0.0


def _centre_and_spread(values: Floats) -> tuple[float, float]:
    """The median and the interquartile range or, where that is tiny, the usual departure."""
    last = len(values) - 1
    centre = float(values[last // 2])
    spread = float(values[last - last // 4]) - float(values[last // 4])
    if spread == 0:
        departures = np.abs(values[values != centre] - centre)
        spread = float(np.quantile(departures, 0.5, method="lower")) if len(departures) else 0.0
    return centre, min(spread, 1e300)


def choose_knots(values: Floats, n_knots: int) -> Floats:
    """At most that many of the sorted values, spread evenly over the rows.

    A value that fills many rows needs only one knot, and leaves the others to the rest.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_knots:
        return distinct
    weights = counts.astype(np.float64)
    for _ in range(20):
        weights = np.minimum(weights, weights.sum() / n_knots)
    middles = np.cumsum(weights) - weights / 2
    wanted = np.linspace(middles[0], middles[-1], n_knots)
    nearest = np.rint(np.interp(wanted, middles, range(len(distinct)))).astype(int)
    return distinct[np.unique(nearest)]


def gap_tables(knots: list[Floats], n_knots: int) -> tuple[Floats, Floats, Floats]:
    """For a binary search, with a row for each curve: where each gap between knots starts, how
    wide it is, and the stretch from a count of gaps to a position.
    """
    starts = np.full((len(knots), 2 ** (max(map(len, knots)) - 1).bit_length()), np.inf)
    widths = np.ones_like(starts)
    for row, curve in enumerate(knots):
        starts[row, : len(curve) - 1], widths[row, : len(curve) - 1] = curve[:-1], np.diff(curve)
    return starts, widths, np.array([(n_knots - 1) / (len(curve) - 1) for curve in knots])


def positions(values: NDArray[np.floating], knots: Floats, n_knots: int, centre: float) -> Floats:
    """From 0 at the first knot to n_knots - 1 at the last. A missing value counts as `centre`."""
    known = np.where(np.isnan(values), centre, values)
    return np.interp(known, knots, np.linspace(0, n_knots - 1, len(knots)))


@stored("sparse_numbers", "factors knee")
@dataclass(frozen=True)
class SparseNumbers(Block):
    """It is its encoder's only block, and makes the whole matrix."""

    factors: Floats
    knee: float

    @classmethod
    def fit(cls, table: Table, style: Style, more_to_come: bool) -> Self:
        """A column's unit is the geometric mean size of its entries, which no outlier moves far."""
        matrix: Any = table.numbers
        n_columns = matrix.shape[1]
        counts, logs = np.zeros((2, n_columns))
        for piece in _pieces(matrix):
            sizes = np.abs(matrix.data[piece], dtype=np.float64)
            columns = matrix.indices[piece][sizes > 0]
            counts += np.bincount(columns, minlength=n_columns)
            logs += np.bincount(columns, np.log(sizes[sizes > 0]), n_columns)
        factors = np.exp(np.minimum(-logs / np.maximum(counts, 1), 700))
        if not more_to_come:  # or a network would learn each row by its rarest columns
            factors *= counts / (counts + _ENTRIES_FOR_HALF_WEIGHT)
        return cls(factors, style.knee)

    def sources(self, schema: Schema) -> Sources:
        return Sources(range(len(self.factors)))

    def matrix(self, table: Table, dtype: np.dtype[Any]) -> csr_array:
        matrix = csr_array(table.numbers)
        entries = np.empty(len(matrix.data), dtype)
        for piece in _pieces(matrix):
            factors = self.factors[matrix.indices[piece]]
            entries[piece] = scaled(matrix.data[piece], 0.0, factors, self.knee)
        return csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)

    def is_sound(self, schema: Schema) -> bool:
        return self.factors.shape == (len(schema.kinds),) and set(schema.kinds) == {"number"}


def _pieces(matrix: csr_array) -> list[slice]:
    starts = range(0, len(matrix.data), _ENTRIES_AT_A_TIME)
    return [slice(first, first + _ENTRIES_AT_A_TIME) for first in starts]
