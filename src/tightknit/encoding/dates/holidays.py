"""Days that stand out every year or every month, such as Christmas, Thanksgiving and pay day.

They are found in the table, so no country's list is needed.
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

CYCLE_DAYS = 28 * 365 + 7  # after which dates and weekdays repeat, from 1901 to 2099
N_KEYS = 12 * 7 * 5

_STRENGTHS = 2.0 ** np.arange(-2, 6)  # in days that say "no effect"
_REACH = 21  # days on each side, which show what is usual
_LEAST_EVIDENCE = 12.0  # the gain, in variances of one day


@cache
def day_keys() -> NDArray[np.intp]:
    """For each day of the cycle from 1970 on, four ways in which other days are like it.

    They are its date, its weekday's place from the month's start and from its end, and its day
    of the month.
    """
    days = np.arange(CYCLE_DAYS).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    gone, left = (days - months).astype(int), (months + 1 - days).astype(int) - 1
    month = months.astype(int) % 12
    weekday = 5 * (7 * month + days.astype(int) % 7)
    return np.array([31 * month + gone, weekday + gone // 7, weekday + left // 7, gone])


@stored("day_effects", "column zone way values")
@dataclass(frozen=True)
class DayEffects:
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
    """How far like days are from their neighbours. A training row is told only of other days."""

    effects: tuple[DayEffects, ...]

    learns_from_targets = True

    @classmethod
    def fit_to_targets(
        cls, table: Table, config: EncoderConfig, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        dates = [i for i, kind in enumerate(table.schema.kinds) if kind == "date"]
        if not (dates and config.embed_categories) or config.is_format_1:
            return None
        rows, found = supervision(), []
        if earlier := rows.earlier.get(cls):  # A month's rows could not tell them again.
            return earlier, np.hstack([effects.of(table) for effects in earlier.effects])
        residuals = rows.targets - linear_part(rows)(rows.direct)
        residuals /= np.maximum(residuals.std(axis=0), 0.05)
        for i in dates:
            found += _fit(table, i, residuals, rows.weights)
        if not found:
            return None
        effects, inputs = zip(*found, strict=True)
        return cls(effects), np.hstack(inputs)

    def sources(self, schema: Schema) -> Sources:
        return Sources([effects.column for effects in self.effects for _ in effects.values.T])

    def transform(self, table: Table, out: BlockInputs) -> None:
        out.fill(effects.of(table) for effects in self.effects)

    def is_sound(self, schema: Schema) -> bool:
        return bool(self.effects) and all(effects.is_sound(schema) for effects in self.effects)


def _fit(
    table: Table, i: int, residuals: Floats, weights: Floats
) -> list[tuple[DayEffects, Floats]]:
    """Those that predict other days, each with its inputs for these rows."""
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
        # With one row behind it, an effect would give that row away.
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
            found.append((DayEffects(i, zone, way, totals / (counts + _STRENGTHS[best])), inputs))
    return found
