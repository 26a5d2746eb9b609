"""The inputs for numbers: robust scaling, positions on curves, and flags for missing values."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.encoding.block import Block, Inputs, Sources, Style
from tightknit.encoding.knots import choose_knots, positions
from tightknit.runtime.records import stored
from tightknit.tables.table import Schema, Table

REACH = 3.0  # how far a scaled value can go past the knee

_SAMPLE_ROWS = 100_000  # enough for any quantile that we take
_CELLS_AT_A_TIME = 1 << 16  # keeps the float64 temporaries in cache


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
        columns = [
            i for i, share in zip(table.schema.numeric, shares, strict=True) if 0 < share < 1
        ]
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
