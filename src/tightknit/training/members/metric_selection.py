"""What `metric` changes: which epoch a member keeps, and the threshold."""

from dataclasses import dataclass

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.core.problem import Problem, Vector
from tightknit.metrics.accumulator import MetricAccumulator
from tightknit.metrics.intervals import as_errors
from tightknit.model.decoder import Decoder

# Those that depend on a threshold, each with the one that judges a member before there is any.
THRESHOLDED = {"f1": "average_precision", "balanced_accuracy": "auc", "accuracy": "auc"}

_MOST_SCORES = 100_000
_BANDWIDTH = 2.0  # of log-odds around the threshold, whose rows calibrate it
_PRIOR = np.array([2.0, 0.1])  # on a slope of 1 and a shift of 0, against the rows' log losses


@dataclass(frozen=True)
class Judge:
    """From weights to their error on the held-out rows, as the jackknife's replicates."""

    name: str
    decoder: Decoder
    validation: Problem

    @classmethod
    def of(cls, metric: str | None, decoder: Decoder, validation: Problem) -> "Judge | None":
        """None if the loss says the same."""
        loss = decoder.loss
        is_same = {"log_loss": loss.is_log_loss, "mae": loss.name == "absolute"}
        is_same |= dict.fromkeys(("rmse", "r2"), loss.is_least_squares)
        if metric is None or metric == loss.metric or is_same.get(metric):
            return None
        name = THRESHOLDED.get(metric, metric) if decoder.has_threshold else metric
        return cls(name, decoder, validation)

    def __call__(self, theta: Vector) -> Floats:
        backend, data, decoder = self.validation.backend, self.validation.data, self.decoder
        stride = 1 + len(data) * backend.architecture.widths[-1] // _MOST_SCORES
        rows = data.take(np.arange(0, len(data), stride))
        scores = backend.predictor(theta, "scores")(rows.features).astype(np.float64)
        truth = decoder.task.truth(rows.targets, decoder.loss)
        tally = MetricAccumulator(decoder).add(decoder.predictions(scores), truth, rows.row_weights)
        return np.asarray(as_errors(self.name, tally.replicates()[self.name]))


def best_threshold(metric: str, log_odds: Floats, is_second: Floats, weights: Floats) -> float:
    """Where the second class becomes likely enough to be worth predicting.

    The best cut of the held-out rows themselves would follow their luck. But each metric has a
    true probability to cut at: for F1, half the best F1 (Lipton, Elkan and Naryanaswamy, 2014).
    """
    weights = weights * weights.sum() / np.square(weights).sum()  # in rows' worth of evidence
    if not 0 < (share := float(np.average(is_second, weights=weights))) < 1:
        return 0.5
    order = np.argsort(-log_odds)
    hits, called = (np.cumsum(values[order]) for values in (weights * is_second, weights))
    worth = {"f1": np.max(hits / (called + hits[-1])), "balanced_accuracy": share, "accuracy": 0.5}
    wanted = scipy.special.logit(worth[metric])
    cut, nearness = 0.0, np.ones(len(weights))
    for _ in range(2):
        slope, shift = _recalibration(log_odds, is_second, weights * nearness)
        cut = np.clip((wanted - shift) / slope, log_odds.min() - 1, log_odds.max() + 1)
        nearness = np.exp(-np.square((log_odds - cut) * slope / _BANDWIDTH) / 2)
    return float(scipy.special.expit(np.clip(cut, -30, 30)))


def _recalibration(log_odds: Floats, is_second: Floats, weights: Floats) -> Floats:
    """The slope and the shift of a logistic regression on the log-odds."""
    start = np.array([1.0, 0.0])

    def objective(p: Floats) -> tuple[float, Floats]:
        sums, pull = p[0] * log_odds + p[1], _PRIOR * (p - start)
        value = np.sum(weights * (np.logaddexp(0, sums) - is_second * sums))
        misses = weights * (scipy.special.expit(sums) - is_second)
        gradient = np.array([np.sum(misses * log_odds), misses.sum()])
        return value + pull @ (p - start) / 2, gradient + pull

    bounds = (0.01, None), (None, None)
    return np.asarray(scipy.optimize.minimize(objective, start, jac=True, bounds=bounds).x)
