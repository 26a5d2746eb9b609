"""Calendar features for dates: a trend, and the local time of day, weekday and season.

None of them is fine enough to identify a single day, which a network would memorise.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.encoding.block import Block, BlockInputs, EncoderConfig, Sources
from tightknit.encoding.numbers import Numbers, sampled_rows, time_columns
from tightknit.runtime.stored_names import stored
from tightknit.tables.clocks import DAY, Zone
from tightknit.tables.disclosure import coarsened
from tightknit.tables.table import Schema, Table

YEAR = 365.2425 * DAY
WAVE_HEIGHT = 0.7

_LEAST_TURNS = 0.75  # the fraction of a cycle that the dates must span for it to get inputs
_YEARS_A_KNOT = 2


@stored("timeline", "first last trend zone periods weekdays has_hours")
@dataclass(frozen=True)
class Timeline:
    """The encoding of one date or time column.

    Its inputs are a trend, a sine and a cosine for each period, and one-hot weekdays.
    """

    first: float  # The trend is constant before `first` and after `last`.
    last: float
    trend: Numbers
    zone: Zone | None = None
    periods: tuple[float, ...] = ()  # in seconds
    weekdays: tuple[int, ...] = ()  # 0 is Thursday, the weekday of 1970-01-01
    has_hours: bool = False  # whether the time of day has a curve, which follows any trend curve

    @classmethod
    def fit(cls, table: Table, i: int, config: EncoderConfig) -> "Timeline":
        seconds, rows = table.number_column(i), sampled_rows(table)
        if np.isnan(seconds[rows]).all():  # A nearly empty column's sample may miss every date.
            rows = np.flatnonzero(~np.isnan(seconds))
        n_knots = 0 if i == config.time else _n_trend_knots(seconds[rows], config)
        trend = Numbers.fit_columns([seconds[rows]], replace(config, n_knots=n_knots), False)
        if not len(known := seconds[~np.isnan(seconds)]):
            return cls(0.0, 0.0, trend)
        usual = _without_strays(known)
        # Outside the time column, a placeholder date may be informative.
        ends = usual if i == config.time else known
        line = cls(*coarsened(ends)[1:], trend)
        if table.schema.kinds[i] != "date" or not np.ptp(ends):
            return line
        line = replace(line, zone=Zone.fit(seconds, table.clocks.get(i)))
        local = table.local_times(i, line.zone)[rows]
        local, span = local[~np.isnan(local)], np.ptp(usual) / _LEAST_TURNS
        days = np.unique(local // DAY)
        is_daily = span > DAY and np.ptp(local % DAY) > 0
        is_weekly = span > 7 * DAY and len(days) > 1 and np.median(np.diff(days)) < 7
        is_yearly = span > YEAR and len(np.unique((days * DAY / YEAR + 0.04) % 1 * 12 // 1)) > 1
        weekdays = tuple(np.unique(days % 7).astype(int).tolist()) if is_weekly else ()
        periods = (DAY,) * bool(is_daily) + (YEAR,) * bool(is_yearly)
        has_hours = bool(is_daily and config.n_knots)
        return replace(line, periods=periods, weekdays=weekdays, has_hours=has_hours)

    def reaching(self, seconds: Floats) -> "Timeline":
        """Return a copy whose trend's range is widened to include these dates."""
        _, low, high = coarsened(seconds)
        first = low if (seconds < self.first).any() else self.first
        return replace(self, first=first, last=high if (seconds > self.last).any() else self.last)

    @property
    def n_direct(self) -> int:
        return 1 + 2 * len(self.periods) + len(self.weekdays)

    @property
    def seasons(self) -> list[int]:
        """The indices of the time-of-year sine and cosine among this column's inputs, if any."""
        n_periods = len(self.periods)
        return [n_periods, 2 * n_periods] if YEAR in self.periods else []

    @property
    def n_curves(self) -> int:
        return len(self.trend.knots) + self.has_hours

    def write(self, table: Table, i: int, out: BlockInputs) -> None:
        """Write the trend and calendar features of the table's column `i` into `out`.

        A missing date gets the median trend, and zeros for the cyclical features.
        """
        held = np.clip(table.number_column(i), self.first, self.last)[:, None]
        self.trend.write(held, out._replace(direct=out.direct[:, :1]), slice(None))
        local = table.local_times(i, self.zone)[:, None]
        turns = local / np.array(self.periods) % 1
        waves = WAVE_HEIGHT * np.sin(2 * np.pi * np.hstack([turns, turns + 0.25]))
        out.direct[:, 1:] = np.hstack([np.nan_to_num(waves), local // DAY % 7 == self.weekdays])
        if self.has_hours:
            out.curves[:, -1] = np.nan_to_num(turns[:, 0]) * (out.n_knots - 1)

    def write_slopes(self, table: Table, i: int, out: BlockInputs, side: int) -> None:
        seconds, periods = table.number_column(i)[:, None], np.array(self.periods)
        ends = np.searchsorted([self.first, self.last], seconds, "left" if side < 0 else "right")
        moving = np.where(ends == 1, seconds, np.nan)
        self.trend.write_slopes(moving, out._replace(direct=out.direct[:, :1]), side)
        turns = table.local_times(i, self.zone)[:, None] / periods % 1
        waves = WAVE_HEIGHT * np.cos(2 * np.pi * np.hstack([turns, turns + 0.25]))
        rates = np.nan_to_num(waves) * 2 * np.pi / np.tile(periods, 2)
        out.direct[:, 1 : 1 + rates.shape[1]] = rates
        if self.has_hours:
            out.curves[:, -1] = ~np.isnan(seconds[:, 0]) * (out.n_knots - 1) / DAY

    def is_sound(self) -> bool:
        has_day = self.periods[:1] == (DAY,) or not self.has_hours
        has_periods = has_day and set(self.periods) <= {DAY, YEAR}
        return self.trend.fits_width(1) and has_periods and (not self.zone or self.zone.is_sound())


@stored("calendar", "timelines")
@dataclass(frozen=True)
class Calendar(Block):
    """A block of calendar features for date columns. A numeric time column gets only a trend."""

    timelines: dict[int, Timeline]  # by the column's position

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        columns = time_columns(table.schema, config)
        timelines = {i: Timeline.fit(table, i, config) for i in columns}
        return cls(timelines) if timelines else None

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        lines = {i: line.reaching(table.number_column(i)) for i, line in self.timelines.items()}
        return replace(self, timelines=lines)

    def sources(self, schema: Schema) -> Sources:
        lines = self.timelines.items()
        direct = [i for i, line in lines for _ in range(line.n_direct)]
        return Sources(direct, [i for i, line in lines for _ in range(line.n_curves)])

    def transform(self, table: Table, out: BlockInputs) -> None:
        for i, line, views in self._parts(out):
            line.write(table, i, views)

    def slopes(self, table: Table, out: BlockInputs, side: int) -> None:
        for i, line, views in self._parts(out):
            line.write_slopes(table, i, views, side)

    def _parts(self, out: BlockInputs) -> Iterator[tuple[int, Timeline, BlockInputs]]:
        direct = curves = slice(0)
        for i, line in self.timelines.items():
            direct = slice(direct.stop, direct.stop + line.n_direct)
            curves = slice(curves.stop, curves.stop + line.n_curves)
            yield i, line, out._replace(direct=out.direct[:, direct], curves=out.curves[:, curves])

    def is_sound(self, schema: Schema) -> bool:
        are_sound = all(line.is_sound() for line in self.timelines.values())
        return are_sound and set(self.timelines) <= set(schema.numeric)


def _without_strays(seconds: Floats) -> Floats:
    """Return the dates without extreme outliers.

    A placeholder such as 1970-01-01 for an unknown date would look like decades of history.
    """
    low, high = np.quantile(seconds, [0.1, 0.9])
    reach = 3 * (high - low) or np.inf
    return seconds[(seconds >= low - reach) & (seconds <= high + reach)]


def _n_trend_knots(seconds: Floats, config: EncoderConfig) -> int:
    """Return the number of knots in a date's piecewise-linear trend: about one every two years.

    A finer trend would fit week-to-week noise. There are at most `config.n_knots`. Dates that span
    no more than 18 hours get that many, since there is then no noise between days to fit.
    """
    if not len(known := seconds[~np.isnan(seconds)]) or np.ptp(known) <= _LEAST_TURNS * DAY:
        return config.n_knots
    middle_half = np.ptp(np.quantile(known, [0.25, 0.75]))
    return min(config.n_knots, int(2 * middle_half / YEAR / _YEARS_A_KNOT))
