"""The frequency of a table's series, which numbers the regular times at which they have values.

A *tick* is a whole number of a calendar's units: months, or milliseconds of local time, or the
time column's own numbers. A *slot* counts the times at which a series may have a value.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import counted
from tightknit.runtime.stored_names import stored
from tightknit.tables.clocks import Zone

Integers = NDArray[np.int64]

HOUR, DAY, WEEK = 3_600_000, 86_400_000, 604_800_000
YEAR = 365.2425 * DAY
_LENGTHS = {"week": WEEK, "day": DAY, "hour": HOUR, "minute": 60_000, "second": 1000}
# The ways to place a monthly value. With "same day", each series keeps its own day of the month.
MONTH_RULES = "last day", "same day", "last weekday", "first weekday"


@stored("frequency", "unit step open_slots month_rule zone")
@dataclass(frozen=True)
class Frequency:
    """How far apart a series' values are. Each series may have its own offset within a step."""

    unit: str  # "number", "millisecond" or "month"
    step: int  # in that unit
    # The steps of a week that have values, such as business days or opening hours, if not all do.
    open_slots: tuple[int, ...] = ()
    month_rule: str = ""
    zone: Zone | None = None

    def ticks(self, times: Floats) -> Integers:
        """Return the ticks of local times, which for dates are in seconds since 1970."""
        if self.unit == "month":
            return times.astype("M8[s]").astype("M8[M]").astype(np.int64)
        return np.rint(times if self.unit == "number" else 1000 * times).astype(np.int64)

    def slots(self, times: Floats) -> tuple[Integers, Integers]:
        """Return each local time's slot, and its offset in ticks, or -1 if the slot is not open."""
        slots, offsets = np.divmod(self.ticks(times), self.step)
        if not self.open_slots:
            return slots, offsets
        ranks = np.full(WEEK // self.step, -1)
        ranks[list(self.open_slots)] = np.arange(len(self.open_slots))
        weeks, places = np.divmod(slots, len(ranks))
        is_open = ranks[places] >= 0
        return weeks * len(self.open_slots) + ranks[places], np.where(is_open, offsets, -1)

    def later(self, last: Floats, steps: Any, days_of_month: Integers) -> Floats:
        """Return the local times so many `steps` after each series' `last`, as (series, steps)."""
        slots, offsets = (values[:, None] for values in self.slots(last))
        slots = slots + steps
        if self.open_slots:
            weeks, ranks = np.divmod(slots, len(self.open_slots))
            slots = weeks * (WEEK // self.step) + np.array(self.open_slots)[ranks]
        ticks = slots * self.step + offsets
        if self.unit != "month":
            return np.asarray(ticks / (1 if self.unit == "number" else 1000))
        days = day_in_month(self.month_rule, ticks, days_of_month[:, None])
        return np.asarray(days * 86400.0 + last[:, None] % 86400)

    @property
    def follows_clock_changes(self) -> bool:
        """Whether daylight saving adds a value to one day, and takes one from another."""
        is_short = self.unit == "millisecond" and HOUR % self.step == 0 and not self.open_slots
        return bool(is_short and self.zone and len(self.zone.changes))

    @property
    def calendar_seasons(self) -> tuple[int, ...]:
        """The numbers of slots in a day, a week and a year, where those are whole cycles."""
        if self.unit != "millisecond":
            is_divided = self.unit == "month" and 12 % self.step == 0
            return (12 // self.step,) if is_divided and self.step < 12 else ()
        week = len(self.open_slots) or WEEK / self.step
        n_days = len({slot * self.step // DAY for slot in self.open_slots}) or 7
        lengths = week / n_days, week, round(week * YEAR / WEEK)
        return tuple(dict.fromkeys(int(n) for n in lengths if n % 1 == 0 and n > 1))

    def __str__(self) -> str:
        if self.unit == "number":
            return f"steps of {self.step}"
        lengths = {"year": 12, "quarter": 3, "month": 1} if self.unit == "month" else _LENGTHS
        name = next((name for name in lengths if self.step % lengths[name] == 0), self.unit)
        count = self.step // lengths.get(name, 1)
        words = f"every {name if count == 1 else counted(count, name)}"
        if self.open_slots:
            return f"{words}, {len(self.open_slots)} times a week"
        return words + f", on its {self.month_rule}" * (self.month_rule not in ("", "same day"))


def day_in_month(rule: str, months: Integers, days_of_month: Any) -> Integers:
    """Return the day that one of `MONTH_RULES` gives in each month. Both count from 1970."""
    first = months.astype("M8[M]").astype("M8[D]")
    last = (months + 1).astype("M8[M]").astype("M8[D]") - 1
    if rule == "same day":
        days = np.minimum(first + days_of_month, last)
    elif rule == "first weekday":
        days = np.busday_offset(first, 0, "forward")
    else:
        days = np.busday_offset(last, 0, "backward") if rule == "last weekday" else last
    return np.asarray(days.astype(np.int64))


def latest_days_of_month(times: Floats, series: NDArray[np.integer]) -> Integers:
    """Return the latest day of a month that each series has, counting from 0."""
    days, latest = times.astype("M8[s]").astype("M8[D]"), np.zeros(series.max() + 1, np.int64)
    np.maximum.at(latest, series, (days - days.astype("M8[M]")).astype(np.int64))
    return latest
