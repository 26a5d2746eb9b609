"""Exponential smoothing of every series, which gives the forecast that the networks correct.

A cell's state is computed from that cell and earlier ones of its own series alone. So one pass
serves every origin, and no later value can reach a forecast, even through rounding.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.threads import in_parallel
from tightknit.tasks.forecasting.panel import Cells, Panel

Singles = NDArray[np.float32]

_CELLS_AT_A_TIME = 30_000
_RATES = (
    1.0,
    0.5,
    0.2,
    0.07,
    0.02,
)  # the smoothing constants of the level, among which errors choose
_SLOW = 0.98  # the decay of the errors' mean sizes
_SEASON_DECAY = 0.88  # from one cycle to the next
_PRIOR_TRUST, _PRIOR_VALUES = 0.8, 4  # how far a season is believed, before it has been seen again
_TINY = 1e-300
_KNEE, _MOST_INPUT = 4.0, 1e4


class States(NamedTuple):
    """What is known of a series at each cell, in that series' unit."""

    values: Floats  # with the gaps filled from earlier values
    level: Floats
    lag: Singles  # how many steps the level lies behind, if the series has a trend
    slope: Singles  # of a regression on the whole history
    scale: Singles  # the size of a usual change; 0 while the series has been constant
    seasonal: Singles  # the part of each value that the seasons foretold
    profiles: Singles  # (cells, seasons): the relative effect of the cell's phase
    tilts: Singles  # (cells, seasons): how much of that a slope of 1 would explain
    gains: Singles  # (cells, seasons): from such a relative effect to an amount
    summaries: NDArray[np.float16]  # (cells, inputs): further inputs for the networks, with no unit


@dataclass(frozen=True)
class Smoothed:
    """A panel with its states. Each series' unit is a power of 2, so it changes no digit."""

    panel: Panel
    seasons: tuple[int, ...]
    units: Floats
    states: States

    @classmethod
    def of(cls, panel: Panel, seasons: tuple[int, ...]) -> "Smoothed":
        largest = np.fmax.reduceat(np.abs(panel.values), panel.starts[:-1])
        units, n_cells = np.ldexp(0.5, np.frexp(largest)[1]), len(panel.values)
        shapes = _smooth(np.zeros(1), np.zeros(1, np.intp), seasons)
        states: Any = States._make(
            np.empty((n_cells, *each.shape[1:]), each.dtype) for each in shapes
        )

        def fill(span: tuple[int, int]) -> None:
            cells = np.arange(*span)
            values = panel.values[cells] / units[panel.owners[cells]]
            for whole, part in zip(
                states, _smooth(values, panel.ages(cells), seasons), strict=True
            ):
                whole[slice(*span)] = part

        wanted = np.r_[0:n_cells:_CELLS_AT_A_TIME, n_cells]
        edges = np.unique(panel.starts[np.searchsorted(panel.starts, wanted)])
        in_parallel(fill, pairwise(edges.tolist()), _CELLS_AT_A_TIME)
        return cls(panel, seasons, units, states)

    def same_phase(self, origins: Cells, steps: Any, season: int, cycles_back: int = 0) -> Cells:
        """Return the latest cell up to each origin with the phase of each step, or else the origin.

        `origins` is a column, and the result is (origins, steps).
        """
        back = -steps % season + cycles_back * season
        ages = self.panel.ages(origins)
        back = np.where(back > ages, back % season, back)
        return np.asarray(origins - np.where(back > ages, 0, back))

    def seasonal(self, origins: Cells, steps: Any) -> Floats:
        """Return the seasons' effect on each step after each origin, as (origins, steps)."""
        total = np.zeros(np.broadcast_shapes(origins.shape, np.shape(steps)))
        for k, season in enumerate(self.seasons):
            sources = self.same_phase(origins, steps, season)
            of_trend = self.states.slope[origins] * self.states.tilts[sources, k]
            total += (self.states.profiles[sources, k] - of_trend) * self.states.gains[origins, k]
        return total

    def drift(self, origins: Cells, steps: Any) -> Floats:
        """Return what the whole trend adds to the level at each step after each origin."""
        return np.asarray(self.states.slope[origins] * (self.states.lag[origins] + steps))


class _Runs:
    """Causal sums and shifts within the series of a flat array, whose cells have the given ages."""

    def __init__(self, ages: Cells) -> None:
        self.ages, self._longest = ages, int(ages.max())

    def before(self, values: Any, steps: int) -> Any:
        """Return each cell's value from so many steps earlier, or 0 if the series had not begun."""
        shifted = np.zeros_like(values)
        shifted[steps:] = values[: max(0, len(values) - steps)]
        return np.where(self.ages >= steps, shifted, 0)

    def sums(self, values: Any, decay: float = 1.0, stride: int = 1) -> Floats:
        """Return the decayed sums of the values up to each cell, of every `stride`th one."""
        sums = np.array(values, np.float64)
        while stride <= self._longest and decay > 1e-6:  # Each pass doubles the cells in a sum.
            sums[stride:] += np.where(self.ages[stride:] >= stride, decay * sums[:-stride], 0)
            stride, decay = 2 * stride, decay * decay
        return sums

    def by_age(self, function: Any) -> Floats:
        """Return `function` of one series' steps 0, 1, 2, ... at each cell's age."""
        return np.asarray(function(_Runs(steps := np.arange(self._longest + 1)), steps)[self.ages])

    def means(self, values: Any, decay: float) -> Floats:
        weights = self.by_age(lambda runs, steps: runs.sums(np.ones(len(steps)), decay))
        return self.sums(values, decay) / weights

    def moving_means(self, values: Floats, width: int) -> Floats:
        """Return the mean of the last `width` values. A series' first cells all get its first."""
        sums = self.sums(values)
        ends = np.arange(len(sums)) + np.maximum(width - 1 - self.ages, 0)
        return np.asarray((sums - self.before(sums, width)).take(ends, mode="clip") / width)

    def carried_forward(self, values: Floats, stride: int) -> Floats:
        """Return the values with each gap filled from whole strides earlier, where possible."""
        while stride <= self._longest and (is_gap := np.isnan(values)).any():
            values = np.where(is_gap & (self.ages >= stride), self.before(values, stride), values)
            stride *= 2
        return values


def _smooth(given: Floats, ages: Cells, seasons: tuple[int, ...]) -> States:
    """Return the states of whole series that lie one after another."""
    runs, is_known, values = _Runs(ages), ~np.isnan(given), given
    for stride in (*seasons[:1], 1):
        values = runs.carried_forward(values, stride)
    first = values[np.arange(len(ages)) - ages]  # Taking it away keeps the digits of the changes.
    adjusted, slope = values - first, _slope(runs, values - first, 1)
    for season in seasons:  # Means over whole cycles give a slope that no season sways.
        slope = np.where(ages >= season - 1, _slope(runs, adjusted, season), slope)
    found = []
    for season in seasons:
        found.append(parts := _season(runs, adjusted, np.abs(values), slope, season))
        adjusted = adjusted - parts.foretold
    profiles, tilts, gains = ([parts[i] for parts in found] for i in range(3))
    # The first cycle is not adjusted, so its errors say little about the later ones.
    counts = np.where(ages > (*seasons, 0)[0], 1, 0.05)
    levels, level, lag = _levels(runs, adjusted, slope, counts)

    def usual_size(changes: Floats, is_counted: NDArray[np.bool_], decay: float = _SLOW) -> Floats:
        sums = runs.sums(np.abs(changes) * is_counted, decay)
        return np.asarray(sums / (runs.sums(is_counted, decay) + _TINY))

    errors, is_counted = adjusted - runs.before(level, 1), is_known & (ages > 0)
    season = seasons[0] if seasons else 1
    changes = values - np.where(ages >= season, runs.before(values, season), runs.before(values, 1))
    noise, change = usual_size(errors, is_counted), usual_size(changes, is_counted)
    scale, size = (noise + change) / 2, runs.means(np.abs(values), 0.9)
    scale = np.where(scale > 1e-13 * size, scale, 0)
    amounts = [each - level for each in levels[1:]] + [runs.means(adjusted, 1.0) - level]
    amounts += [4 * slope, noise, usual_size(errors, is_counted, 0.8)]
    summaries = [amount / np.where(scale, scale, np.inf) for amount in amounts]
    summaries += [
        np.log((scale + _TINY) / (size + scale + _TINY)) / 2 + 1,
        2 / np.sqrt(1 + np.minimum(ages, 40)),
    ]
    summaries += [np.log1p(lag), runs.means(values == 0, 0.9), runs.means(~is_known, 0.8)]
    summaries += [gain / (size + _TINY) for gain in gains]
    seasonal = values - first - adjusted
    *matrices, inputs = (
        np.reshape(each, (-1, len(ages))).T for each in (profiles, tilts, gains, summaries)
    )
    singles: Any = [each.astype(np.float32) for each in (lag, slope, scale, seasonal, *matrices)]
    return States._make([values, level + first, *singles, compressed(inputs).astype(np.float16)])


def compressed(inputs: NDArray[Any]) -> NDArray[Any]:
    """Return inputs that are in units of a usual change, with the large ones pulled in."""
    inputs = np.clip(inputs, -_MOST_INPUT, _MOST_INPUT)
    return np.asarray(inputs / np.sqrt(1 + np.abs(inputs) / _KNEE))


class _Season(NamedTuple):
    profile: Floats
    tilt: Floats
    gain: Floats
    foretold: Floats  # each cell's effect, as it was forecast one step earlier


def _season(runs: _Runs, values: Floats, sizes: Floats, slope: Floats, season: int) -> _Season:
    """Return one season's part of the states.

    A phase's effect is how far its values have lain from the moving mean, relative to the series'
    size. The gain is the size now, shrunk as far as earlier cycles have failed to foretell later
    ones. It is 0 until a cycle is complete, since the first cycle's effects rest on all of it.
    """
    deviations, size = values - runs.moving_means(values, season), runs.moving_means(sizes, season)
    lags = np.minimum(runs.ages, season - 1) - (season - 1) / 2  # from the moving mean's centre
    weights = runs.sums(size, _SEASON_DECAY, season)
    weights = np.where(weights > 0, weights, np.inf)
    profile, tilt = (runs.sums(x, _SEASON_DECAY, season) / weights for x in (deviations, lags))
    size = np.where(runs.ages >= season - 1, size, 0)
    foretold = runs.before(profile, season) - runs.before(slope, 1) * runs.before(tilt, season)
    foretold, actual = foretold * runs.before(size, 1), deviations - slope * lags
    is_later = runs.ages >= season
    noise = runs.sums(np.square(actual - foretold) * is_later, _SLOW)
    prior = _PRIOR_VALUES * noise / (runs.sums(is_later, _SLOW) + _TINY) + _TINY
    agreement = runs.sums(foretold * actual, 0.995) + _PRIOR_TRUST * prior
    trust = np.clip(agreement / (runs.sums(np.square(foretold), 0.995) + prior), 0, 1)
    return _Season(profile, tilt, size * trust, foretold * runs.before(trust, 1))


def _slope(runs: _Runs, values: Floats, season: int) -> Floats:
    """Return the slope of the least-squares line through the moving means up to each cell."""
    ages = np.maximum(runs.ages - season + 1.0, 0)
    means = np.where(runs.ages >= season - 1, runs.moving_means(values, season), 0)
    covariances = runs.sums(ages * means) - ages / 2 * runs.sums(means)
    return np.asarray(covariances / np.maximum(ages * (ages + 1) * (ages + 2) / 12, 0.5))


def _levels(
    runs: _Runs, values: Floats, slope: Floats, counts: Floats
) -> tuple[list[Floats], Floats, Floats]:
    """Return the level under each smoothing constant, and their blend with its lag.

    The blend favours the constants whose forecasts of one step have been best. As in the Theta
    method, those forecasts have half of the trend. `counts` weighs each cell's error.
    """
    levels, lags, totals = [], [], []
    for rate in _RATES:
        levels.append(runs.means(values, 1 - rate))
        lags.append(runs.by_age(lambda own, steps, d=1 - rate: steps - own.means(steps, d)))
        errors = values - runs.before(levels[-1] + slope * (lags[-1] + 1) / 2, 1)
        totals.append(runs.sums(np.abs(errors) * counts, _SLOW) + _TINY)
    weights = (np.min(totals, axis=0) / totals) ** (np.minimum(runs.ages, 100) / 1.5)
    weights /= weights.sum(axis=0)
    return levels, np.sum(weights * levels, axis=0), np.sum(weights * lags, axis=0)
