"""The metrics of survival analysis: the concordance and the integrated Brier score."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.accumulator import Chunk, MetricAccumulator
from tightknit.metrics.intervals import Metric, Replicates
from tightknit.tasks.survival.concordance import concordance_terms
from tightknit.tasks.survival.kaplan_meier import RiskSets
from tightknit.tasks.survival.timeline import Timeline

METRICS = {
    "concordance": Metric("concordance", is_share=True, is_gain=True),
    "integrated_brier": Metric("integrated Brier score"),
}
MOST_ROWS = 100_000  # Of more, a random sample is scored.

_N_TIMES, _LEVELS = 20, (0.1, 0.8)


def brier_times(outcomes: Floats, end: float) -> Floats:
    """Return the times at which curves are scored, from the 10th to the 80th centile of the events.

    They stop at the model's last follow-up, `end`, and at the last that some row outlasts.
    """
    durations, events = outcomes.T
    outlasted = durations[durations < durations.max()]
    if not (events.any() and len(outlasted)):
        return np.empty(0)
    ends = np.minimum(np.quantile(durations[events == 1], _LEVELS), min(end, outlasted.max()))
    return np.unique(np.linspace(ends[0], ends[1], _N_TIMES))


def censoring_weights(outcomes: Floats, weights: Floats, times: Floats) -> Floats:
    """Return how many rows each stands for at each time, with shape (rows, times).

    A row that was censored by then has 0. The others have the inverse of their chance of having
    been observed for so long (Graf and others, 1999).
    """
    durations, events = outcomes[:, :1], outcomes[:, 1:]
    sets = RiskSets.of(outcomes, weights)
    chances = np.maximum(sets.uncensored(durations), sets.uncensored(times))
    is_known = ((durations > times) | (events == 1)) & (chances > 0)
    return np.asarray(is_known / np.where(is_known, chances, 1))


def brier_terms(outcomes: Floats, weights: Floats, times: Floats, survival: Floats) -> Floats:
    """Return each row's Brier score, averaged over evenly spaced times by the trapezoid rule."""
    errors = np.square((outcomes[:, :1] > times) - survival)
    shares = np.r_[0.5, np.ones(len(times) - 2), 0.5] if len(times) > 1 else np.ones(1)
    return np.asarray(
        (errors * censoring_weights(outcomes, weights, times)) @ shares / shares.sum()
    )


class SurvivalAccumulator(MetricAccumulator):
    """Accumulates the metrics of risk scores, and of cumulative hazards at a timeline's knots.

    Both metrics relate each row to the others, so the rows are kept until the end.
    """

    def __init__(self, timeline: Timeline) -> None:
        super().__init__(METRICS, 1)
        self._timeline, self._kept = timeline, list[list[Any]]()
        self._n_events = 0.0

    def terms(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        curves, risks, _ = chunk.predicted
        risks = np.full(len(curves), np.nan) if risks is None else risks
        self._kept.append([chunk.hashes, curves, risks, chunk.truth, chunk.weights, chunk.groups])
        if sum(len(kept[0]) for kept in self._kept) > 2 * MOST_ROWS:
            self._sample()
        return {}

    def n_trials(self, name: str) -> float:
        return self._n_events

    def replicates(self) -> Replicates:
        _, curves, risks, outcomes, weights, groups = self._sample()
        self._n_events = float(outcomes[:, 1].sum())
        terms = {"weight": np.ones(len(weights)), "integrated_brier": np.full(len(weights), np.nan)}
        if not np.isnan(risks).all():
            terms["concordance"] = concordance_terms(outcomes, risks, weights)
        if len(times := brier_times(outcomes, self._timeline.end)):
            survival = np.exp(-self._timeline.between_knots(curves, times))
            terms["integrated_brier"] = brier_terms(outcomes, weights, times, survival)
        self.sums.clear()
        for name, values in terms.items():
            self.add_sums(name, groups, weights * values, 1)
        return super().replicates()

    def _sample(self) -> list[Any]:
        """Join the chunks, and keep the `MOST_ROWS` rows whose hashes are least."""
        parts = [np.concatenate(pieces) for pieces in zip(*self._kept, strict=True)]
        if len(parts[0]) > MOST_ROWS:
            rows = np.sort(np.argpartition(parts[0], MOST_ROWS)[:MOST_ROWS])
            parts = [part[rows] for part in parts]
        self._kept = [parts]
        return parts
