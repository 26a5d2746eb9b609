"""A long table's series, laid one after another on a regular grid of times."""

from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import refuse_cells
from tightknit.core.arrays import Floats
from tightknit.runtime.caching import cached_property
from tightknit.runtime.diagnostics import InputError, cell, option
from tightknit.tables.clocks import Zone
from tightknit.tables.rows import Places
from tightknit.tables.table import Categories, Table
from tightknit.tasks.forecasting.frequency import HOUR, Frequency, Integers, day_in_month

Cells = NDArray[np.intp]

_MOST_CELLS_A_ROW, _FEW_CELLS = 30, 100_000
_DAYS_OF_SLACK = 4


class Keys(NamedTuple):
    """The series and the local time of each row of a table."""

    series: NDArray[np.int32]  # indices into `labels`
    labels: tuple[str, ...]  # empty if the table has no column of series
    times: Floats
    is_date: bool
    places: Places

    @classmethod
    def of(
        cls, table: Table, places: Places, time: str, series: str | None, zone: Zone | None
    ) -> "Keys":
        """Return the keys in the columns named `time` and `series`. None may be missing."""
        names = list(table.schema.by_name())
        times = table.local_times(names.index(time), zone)
        column = Categories(np.zeros(len(table), np.int32), ())
        with places.cited():
            refuse_cells(repr(time), times, np.isnan(times), "every row needs a time")
            if series is not None:
                column = table.categories_at[names.index(series)]
                blanks = np.broadcast_to("no value", len(table))
                refuse_cells(repr(series), blanks, column.codes < 0, "every row needs a series")
        is_date = table.schema.by_name()[time] == "date"
        return cls(column.codes, column.labels, times, is_date, places)

    @property
    def n_series(self) -> int:
        return len(self.labels) or 1

    def name(self, series: Any) -> str:
        return f"series {self.labels[series]!r}" if self.labels else "the series"

    def when(self, time: float) -> str:
        """Return a local time as text for a message."""
        if not self.is_date:
            return cell(f"{time:.0f}")
        moment = np.datetime64(round(1000 * time), "ms")
        return cell(np.datetime_as_string(moment, "auto").replace("T", " "))


@dataclass(frozen=True)
class Panel:
    """Every series as a run of cells, one for each slot from its first value to its last.

    Each run is followed by cells for the steps to be forecast. A series with no value has no cells.
    """

    keys: Keys
    series: Cells  # the index in `keys.labels` of each series that has a value
    starts: Cells  # each one's first cell, and then the number of cells
    lengths: Cells  # up to its last value
    first_slots: Integers
    values: Floats  # for each cell; NaN in a gap
    rows: NDArray[np.int32]  # each cell's row of the table, or -1

    @classmethod
    def of(cls, keys: Keys, values: Floats, frequency: Frequency, n_ahead: int) -> "Panel":
        """Lay the rows out. Raise an error if one is off the frequency, or repeats another."""
        slots = checked_slots(keys, frequency)
        limit, is_known = np.iinfo(np.int64), ~np.isnan(values)
        firsts, lasts = (
            np.full(keys.n_series, limit.max // 2),
            np.full(keys.n_series, limit.min // 2),
        )
        np.minimum.at(firsts, keys.series[is_known], slots[is_known])
        np.maximum.at(lasts, keys.series[is_known], slots[is_known])
        lengths = np.where(firsts <= lasts, lasts - firsts + 1, 0)
        if lengths.sum(dtype=float) > _FEW_CELLS + _MOST_CELLS_A_ROW * len(values):
            _refuse_longest_gap(keys, int(lengths.argmax()), frequency)
        sizes = np.where(lengths, lengths + n_ahead, 0)
        starts, ages = np.r_[0, sizes.cumsum()], slots - firsts[keys.series]
        used = np.flatnonzero((ages >= 0) & (ages < sizes[keys.series]))
        cells, laid_out = starts[keys.series[used]] + ages[used], np.full(starts[-1], np.nan)
        rows = rows_of_cells(keys, frequency, used, cells, len(laid_out))
        laid_out[cells] = values[used]
        # An hour that the clocks repeat gets the mean of its two values.
        others = used[is_other := rows[cells] != used]
        pairs = values[others], values[rows[cells[is_other]]]
        laid_out[cells[is_other]] = (np.fmin(*pairs) + np.fmax(*pairs)) / 2
        kept = np.flatnonzero(lengths)
        starts = np.r_[starts[kept], starts[-1]]
        return cls(keys, kept, starts, lengths[kept], firsts[kept], laid_out, rows)

    def __len__(self) -> int:
        return len(self.series)

    @property
    def lasts(self) -> Cells:
        """The cell of each series' last value."""
        return self.starts[:-1] + self.lengths - 1

    @property
    def last_slots(self) -> Integers:
        return self.first_slots + self.lengths - 1

    @cached_property
    def owners(self) -> NDArray[np.int32]:
        """Each cell's series, as an index into this panel's arrays."""
        return np.repeat(np.arange(len(self), dtype=np.int32), np.diff(self.starts))

    def ages(self, cells: Any) -> Cells:
        """Return how many steps after its series' first value each cell is."""
        return np.asarray(cells - self.starts[self.owners[cells]])

    def slots(self, cells: Any) -> Integers:
        return np.asarray(self.ages(cells) + self.first_slots[self.owners[cells]])

    def lengths_until(self, slot: int) -> Cells:
        """Return how many cells of each series' history lie at or before a slot."""
        return np.asarray(np.clip(slot + 1 - self.first_slots, 0, self.lengths))

    def are_within(self, lengths: Cells) -> NDArray[np.bool_]:
        """Return a mask of the first `lengths` cells of each series."""
        runs = np.column_stack([lengths, np.diff(self.starts) - lengths])
        return np.repeat(np.tile([True, False], len(self)), runs.ravel())

    def latest_values(self, lengths: Cells) -> Cells:
        """Return the last cell with a value within the first `lengths`, of each series with one."""
        known = np.flatnonzero(~np.isnan(self.values))
        stops = (self.starts[:-1] + lengths)[lengths > 0]
        return known[np.searchsorted(known, stops) - 1]


def usual_length(lengths: Cells) -> float:
    """Return a length that a quarter of the values' series reach, however many short ones exist."""
    return float(np.quantile(lengths, 0.75, weights=lengths, method="inverted_cdf"))


def checked_slots(keys: Keys, frequency: Frequency) -> Integers:
    """Return each row's slot. Raise an error if a series' rows are not whole steps apart."""
    slots, offsets = frequency.slots(keys.times)
    if frequency.unit == "month":
        offsets = np.where(_are_off_rule(keys, frequency), -1, offsets)
    usual = np.zeros(keys.n_series, np.int64)
    usual[keys.series] = offsets
    if (is_odd := (offsets != usual[keys.series]) | (offsets < 0)).any():
        own = np.flatnonzero(keys.series == keys.series[is_odd.argmax()])
        distinct, counts = np.unique(offsets[own], return_counts=True)
        row = own[np.argmax((offsets[own] != distinct[counts.argmax()]) | (offsets[own] < 0))]
        raise InputError(
            f"The times have no regular frequency. Most come {_at(frequency)}, but "
            f"{keys.name(keys.series[row])} has {keys.when(keys.times[row])} on "
            f"{keys.places.describe(row)}."
        )
    return slots


def _are_off_rule(keys: Keys, frequency: Frequency) -> NDArray[np.bool_]:
    """Return a mask of the monthly rows whose day is too far from the usual one for a holiday."""
    months, days, rule = frequency.ticks(keys.times), keys.times // 86400, frequency.month_rule
    days_of_month = days - day_in_month("same day", months, 0)
    means = np.bincount(keys.series, days_of_month) / np.maximum(np.bincount(keys.series), 1)
    expected = day_in_month(rule, months, np.rint(means).astype(np.int64)[keys.series])
    return np.asarray(np.abs(days - expected) > (0 if rule == "last day" else _DAYS_OF_SLACK))


def rows_of_cells(
    keys: Keys, frequency: Frequency, rows: Cells, cells: Cells, n_cells: int
) -> NDArray[np.int32]:
    """Return each cell's row, or -1, given some `rows` and their `cells`. None may have two."""
    found = np.full(n_cells, -1, np.int32)
    found[cells] = rows
    if len(seconds := np.flatnonzero(found[cells] != rows)):
        _, places, counts = np.unique(cells[seconds], return_inverse=True, return_counts=True)
        is_excused = _may_recur(keys.times[rows[seconds]], frequency) & (counts[places] == 1)
        if not is_excused.all():
            row, other = rows[second := seconds[is_excused.argmin()]], found[cells[second]]
            cure = (
                "" if keys.labels else f", or name the series with {option('series_column', ...)}"
            )
            raise InputError(
                f"There are two rows for {keys.name(keys.series[row])} at "
                f"{keys.when(keys.times[row])}: {keys.places.describe(min(row, other))} and "
                f"{keys.places.describe(max(row, other))}. Add such rows up{cure}."
            )
    return found


def _may_recur(times: Floats, frequency: Frequency) -> NDArray[np.bool_]:
    """Return a mask of the local times that the end of daylight saving may have repeated."""
    found = are_near_clock_change(times, frequency, {10: 24, 11: 0, 4: 0})
    if (zone := frequency.zone) and frequency.follows_clock_changes:
        found |= zone.local(times - zone.offsets_at(times) + 3600, None) == times
    return found


def are_near_clock_change(
    times: Floats, frequency: Frequency, weeks: dict[int, Any]
) -> NDArray[np.bool_]:
    """Return a mask of the local times, of an hourly table or finer, that are early on a Sunday.

    `weeks` has the months in which clocks commonly change, and the day from which that Sunday's
    week begins in each, counting from 0. This serves where the zone's rules are not known.
    """
    days = (times // 86400).astype("M8[D]")
    months = days.astype("M8[M]")
    dates, found = (days - months).astype(int), np.zeros(times.shape, bool)
    for month, firsts in weeks.items():
        for first in np.ravel(firsts):
            found |= (months.astype(int) % 12 == month - 1) & (dates >= first) & (dates < first + 7)
    found &= np.isin(times % 86400 // 3600, (1, 2, 3)) & (days.astype(int) % 7 == 3)
    return found & (frequency.unit == "millisecond" and frequency.step <= HOUR)


def _refuse_longest_gap(keys: Keys, series: int, frequency: Frequency) -> NoReturn:
    rows = np.flatnonzero(keys.series == series)
    rows = rows[np.argsort(keys.times[rows])]
    ends = rows[np.diff(keys.times[rows]).argmax() + np.arange(2)]
    first, last = (f"{keys.when(keys.times[i])} on {keys.places.describe(i)}" for i in ends)
    raise InputError(
        f"The times have no regular frequency. Some come {_at(frequency)}, but most such times "
        f"have no row: {keys.name(series)} has none between {first} and {last}."
    )


def _at(frequency: Frequency) -> str:
    return "in " * (frequency.unit == "number") + str(frequency)
