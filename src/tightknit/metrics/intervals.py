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


class Metric(NamedTuple):
    """A metric's display name, whether it is a proportion, and whether higher is better."""

    words: str
    is_share: bool = False  # it lies between 0 and 1
    is_gain: bool = False  # higher is better

    def as_error(self, values: Any) -> Any:
        """Return the metric's values as errors: 1 - value if higher is better, else unchanged."""
        return 1 - values if self.is_gain else values

    def interval(self, replicates: Floats, n_trials: float) -> tuple[float, float]:
        """Return a confidence interval that stays within the metric's range.

        A proportion of exactly 0 or 1 has a jackknife error of zero, so its interval is that of
        `n_trials` Bernoulli trials.
        """
        value, error = float(replicates[0]), standard_error(replicates)
        reach = t_quantile(replicates)
        if self.is_share:  # Wilson's interval, for as many trials as give that standard error
            trials = value * (1 - value) / error**2 if not error < 1e-12 else n_trials
            pull = reach**2 / max(trials, 1e-9)
            half = math.sqrt(max(pull * value * (1 - value) + pull**2 / 4, 0.0))
            low, high = ((value + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
            return min(max(low, 0.0), value), max(min(high, 1.0), value)
        size = self.as_error(value)
        factor = math.exp(min(reach * error / size, 50)) if size > 0 else 1.0
        low, high = sorted(self.as_error(end) for end in (size / factor, size * factor))
        return low, high


def standard_error(replicates: Floats) -> float:
    """Return the jackknife's standard error, or NaN if it cannot be estimated."""
    if (n_groups := len(replicates) - 1) < 2 or not np.isfinite(replicates).all():
        return math.nan
    unit = np.abs(replicates).max() or 1.0  # so that no square overflows
    return float(np.std(replicates[1:] / unit) * unit * math.sqrt(n_groups - 1))


def t_quantile(replicates: Floats) -> float:
    """Return the critical value of Student's t for a 95% interval from these replicates."""
    return float(scipy.special.stdtrit(len(replicates) - 2, (1 + CONFIDENCE) / 2))
