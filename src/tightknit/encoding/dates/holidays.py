"""Target encodings of special days, such as Christmas, Thanksgiving and a monthly pay day.

The days are learned from the table, so no country's list of holidays is needed.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import (
    Block,
    BlockInputs,
    Learned,
    Learner,
    Shares,
    Sources,
    TrainingTable,
)
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.target_encoding.sums import sums_by
from tightknit.runtime.stored_names import stored
from tightknit.tables.clocks import DAY, Zone
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.table import Schema, Table

CYCLE_DAYS = 28 * 365 + 7  # Dates and weekdays repeat with this period, from 1901 to 2099.
N_KEYS = 12 * 7 * 5

_STRENGTHS = 2.0 ** np.arange(-2, 6)  # shrinkage strengths to try, as pseudo-counts of days
_REACH = 21  # days on each side in the running median that a day is compared with
# An encoding is kept if it lowers the total squared error by this many times the mean for one day.
_LEAST_EVIDENCE = 4.0
_SPIKE = 4.0  # times the upper quartile of the surprises' sizes, or about 4.6 standard deviations
_BY_WEEKDAY = 1, 2  # the rows of `day_keys` under which a week recurs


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

    @property
    def key(self) -> Hashable:
        return DayEncoding, self.column, self.way, self.values.shape[1]

    def of(self, table: Table) -> Floats:
        return self.on(table.local_times(self.column, self.zone) // DAY)

    def on(self, days: Floats) -> Floats:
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
    def learner(cls, training: TrainingTable) -> Learner | None:
        table = training.table
        dates = [i for i, kind in enumerate(table.schema.kinds) if kind == "date"]
        if not (dates and training.config.embed_categories):
            return None
        columns = [_Days(table, i) for i in dates]

        def learn(rows: Supervision) -> Learned | None:
            if not (found := [pair for days in columns for pair in days.fit(rows)]):
                return None
            encodings, inputs = zip(*found, strict=True)
            return Learned(cls(encodings), np.hstack(inputs))

        return learn

    def merged(self, earlier: Self, shares: Shares) -> Self:
        """Return the earlier encodings and any new ones. Where both know a day, it gets a mean."""
        effects = {each.key: each for each in earlier.effects}
        for new in self.effects:
            old = effects.setdefault(new.key, new).values
            share = np.where(old == 0, 0, np.where(new.values == 0, 1, shares.of_earlier))
            effects[new.key] = replace(new, values=new.values + share * (old - new.values))
        return replace(self, effects=tuple(effects.values()))

    def input_keys(self, schema: Schema) -> list[Hashable]:
        return [(each.key, j) for each in self.effects for j in range(each.values.shape[1])]

    def sources(self, schema: Schema) -> Sources:
        return Sources([each.column for each in self.effects for _ in each.values.T])

    def transform(self, table: Table, out: BlockInputs) -> None:
        out.fill(each.of(table) for each in self.effects)

    def is_sound(self, schema: Schema) -> bool:
        return bool(self.effects) and all(each.is_sound(schema) for each in self.effects)


class _Days:
    """The local day of each training row, in one date column."""

    def __init__(self, table: Table, column: int) -> None:
        self._column = column
        self._zone = Zone.fit(table.number_column(column), table.clocks.get(column))
        self._days = table.local_times(column, self._zone) // DAY

    def fit(self, rows: Supervision) -> Iterator[tuple[DayEncoding, Floats]]:
        """Yield the holiday target encodings that help, each with its inputs for these rows.

        One is tried for each way of grouping days, and is kept if it clearly lowers the
        leave-one-day-out error on the residuals. A training row's inputs leave out its own day.

        In weekly rows, a spike in a week that has been seen only once is expected again next year,
        and is its own rows' input. Otherwise it would bend the seasons around it. With daily rows,
        one year cannot show whether a spike follows the date or the weekday.
        """
        from scipy.ndimage import median_filter

        is_known = rows.is_known & ~np.isnan(self._days)
        days, codes, n_rows = np.unique(self._days[is_known], False, True, True)
        if len(days) < 20:
            return
        residuals = rows.residuals / np.maximum(rows.residuals[rows.is_known].std(axis=0), 0.05)
        sums = sums_by(codes, rows.weighted(residuals)[is_known], len(days))
        means = sums[:, 1:] / sums[:, :1]
        reach = int(np.clip(_REACH / (spacing := np.median(np.diff(days))), 3, _REACH))
        surprises = means - median_filter(means, (2 * reach + 1, 1))
        spikes = _spikes(surprises) * (spacing >= 7)
        for way, keys in enumerate(day_keys()[:, (days % CYCLE_DAYS).astype(np.intp)]):
            # An encoding that is based on a single row would disclose that row's target.
            is_kept = np.bincount(keys, n_rows, N_KEYS + 1) >= LEAST_HOLDERS
            counts = np.bincount(keys, minlength=N_KEYS + 1)[:, None]
            totals = sums_by(keys, surprises, N_KEYS + 1) * is_kept[:, None]
            others = (totals[keys] - surprises) * is_kept[keys, None]
            tried = [others / (counts[keys] - 1 + strength) for strength in _STRENGTHS]
            errors = [np.sum(np.square(surprises - guesses)) for guesses in tried]
            best, total = int(np.argmin(errors)), np.sum(np.square(surprises))
            helps = total - errors[best] > _LEAST_EVIDENCE * total / len(days)
            is_lone = (counts[keys] == 1) & is_kept[keys, None] & (way in _BY_WEEKDAY)
            own = spikes * is_lone
            values = (
                totals / (counts + _STRENGTHS[best]) if helps else sums_by(keys, own, N_KEYS + 1)
            )
            found = DayEncoding(self._column, self._zone, way, values)
            if helps or own.any() or (found.key, 0) in rows.required:
                inputs = found.on(self._days)
                inputs[is_known] = (helps * tried[best] + own)[codes]
                yield found, inputs


def _spikes(surprises: Floats) -> Floats:
    """Return the surprises that lie far beyond the usual spread, with zeros for the others."""
    bound = _SPIKE * np.quantile(np.abs(surprises), 0.75, axis=0)
    return np.asarray(surprises * (np.abs(surprises) > bound))
