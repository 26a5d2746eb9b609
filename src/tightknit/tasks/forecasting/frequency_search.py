"""Finding the frequency of a table's series from their times, and their seasons."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import InputError, advice
from tightknit.tables.clocks import Zone
from tightknit.tasks.forecasting.frequency import (
    DAY,
    MONTH_RULES,
    WEEK,
    Frequency,
    Integers,
    day_in_month,
    latest_days_of_month,
)
from tightknit.tasks.forecasting.panel import Panel, usual_length

_MOST_ROWS, _MOST_SERIES, _MOST_LAGS = 500_000, 100, 1000
_LEAST_SHARE = 0.1  # of the intervals between rows that are one step long
_BY_CHANCE = 1e-4
_MOST_SEASONS = 2
# What the year is multiplied by, the most that follows it, and the pattern of such a date.
_DATES_AS_NUMBERS = (10, 4, ""), (100, 12, "%Y%m"), (100, 53, "%G%V"), (10_000, 1231, "%Y%m%d")
_LEAST_RISE = 0.3  # of the autocorrelation, from its trough to a season's peak


def find_frequency(
    name: str, times: Floats, series: NDArray[np.integer], is_date: bool, zone: Zone | None
) -> Frequency:
    """Return the frequency that the local `times` of the column `name` follow within each series.

    `Panel` later names any row that does not follow it.
    """
    rows = np.flatnonzero(series % (1 + len(times) // _MOST_ROWS) == 0)
    rows = rows[np.lexsort((times[rows], series[rows]))]

    def intervals(frequency: Frequency) -> Integers:
        found = np.diff(frequency.ticks(times[rows]))[np.diff(series[rows]) == 0]
        return np.asarray(found[found > 0])

    if not is_date:
        _check_counts_steps(name, times)
    frequency = Frequency("millisecond" if is_date else "number", 1, zone=zone)
    if not len(gaps := intervals(frequency)):
        raise InputError(f"There is too little history: no series has two times in {name!r}.")
    if is_date and np.median(gaps) > 27 * DAY:
        rule, share = _month_rule(times[rows], series[rows])
        if share == 1 or (share > 0.5 and (gaps % gaps.min()).any()):
            gaps = intervals(frequency := Frequency("month", 1, month_rule=rule, zone=zone))
    # A sparse table may seldom have two values in a row, and a stray time gives a tiny divisor.
    lengths, counts = np.unique(gaps, return_counts=True)
    for step in np.gcd.reduce(lengths), lengths[counts.argmax()]:
        if np.mean(gaps == step) >= _LEAST_SHARE:
            frequency = replace(frequency, step=int(step))
            return replace(frequency, open_slots=_open_slots(frequency, times, gaps))
    raise InputError(
        f"The times in {name!r} have no regular frequency. Add the rows up to one for each hour, "
        "day, week or month."
    )


def _check_counts_steps(name: str, times: Floats) -> None:
    """Raise an error unless a column of numbers can be taken as a count of steps."""
    if (times % 1).any() or np.abs(times).max() > 2**53:
        raise InputError(f"The times in {name!r} must be dates or whole numbers.")
    for unit, most, pattern in _DATES_AS_NUMBERS:
        years, rest = np.divmod(times, unit)
        if years.min() >= 1900 and years.max() <= 2100 and 1 <= rest.min() <= rest.max() <= most:
            cure = f", or give {advice('date_format', {name: pattern})}" if pattern else ""
            raise InputError(
                f"The times in {name!r} are numbers that seem to spell dates. Convert them{cure}."
            )


def _month_rule(times: Floats, series: NDArray[np.integer]) -> tuple[str, float]:
    """Return the rule for the day of the month that most rows follow, and their share."""
    months, own = Frequency("month", 1).ticks(times), latest_days_of_month(times, series)[series]
    shares = {
        r: float(np.mean(day_in_month(r, months, own) == times // 86400)) for r in MONTH_RULES
    }
    return max(shares.items(), key=lambda pair: pair[1])


def _open_slots(frequency: Frequency, times: Floats, gaps: Integers) -> tuple[int, ...]:
    """Return the steps of the week that have rows, if the others clearly never do."""
    step = frequency.step
    if frequency.unit != "millisecond" or DAY % step or step < 60_000:
        return ()
    ticks = frequency.ticks(times)
    counts = np.bincount(ticks % WEEK // step, minlength=WEEK // step)
    n_closed, usual = np.count_nonzero(counts == 0), np.quantile(counts[counts > 0], 0.1)
    # A slot is closed if chance would seldom leave it empty, in so many weeks of such a table.
    share_lacking = max(0.1, 1 - np.mean(gaps == step) - 0.2)
    is_clear = share_lacking ** (usual * n_closed) < _BY_CHANCE and usual >= 2
    is_long = np.ptp(ticks) > 1.5 * WEEK
    return tuple(np.flatnonzero(counts).tolist()) if n_closed and is_clear and is_long else ()


def find_seasons(panel: Panel, frequency: Frequency, cutoff: int) -> tuple[int, ...]:
    """Return the seasons' lengths in steps, from the shortest. The history must hold each whole.

    Without dates, a season is sought in the values up to the slot `cutoff`.
    """
    if frequency.unit == "number":
        return _repeating_lag(panel, cutoff)
    length = usual_length(panel.lengths)
    return tuple(n for n in frequency.calendar_seasons if n <= length)[:_MOST_SEASONS]


def _repeating_lag(panel: Panel, cutoff: int) -> tuple[int, ...]:
    """Return the lag at which the longest series' autocorrelation clearly peaks, if it does."""
    lengths = panel.lengths_until(cutoff)
    n_lags = min(_MOST_LAGS, int(lengths.max()) // 2 + 1)
    sums, n_values = np.zeros(n_lags + 1), 0
    for i in np.argsort(-lengths, kind="stable")[:_MOST_SERIES]:
        values = panel.values[panel.starts[i] : panel.starts[i] + lengths[i]]
        if len(known := np.flatnonzero(~np.isnan(values))) < 6 or not np.ptp(values[known]):
            continue
        values = (values - values[known[0]]) / np.ptp(values[known])
        line = np.polyval(np.polyfit(known, values[known], 1), np.arange(len(values)))
        spectrum = np.fft.rfft(np.nan_to_num(values - line), 2 * len(values) + n_lags)
        products = np.fft.irfft(np.abs(spectrum) ** 2, 2 * len(values) + n_lags)[: n_lags + 1]
        if products[0] > 1e-12:
            sums, n_values = sums + len(known) * products / products[0], n_values + len(known)
    if not n_values:
        return ()
    found, by_chance = sums / n_values, 3 / n_values**0.5
    is_peak = np.r_[False, (found[1:-1] > found[:-2]) & (found[1:-1] >= found[2:]), False]
    rises = found - np.minimum.accumulate(found)
    heights = found * (is_peak & (rises > _LEAST_RISE + by_chance) & (found > by_chance))
    return (int(np.argmax(heights >= 0.9 * heights.max())),) if heights.any() else ()
