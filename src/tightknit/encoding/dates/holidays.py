"""Target encodings of special days, such as Christmas, Thanksgiving and a monthly pay day.

The days are learned from the table, so no country's list of holidays is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import Block, BlockInputs, EncoderConfig, Sources, Supervision
from tightknit.encoding.target_encoding.blurring import sums_by
from tightknit.encoding.target_encoding.categories import linear_part
from tightknit.runtime.stored_names import stored
from tightknit.tables.clocks import DAY, Zone
from tightknit.tables.table import Schema, Table

CYCLE_DAYS = 28 * 365 + 7  # Dates and weekdays repeat with this period, from 1901 to 2099.
N_KEYS = 12 * 7 * 5

_STRENGTHS = 2.0 ** np.arange(-2, 6)  # shrinkage strengths to try, as pseudo-counts of days
_REACH = 21  # days on each side in the running median that a day is compared with
# An encoding is kept if it lowers the total squared error by this many times the mean for one day.
_LEAST_EVIDENCE = 12.0


@cache
def day_keys() -> NDArray[np.intp]:
    """Return each calendar day's group number, under four ways of grouping similar days.

    The shape is (4, days), for the 28-year cycle that starts in 1970. The groupings are by date in
    the year (25 December), by the nth weekday of a month (the fourth Thursday of November), by the
    nth weekday from a month's end (the last Monday of May), and by day of the month.
    """
    days = np.arange(CYCLE_DAYS).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    gone, left = (days - months).astype(int), (months + 1 - days).astype(int) - 1
    month = months.astype(int) % 12
    weekday = 5 * (7 * month + days.astype(int) % 7)
    return np.array([31 * month + gone, weekday + gone // 7, weekday + left // 7, gone])


@stored("day_effects", "column zone way values")
@dataclass(frozen=True)
class DayEncoding:
    """A target encoding of one date column's special days.

    The days are grouped in one way, such as by date in the year or by day of the month.
    """

    column: int
    zone: Zone | None
    way: int  # a row of `day_keys`
    values: Floats  # (keys + 1, outputs); the last row is for a missing date

    def of(self, table: Table) -> Floats:
        days = table.local_times(self.column, self.zone) // DAY
        keys = day_keys()[self.way, np.nan_to_num(days % CYCLE_DAYS).astype(np.intp)]
        return self.values[np.where(np.isnan(days), N_KEYS, keys)]

    def is_sound(self, schema: Schema) -> bool:
        fits = self.values.ndim == 2 and len(self.values) == N_KEYS + 1
        is_known = self.column in schema.numeric and self.way in range(len(day_keys()))
        return fits and is_known and (not self.zone or self.zone.is_sound())


@stored("holidays", "effects")
@dataclass(frozen=True)
class Holidays(Block):
    """A block that target-encodes holidays and other recurring days.

    It measures how much the target on such a day differs from that on the days around it. To avoid
    leakage, a training row's encoding is computed without the rows of its own day.
    """

    effects: tuple[DayEncoding, ...]

    learns_from_targets = True

    @classmethod
    def fit_to_targets(
        cls, table: Table, config: EncoderConfig, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        dates = [i for i, kind in enumerate(table.schema.kinds) if kind == "date"]
        if not (dates and config.embed_categories):
            return None
        rows = supervision()
        if earlier := rows.earlier.get(cls):  # A warm start may have too few days to refit them.
            return earlier, np.hstack([each.of(table) for each in earlier.effects])
        residuals = rows.targets - linear_part(rows)(rows.direct)
        residuals /= np.maximum(residuals.std(axis=0), 0.05)
        found = [pair for i in dates for pair in _fit(table, i, residuals, rows.weights)]
        if not found:
            return None
        encodings, inputs = zip(*found, strict=True)
        return cls(encodings), np.hstack(inputs)

    def sources(self, schema: Schema) -> Sources:
        return Sources([each.column for each in self.effects for _ in each.values.T])

    def transform(self, table: Table, out: BlockInputs) -> None:
        out.fill(each.of(table) for each in self.effects)

    def is_sound(self, schema: Schema) -> bool:
        return bool(self.effects) and all(each.is_sound(schema) for each in self.effects)


def _fit(
    table: Table, i: int, residuals: Floats, weights: Floats
) -> list[tuple[DayEncoding, Floats]]:
    """Fit holiday target encodings to date column `i`, and return those that help.

    One is tried for each way of grouping days, and is kept if it clearly lowers the
    leave-one-day-out error on `residuals`. Each is paired with its leave-one-day-out values for the
    training rows.
    """
    from scipy.ndimage import median_filter

    zone = Zone.fit(table.number_column(i), table.clocks.get(i))
    is_known = ~np.isnan(days := table.local_times(i, zone) // DAY)
    days, codes, n_rows = np.unique(days[is_known], return_inverse=True, return_counts=True)
    if len(days) < 20:
        return []
    sums = sums_by(codes, np.c_[weights, weights[:, None] * residuals][is_known], len(days))
    means = sums[:, 1:] / sums[:, :1]
    reach = int(np.clip(_REACH / np.median(np.diff(days)), 3, _REACH))
    surprises, found = means - median_filter(means, (2 * reach + 1, 1)), []
    for way, keys in enumerate(day_keys()[:, (days % CYCLE_DAYS).astype(np.intp)]):
        # An encoding that is based on a single row would disclose that row's target.
        is_kept = np.bincount(keys, n_rows, N_KEYS + 1) > 1
        counts = np.bincount(keys, minlength=N_KEYS + 1)[:, None]
        totals = sums_by(keys, surprises, N_KEYS + 1) * is_kept[:, None]
        others = (totals[keys] - surprises) * is_kept[keys, None]
        tried = [others / (counts[keys] - 1 + strength) for strength in _STRENGTHS]
        errors = [np.sum(np.square(surprises - guesses)) for guesses in tried]
        best, total = int(np.argmin(errors)), np.sum(np.square(surprises))
        if total - errors[best] > _LEAST_EVIDENCE * total / len(days):
            inputs = np.zeros_like(residuals)
            inputs[is_known] = tried[best][codes]
            found.append((DayEncoding(i, zone, way, totals / (counts + _STRENGTHS[best])), inputs))
    return found
