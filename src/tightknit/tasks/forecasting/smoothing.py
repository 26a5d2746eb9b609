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
from tightknit.runtime.caching import cached_property
from tightknit.runtime.threads import in_parallel
from tightknit.tasks.forecasting.panel import Cells, Panel
from tightknit.tasks.forecasting.running_sums import Runs

Singles = NDArray[np.float32]

_CELLS_AT_A_TIME = 30_000
_RATES = 1.0, 0.5, 0.2, 0.07, 0.02  # the level's smoothing constants, among which errors choose
_SLOW, _SLOWEST = 0.98, 0.995  # the decays of the errors' sizes, and of the evidence for a season
_SEASON_DECAY = 0.88  # from one cycle to the next
_PRIOR_TRUST, _PRIOR_VALUES = 0.8, 2  # how far a season is believed, before it has been seen again
_MOST_GROWTH = 2.0  # of a season's effect with the series' size, since its earlier cycles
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
    # For each season, as (cells, seasons). See `_season`.
    deviations: Singles
    earlier_sizes: Singles
    sizes: Singles
    trusts: NDArray[np.float16]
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
            parts = _smooth(values, panel.ages(cells), seasons)
            for whole, part in zip(states, parts, strict=True):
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
        states = self.states
        for k, season in enumerate(self.seasons):
            sources = self.same_phase(origins, steps, season)
            of_trend = states.slope[origins] * self._lags[k][self.panel.ages(sources)]
            growth = _growth(states.sizes[origins, k], states.earlier_sizes[sources, k])
            total += (states.deviations[sources, k] - of_trend) * growth * states.trusts[origins, k]
        return total

    @cached_property
    def _lags(self) -> list[Floats]:
        runs = Runs(np.arange(np.diff(self.panel.starts).max()))
        return [_by_phase(runs, _lags(runs.ages, season), season) for season in self.seasons]

    def drift(self, origins: Cells, steps: Any) -> Floats:
        """Return what the whole trend adds to the level at each step after each origin."""
        return np.asarray(self.states.slope[origins] * (self.states.lag[origins] + steps))


def _smooth(given: Floats, ages: Cells, seasons: tuple[int, ...]) -> States:
    """Return the states of whole series that lie one after another."""
    runs, is_known, values = Runs(ages), ~np.isnan(given), given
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
    summaries.append(np.log((scale + _TINY) / (size + scale + _TINY)) / 2 + 1)
    summaries += [2 / np.sqrt(1 + np.minimum(ages, 40)), np.log1p(lag)]
    summaries += [runs.means(values == 0, 0.9), runs.means(~is_known, 0.8)]
    *by_season, trusts = (np.reshape([p[i] for p in found], (-1, len(ages))).T for i in range(4))
    singles = lag, slope, scale, values - first - adjusted, *by_season
    halves = trusts, compressed(np.column_stack(summaries))
    return States._make(
        [values, level + first]
        + [each.astype(np.float32) for each in singles]
        + [each.astype(np.float16) for each in halves]
    )


def compressed(inputs: NDArray[Any]) -> NDArray[Any]:
    """Return inputs that are in units of a usual change, with the large ones pulled in."""
    inputs = np.clip(inputs, -_MOST_INPUT, _MOST_INPUT)
    return np.asarray(inputs / np.sqrt(1 + np.abs(inputs) / _KNEE))


class _Season(NamedTuple):
    deviation: Floats  # the decayed mean, over the cell's phase, of the values less the moving mean
    earlier_size: Floats  # the same mean of `size`
    size: Floats  # the moving mean of the values' sizes
    trust: Floats  # from 0 to 1
    foretold: Floats  # the cell's effect, as it was forecast one step earlier


def _season(runs: Runs, values: Floats, sizes: Floats, slope: Floats, season: int) -> _Season:
    """Return one season's part of the states.

    A phase's effect is its deviation, less what the trend explains, grown with the series' size. It
    is trusted as far as earlier cycles have foretold later ones, and not at all until a cycle is
    complete, since the first cycle's deviations rest on all of that cycle.
    """
    latest, size = values - runs.moving_means(values, season), runs.moving_means(sizes, season)
    lag, is_later = _lags(runs.ages, season), runs.ages >= season
    deviation, earlier_size = (_by_phase(runs, each, season) for each in (latest, size))
    usual_lag = runs.by_age(lambda own, ages: _by_phase(own, _lags(ages, season), season))
    foretold = runs.before(deviation, season) - runs.before(slope, 1) * runs.before(
        usual_lag, season
    )
    foretold *= _growth(runs.before(size, 1), runs.before(earlier_size, season))
    agreement = runs.sums(foretold * (latest - slope * lag), _SLOWEST)
    # A change of level enters the deviations before it is ever foretold, so both are counted.
    squares = foretold, (deviation - slope * usual_lag) * is_later
    variance = np.maximum(*(runs.sums(np.square(each), _SLOWEST) for each in squares))
    n_seen, seen = (
        np.maximum(runs.ages - season + 1, 0),
        np.clip(agreement / (variance + _TINY), 0, 1),
    )
    trust = (n_seen * seen + _PRIOR_VALUES * _PRIOR_TRUST) / (n_seen + _PRIOR_VALUES)
    trust *= runs.ages >= season - 1
    return _Season(deviation, earlier_size, size, trust, foretold * runs.before(trust, 1))


def _by_phase(runs: Runs, values: Any, season: int) -> Floats:
    """Return the decayed mean of the values of each cell's phase, up to that cell."""
    weights = runs.by_age(lambda own, ages: own.sums(np.ones(len(ages)), _SEASON_DECAY, season))
    return runs.sums(values, _SEASON_DECAY, season) / weights


def _lags(ages: Cells, season: int) -> Floats:
    """Return how far cells of these ages lie after the centres of their moving means."""
    return np.asarray(np.minimum(ages, season - 1) - (season - 1) / 2)


def _growth(size: NDArray[Any], earlier_size: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(
        np.clip(size, 0, _MOST_GROWTH * earlier_size) / np.maximum(earlier_size, 1e-30)
    )


def _slope(runs: Runs, values: Floats, season: int) -> Floats:
    """Return the slope of the least-squares line through the moving means up to each cell."""
    ages = np.maximum(runs.ages - season + 1.0, 0)
    means = np.where(runs.ages >= season - 1, runs.moving_means(values, season), 0)
    covariances = runs.sums(ages * means) - ages / 2 * runs.sums(means)
    return np.asarray(covariances / np.maximum(ages * (ages + 1) * (ages + 2) / 12, 0.5))


def _levels(
    runs: Runs, values: Floats, slope: Floats, counts: Floats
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
