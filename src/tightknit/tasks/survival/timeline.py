"""The intervals into which time is cut, and the shape of a survival curve within each."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import coarsened, maximum_rounded_down, with_stand_ins
from tightknit.tasks.survival.kaplan_meier import RiskSets

_N_KNOTS, _MOST_INTERVALS = 64, 20
_INTERVALS_A_ROOT = 0.9  # times the cube root of the number of events
_LEAST_SHARE = 1e-6  # of its interval that an event's cell holds, so that the cell is positive


@stored("survival_timeline", "times hazards edges follow_up")
@dataclass(frozen=True)
class Timeline:
    """The training rows' Kaplan-Meier curve, cut into the intervals that a network predicts for.

    Within an interval, every row's cumulative hazard is a multiple of this curve's. So a few
    outputs give curves with all its detail, such as the steps of durations in whole months.
    """

    times: Floats  # the knots, from 0 to `end`. One is repeated where the curve jumps.
    hazards: Floats  # the cumulative hazard at each knot, which is linear between them
    edges: NDArray[np.int64]  # the index of the knot that ends each interval
    # The longest duration lies from here to `end`. If one row alone has it, it may not be stored.
    follow_up: float

    @classmethod
    def fit(cls, outcomes: Floats, weights: Floats | None) -> "Timeline":
        """Return the timeline of these durations and events, with none of a row's own times."""
        durations, events = outcomes.T
        end = coarsened(durations).high
        safe = np.clip(with_stand_ins(outcomes[:, :1])[events == 1, 0], 0, end)
        n_intervals = int(np.clip(_INTERVALS_A_ROOT * events.sum() ** (1 / 3), 1, _MOST_INTERVALS))
        cuts = _quantiles(safe, n_intervals)[:-1]
        knots = np.unique(np.r_[0, cuts, _quantiles(safe, _N_KNOTS), end])
        sets = RiskSets.of(outcomes, None if weights is None else weights / weights.mean())
        steps = sets.cumulative_hazards(0.5)
        before, after = (sets.at(steps, knots, 0.0, is_before) for is_before in (True, False))
        is_kept = np.column_stack([before < after, np.ones(len(knots), bool)])
        times, hazards = knots.repeat(2)[is_kept.ravel()], np.column_stack([before, after])[is_kept]
        edges = np.searchsorted(times, cuts, "right") - 1
        edges = edges[(hazards[edges] > 0) & (hazards[edges] < hazards[-1])]
        edges = edges[np.unique(hazards[edges], return_index=True)[1]]
        edges = np.r_[edges, len(times) - 1].astype(np.int64)
        return cls(times, hazards, edges, max(maximum_rounded_down(durations), 0.0))

    @property
    def end(self) -> float:
        """The longest duration, rounded up. Nothing is known after it."""
        return float(self.times[-1])

    @cached_property
    def widths(self) -> Floats:
        """The cumulative hazard that each interval adds."""
        return np.maximum(np.diff(self.hazards[self.edges], prepend=0), 1e-12)

    @cached_property
    def log_odds(self) -> Floats:
        """The log-odds of an event in each interval, which give the Kaplan-Meier curve."""
        return np.asarray(self.widths + np.log(-np.expm1(-self.widths)))

    @cached_property
    def risk_weights(self) -> Floats:
        """Each interval's weight in the risk score: the share of pairs whose first event is in it.

        The concordance counts pairs in the same way. Both rows of a pair last with the square of
        the Kaplan-Meier curve, so the weights are the falls of that square.
        """
        falls = np.exp(2 * (self.widths - self.widths.cumsum())) * -np.expm1(-2 * self.widths)
        return np.asarray(falls / falls.sum())

    @cached_property
    def knot_shares(self) -> Floats:
        """How much of each interval has passed at each knot, with shape (intervals, knots)."""
        return np.ascontiguousarray(self._passed(self.hazards).T)

    def shares(self, times: Floats) -> Floats:
        """Return how much of each interval has passed by each time: (times, intervals)."""
        return self._passed(self.between_knots(self.hazards, times))

    def between_knots(self, values: Floats, times: Floats) -> Floats:
        """Interpolate `values`, whose last axis is the knots, at the times."""
        lower = np.searchsorted(self.times, times, "right") - 1
        upper = np.minimum(lower + 1, len(self.times) - 1)
        spans = self.times[upper] - self.times[lower]
        parts = (np.minimum(times, self.end) - self.times[lower]) / np.where(spans, spans, 1)
        low, high = values[..., lower], values[..., upper]
        return np.where(parts > 0, np.minimum(low + parts * (high - low), high), low)

    def encoded(self, outcomes: Floats) -> Floats:
        """Return the targets of the hazard loss, with shape (rows, intervals).

        A cell's size is the share of the interval that the row lasted. It is positive if that ended
        in the event, and NaN if the row was not at risk. An event after the end counts as censored.
        """
        durations, events = outcomes.T
        shares = self.shares(durations)
        cells = np.where(shares > 0, -shares, np.nan)
        rows = np.flatnonzero((events == 1) & (durations <= self.end))
        intervals = np.searchsorted(self.times[self.edges], durations[rows])
        cells[rows, intervals] = np.maximum(shares[rows, intervals], _LEAST_SHARE)
        return cells

    def decoded(self, cells: NDArray[Any]) -> Floats:
        """Return the earliest durations that give these cells, and the events."""
        reached = np.nansum(np.abs(cells) * self.widths, axis=1) * (1 - 1e-6)
        durations = self.first_times(self.hazards[None], np.minimum(reached, self.hazards[-1]))
        return np.column_stack([durations, (cells > 0).any(axis=1)])

    def first_times(self, curves: Floats, levels: Any) -> Floats:
        """Return when cumulative hazards, of shape (rows, knots), reach the levels, or else NaN."""
        is_reached = curves >= np.reshape(levels, (-1, 1))
        upper, rows = is_reached.argmax(axis=1), np.arange(len(is_reached)) % max(len(curves), 1)
        lower = np.maximum(upper - 1, 0)
        low, rise = curves[rows, lower], curves[rows, upper] - curves[rows, lower]
        spans = self.times[upper] - self.times[lower]
        times = self.times[lower] + spans * ((levels - low) / np.where(rise, rise, 1))
        return np.where(is_reached.any(axis=1), times, np.nan)

    def is_sound(self) -> bool:
        times, hazards, edges = self.times, self.hazards, self.edges
        if not (times.ndim == edges.ndim == 1 and times.shape == hazards.shape and len(edges)):
            return False
        rising = (np.diff(values, prepend=0) for values in (times, hazards, edges))
        is_ordered = all((np.isfinite(steps) & (steps >= 0)).all() for steps in rising)
        ends_last = edges.dtype.kind == "i" and edges[-1] == len(times) - 1
        return is_ordered and ends_last and 0 <= self.follow_up <= self.end

    def _passed(self, hazards: Floats) -> Floats:
        starts = np.r_[0, self.hazards[self.edges[:-1]]]
        return np.asarray(np.clip((hazards[:, None] - starts) / self.widths, 0, 1))


def _quantiles(values: Floats, n_shares: int) -> Floats:
    """Return the values that end each of `n_shares` equal shares of them, the largest included."""
    levels = np.arange(1, n_shares + 1) / n_shares
    return np.quantile(values, levels, method="inverted_cdf") if len(values) else values


def survival_name(time: float) -> str:
    """Return the name of the column that holds the chance of lasting past this time."""
    return f"survival_{float(time)!r}".removesuffix(".0")
