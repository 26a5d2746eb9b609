"""The encoder's blocks for numbers: scaling, piecewise-linear embeddings and missing flags."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.encoding.block import Block, BlockInputs, EncoderConfig, Sources
from tightknit.runtime.stored_names import stored
from tightknit.runtime.threads import in_parallel
from tightknit.tables.disclosure import coarsened
from tightknit.tables.table import Schema, Table

REACH = 3.0  # how far a softly clipped value can exceed the clipping threshold, `knee`
MOST_CURVES = 100

_COLUMNS_AT_A_TIME = 32  # avoids copying the whole table at once
_SAMPLE_ROWS = 100_000  # enough for any quantile that we take
_CELLS_AT_A_TIME = 1 << 16  # keeps the float64 temporaries in cache


class _Column(NamedTuple):
    """What is fitted to one column of numbers."""

    centre: float
    factor: float
    knots: Floats


@stored("numbers", "centres factors knee knots")
@dataclass(frozen=True)
class Numbers(Block):
    """A block that scales numeric columns robustly, and prepares their piecewise-linear embeddings.

    Each value x becomes (x - centre) * factor, softly clipped beyond the threshold `knee`. A column
    with an embedding (a "curve") also gives each value's position among that column's knots.
    """

    centres: Floats
    factors: Floats  # 0 for a constant or empty column, a date or time column, or the exposure
    knee: float
    knots: dict[int, Floats]  # by index in `Table.numbers`, for the columns that have a curve

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        if not table.numbers.shape[1]:
            return None
        unused, rows, found = _unused(table, config), sampled_rows(table), list[_Column]()

        def fit_column(pair: tuple[int, NDArray[Any]]) -> _Column:
            j, sample = pair
            column = sample[:0] if j in unused else _varied(sample, table.numbers[:, j])
            return _fit_sorted(_safely_sorted(column), config, more_to_come)

        for first in range(0, table.numbers.shape[1], _COLUMNS_AT_A_TIME):
            slab = np.ascontiguousarray(table.numbers[rows, first : first + _COLUMNS_AT_A_TIME])
            found += in_parallel(fit_column, enumerate(slab.T, first), len(slab))
        fitted = cls._of(found, config)
        fitted.factors[unused] = 0
        return fitted

    @classmethod
    def fit_columns(
        cls, columns: Iterable[NDArray[Any]], config: EncoderConfig, more_to_come: bool
    ) -> Self:
        """Return a block with each column's centre, scale factor and embedding knots fitted.

        None of them discloses a row's value. `more_to_come` means that these rows are only the
        first batch, so a column that is constant so far still gets a non-zero factor.
        """
        return cls.fit_sorted(map(_safely_sorted, columns), config, more_to_come)

    @classmethod
    def fit_sorted(
        cls, columns: Iterable[NDArray[Any]], config: EncoderConfig, more_to_come: bool
    ) -> Self:
        """Return a block with each column's centre, scale factor and embedding knots fitted.

        The columns must be sorted, and have no missing values. The block stores some of the values.
        """
        return cls._of([_fit_sorted(column, config, more_to_come) for column in columns], config)

    @classmethod
    def _of(cls, columns: list[_Column], config: EncoderConfig) -> Self:
        centres, factors = np.array([(c.centre, c.factor) for c in columns]).T.copy()
        # A column with only two distinct values needs no curve.
        knots = {i: column.knots for i, column in enumerate(columns) if len(column.knots) > 2}
        fitted = cls(centres, factors, config.knee, knots)
        return fitted if config.every_curve else fitted.with_affordable_curves()

    def with_affordable_curves(self, first: Sequence[int] = ()) -> Self:
        """Return the block with fewer curves if it has too many. Those of `first` are kept."""
        if len(knots := self.knots) <= MOST_CURVES:
            return self
        order = sorted(knots, key=lambda i: (i not in first, _evenness(knots[i])))
        n_curves = max(len(first), affordable_curves(len(knots)))
        return replace(self, knots={i: knots[i] for i in sorted(order[:n_curves])})

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        unused = _unused(table, config)
        if not len(dead := np.setdiff1d(np.flatnonzero(self.factors == 0), unused)):
            return self
        fresh = self.fit_columns(table.numbers[:, dead].T, EncoderConfig(), False)
        centres, factors = self.centres.copy(), self.factors.copy()
        centres[dead], factors[dead] = fresh.centres, fresh.factors
        return replace(self, centres=centres, factors=factors)

    def sources(self, schema: Schema) -> Sources:
        return Sources(schema.numeric, [schema.numeric[i] for i in self.knots])

    def transform(self, table: Table, out: BlockInputs) -> None:
        def write(rows: slice) -> None:
            self.write(dense(table.numbers[rows]), out, rows)

        in_parallel(write, _chunk_spans(table), _CELLS_AT_A_TIME)

    def write(self, numbers: NDArray[Any], out: BlockInputs, rows: slice) -> None:
        out.direct[rows] = scaled(numbers, self.centres, self.factors, self.knee)
        for j, (i, knots) in enumerate(self.knots.items()):
            out.curves[rows, j] = positions(numbers[:, i], knots, out.n_knots, self.centres[i])

    def slopes(self, table: Table, out: BlockInputs, side: int) -> None:
        self.write_slopes(dense(table.numbers), out, side)

    @np.errstate(over="ignore", invalid="ignore")
    def write_slopes(self, numbers: NDArray[Any], out: BlockInputs, side: int) -> None:
        excess = np.maximum(np.abs((numbers - self.centres) * self.factors) - self.knee, 0)
        out.direct[:] = np.nan_to_num(self.factors / (1 + np.square(excess / REACH)) ** 1.5)
        for j, (i, knots) in enumerate(self.knots.items()):
            rates = np.r_[0, (out.n_knots - 1) / (len(knots) - 1) / np.diff(knots), 0]
            gaps = np.searchsorted(knots, numbers[:, i], "left" if side < 0 else "right")
            out.curves[:, j] = rates[gaps]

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
    """A block of missing-value indicators for numeric columns.

    A column gets one if some, but not all, of its training values were missing.
    """

    columns: tuple[int, ...]

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        if not table.schema.numeric:
            return None
        numbers = table.numbers
        # A column's `min` is NaN if any value is missing, and its `fmin` only if all are.
        has_both = np.isnan(numbers.min(axis=0)) & ~np.isnan(np.fmin.reduce(numbers, axis=0))
        columns = list(compress(table.schema.numeric, has_both))
        return cls(tuple(columns)) if columns else None

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        found = self.fit(table, config, False) or self
        return replace(self, columns=tuple(sorted({*self.columns, *found.columns})))

    def sources(self, schema: Schema) -> Sources:
        return Sources(self.columns)

    def transform(self, table: Table, out: BlockInputs) -> None:
        places = table.numbers_at(self.columns)
        for rows, numbers in chunks(table):
            out.direct[rows] = np.isnan(numbers[:, places])

    def is_sound(self, schema: Schema) -> bool:
        return set(self.columns) <= set(schema.numeric)


class Unscaled(Block):
    """A block that passes numbers through unchanged.

    It is used only to export the scikit-learn drop-in estimators, which do not scale their inputs.
    """

    def sources(self, schema: Schema) -> Sources:
        return Sources(schema.numeric)


def time_columns(schema: Schema, config: EncoderConfig) -> list[int]:
    return [i for i, kind in enumerate(schema.kinds) if kind == "date" or i == config.time]


def _unused(table: Table, config: EncoderConfig) -> NDArray[np.intp]:
    """Return the indices in `Table.numbers` of the date, time and exposure columns."""
    exposure = [] if config.exposure is None else [config.exposure]
    return table.numbers_at(time_columns(table.schema, config) + exposure)


def scaled(numbers: NDArray[Any], centres: Floats | float, factors: Floats, knee: float) -> Floats:
    """Return the numbers centred, scaled, and softly clipped beyond `knee`.

    A missing value becomes 0, which amounts to imputing the median.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.clip((numbers - centres) * factors, -1e9, 1e9)
    values[np.isnan(values)] = 0
    inner = np.clip(values, -knee, knee)
    excess = values - inner
    return np.asarray(inner + excess / np.sqrt(1 + np.square(excess / REACH)))


def sampled_rows(table: Table) -> NDArray[np.intp] | slice:
    if len(table) <= _SAMPLE_ROWS:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(len(table), _SAMPLE_ROWS, replace=False))


def chunks(table: Table) -> Iterator[tuple[slice, NDArray[Any]]]:
    """Yield the table's numeric columns in chunks of rows, as (row slice, dense array) pairs."""
    return ((rows, dense(table.numbers[rows])) for rows in _chunk_spans(table))


def _chunk_spans(table: Table) -> Iterator[slice]:
    size = max(256, _CELLS_AT_A_TIME // table.numbers.shape[1])
    return (slice(first, first + size) for first in range(0, len(table), size))


def _safely_sorted(column: NDArray[Any]) -> Floats:
    """Return a column's values in order, without gaps, and with stand-ins for the unshared ones."""
    return coarsened(_without_rounding(np.sort(column[~np.isnan(column)]))).values


def _fit_sorted(column: NDArray[Any], config: EncoderConfig, more_to_come: bool) -> _Column:
    values = column.astype(np.float64)
    knots = choose_knots(values, config.n_knots) if config.n_knots else values[:0]
    return _Column(*_centre_and_factor(values, keep_constant=more_to_come), knots)


def _varied(sample: NDArray[Any], column: NDArray[Any]) -> NDArray[Any]:
    """Return a sample of a column, extended so that it is not constant unless the column is.

    If every value in `sample` is the same, up to 1,000 different values from `column` are appended.
    """
    if len(sample) == len(column) or np.fmin.reduce(sample) < np.fmax.reduce(sample):
        return sample
    others = column[(column != np.fmin.reduce(sample)) & ~np.isnan(column)]
    return np.concatenate([sample, others[:1000]])


def _without_rounding(values: NDArray[Any]) -> NDArray[Any]:
    """Return sorted values with those that differ only by rounding error made equal.

    For example, 0.3 and 0.1 + 0.2 become the same value.
    """
    if len(values) < 2:
        return values
    with np.errstate(over="ignore"):
        steps, sizes = np.diff(values), np.abs(values[1:])
    is_tiny = (steps <= 4 * np.finfo(values.dtype).eps * sizes) & (steps > 0) & (steps < 1e-3)
    if not is_tiny.any() or (is_tiny.sum() > 4 and is_tiny.sum() > np.count_nonzero(steps) * 0.9):
        return values  # A column may truly vary in its last digits alone.
    starts = np.r_[True, (steps > 0) & ~is_tiny]
    return np.asarray(values[starts][np.cumsum(starts) - 1])


def affordable_curves(n_columns: int) -> int:
    """Return how many of `n_columns` numeric columns may get a piecewise-linear embedding.

    A very wide table gets fewer, since its training steps are already slow.
    """
    return min(n_columns, MOST_CURVES**3 // n_columns**2)


def _evenness(knots: Floats) -> float:
    """Return the ratio of the median interval between knots to the widest.

    It is low for clustered or long-tailed values, which linear scaling alone cannot spread out.
    """
    gaps = np.diff(knots / 2)
    return float(np.median(gaps) / gaps.max())


def _centre_and_factor(values: Floats, keep_constant: bool) -> tuple[float, float]:
    """Return the centre and scale factor of a sorted column that has no missing values.

    They are the median and the reciprocal of the interquartile range. If that range is zero, the
    median of the non-zero absolute deviations takes its place. A constant or empty column gets a
    factor of 0, unless `keep_constant` is set.
    """
    if not len(values):
        return 0.0, float(keep_constant)
    last = len(values) - 1
    centre = float(values[last // 2])
    spread = float(values[last - last // 4]) - float(values[last // 4])
    if spread == 0 and len(departures := np.abs(values[values != centre] - centre)):
        spread = float(np.quantile(departures, 0.5, method="lower"))
    spread = min(spread, 1e300)
    if spread == 0 and keep_constant:
        spread = abs(centre) or 1.0
    return centre, 1 / spread if spread > 1e-300 else 0.0


def choose_knots(values: Floats, n_knots: int) -> Floats:
    """Return up to `n_knots` distinct values as knots, at roughly even quantiles.

    A value that fills many rows needs only one knot, which leaves more for the other values.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_knots:
        return distinct
    weights = counts.astype(np.float64)
    for _ in range(20):
        if weights.max() <= (most := weights.sum() / n_knots):
            break
        weights = np.minimum(weights, most)
    middles = np.cumsum(weights) - weights / 2
    wanted = np.linspace(middles[0], middles[-1], n_knots)
    nearest = np.rint(np.interp(wanted, middles, np.arange(len(distinct)))).astype(int)
    return distinct[np.unique(nearest)]


def gap_tables(knots: list[Floats], n_knots: int) -> tuple[Floats, Floats, Floats]:
    """Return lookup tables for locating values among the knots of piecewise-linear embeddings.

    `knots` has one array for each embedded column, and each table has one row for each. The three
    tables hold the start of each interval between knots (padded for binary search), its width, and
    the factor that converts a count of intervals into a position from 0 to `n_knots - 1`.
    """
    starts = np.full((len(knots), 2 ** (max(map(len, knots)) - 1).bit_length()), np.inf)
    widths = np.ones_like(starts)
    for row, curve in enumerate(knots):
        starts[row, : len(curve) - 1], widths[row, : len(curve) - 1] = curve[:-1], np.diff(curve)
    return starts, widths, np.array([(n_knots - 1) / (len(curve) - 1) for curve in knots])


def positions(values: NDArray[np.floating], knots: Floats, n_knots: int, centre: float) -> Floats:
    """Return each value's position among `knots`, for a piecewise-linear embedding.

    Positions are interpolated from 0 at the first knot to `n_knots - 1` at the last. A missing
    value is treated as `centre`.
    """
    known = np.where(np.isnan(values), centre, values)
    return np.interp(known, knots, np.linspace(0, n_knots - 1, len(knots)))
