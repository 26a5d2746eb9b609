"""Metrics, and their confidence intervals by the jackknife.

The rows are divided into groups. A metric's "replicates" are an array of its value on all the rows,
followed by its value with each group left out in turn. Two models scored on the same rows get the
same groups, so their replicates are paired.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from tightknit.core.arrays import Floats

Replicates = dict[str, Floats]  # by the metric's name
Scores = dict[str, float]  # "rows", each metric, and the ends of its interval

CONFIDENCE = 0.95
_PRIOR_TRIALS = 3  # see `_share_interval`


class Metric(NamedTuple):
    """A metric's display name, whether it is a proportion, and whether higher is better."""

    words: str
    is_share: bool = False  # it lies between 0 and 1
    is_gain: bool = False  # higher is better
    is_bounded: bool = True  # a gain is at most 1, and any other metric at least 0

    def as_error(self, values: Any) -> Any:
        """Return the metric's values as errors, of which lower is better."""
        return int(self.is_bounded) - values if self.is_gain else values

    def interval(self, replicates: Floats, n_trials: float) -> tuple[float, float]:
        """Return a confidence interval that stays within the metric's range.

        `n_trials` is the number of rows that a proportion rests on, such as the positive ones.
        """
        value, error = float(replicates[0]), standard_error(replicates)
        if self.is_share:
            return _share_interval(value, error, _t(len(replicates) - 2), n_trials)
        reach = t_quantile(replicates)
        if not self.is_bounded:
            return value - reach * error, value + reach * error
        size = self.as_error(value)
        factor = math.exp(min(reach * error / size, 50)) if size > 0 else 1.0
        low, high = sorted(self.as_error(end) for end in (size / factor, size * factor))
        return low, high


def without_metrics(scores: Scores, names: set[str]) -> Scores:
    """Return the scores without the metrics `names` and their intervals."""
    keys = {name + end for name in names for end in ("", "_low", "_high")}
    return {key: value for key, value in scores.items() if key not in keys}


def _share_interval(
    value: float, error: float, reach: float, n_trials: float
) -> tuple[float, float]:
    """Return Clopper and Pearson's interval, for as many trials as would give the standard error.

    That is Korn and Graubard's (1998) method, and `reach` is its critical value of Student's t. A
    few trials often agree by luck, as when five positive rows all rank high, and the jackknife then
    finds next to no error. So its variance is pooled with a few trials' worth of the Bernoulli
    variance, which is the most that a mean of values between 0 and 1 can have.
    """
    if math.isnan(value + error + reach):
        return math.nan, math.nan
    if not n_trials > 0:
        return 0.0, 1.0
    share = min(max(value, 0.0), 1.0)
    bernoulli = share * (1 - share) / n_trials
    ratio = error**2 / bernoulli if min(error, bernoulli) > 1e-12 else 1.0
    ratio = max(ratio, (n_trials * ratio + _PRIOR_TRIALS) / (n_trials + _PRIOR_TRIALS))
    tail = (1 - CONFIDENCE) / 2
    trials = n_trials / ratio * (scipy.special.ndtri(tail) / reach) ** 2
    hits, misses = trials * share, trials * (1 - share)
    low = scipy.special.betaincinv(hits, misses + 1, tail) if hits > 0 else 0.0
    high = scipy.special.betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1.0
    return min(float(low), value), max(float(high), value)


def standard_error(replicates: Floats) -> float:
    """Return the jackknife's standard error, or NaN if it cannot be estimated."""
    if (n_groups := len(replicates) - 1) < 2 or not np.isfinite(replicates).all():
        return math.nan
    unit = np.abs(replicates).max() or 1.0  # so that no square overflows
    return float(np.std(replicates[1:] / unit) * unit * math.sqrt(n_groups - 1))


def t_quantile(replicates: Floats) -> float:
    """Return the critical value of Student's t for a 95% interval from these replicates.

    If a few groups make up most of the variance, as those with a rare class do, it is less sure.
    So the degrees of freedom are Satterthwaite's, from the replicates' kurtosis.
    """
    degrees = len(replicates) - 2.0
    if (error := standard_error(replicates)) > 0:
        squares = np.square((replicates[1:] - replicates[1:].mean()) / error)
        degrees = 2 * (degrees + 1) / max(np.var(squares / squares.mean()), 2 + 2 / degrees)
    return _t(degrees)


def _t(degrees_of_freedom: float) -> float:
    return float(scipy.special.stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2))
