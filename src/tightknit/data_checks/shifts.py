"""Tests of whether a column's distribution has shifted, which allow for both samples' sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from tightknit.core.arrays import Floats

_FALSE_ALARMS = 0.01  # the most chance of any finding in a table, if nothing has changed
_LEAST_EFFECT = 0.25  # Cohen's h, as from 50% to 62%, or from 2% to 7%


class Shares(NamedTuple):
    """The shares of a column's rows that meet some conditions, now and in training."""

    conditions: Sequence[str]  # such as "at most 5"
    now: Floats
    n_now: float
    least: Floats  # in training, where a share may be known only within a range
    most: Floats
    n_before: float

    @property
    def before(self) -> Floats:
        return np.asarray(np.clip(self.now, self.least, self.most))

    def finding(self, n_tests: int) -> str | None:
        """Return the largest shift that is too large both to ignore and to be chance, if any.

        Its p-value is bounded by the likelihood ratio of the two samples, and Bonferroni's
        correction allows for all the `n_tests` shares that are compared in the table.
        """
        before, n_now, n_before = self.before, self.n_now, self.n_before
        pooled = (n_now * self.now + n_before * before) / (n_now + n_before)
        log_ratios = n_now * _divergence(self.now, pooled) + n_before * _divergence(before, pooled)
        effects = 2 * np.abs(np.arcsin(np.sqrt(self.now)) - np.arcsin(np.sqrt(before)))
        effects[log_ratios < np.log(2 * max(1, n_tests) / _FALSE_ALARMS)] = 0
        if not (effects >= _LEAST_EFFECT).any():
            return None
        k = int(effects.argmax())
        shares = f"{self.now[k]:.0%} are {self.conditions[k]}, against {before[k]:.0%} in training"
        return f"its values have shifted: {shares}"


def _divergence(shares: Floats, expected: Floats) -> Floats:
    """Return the Kullback-Leibler divergence between Bernoulli distributions."""
    expected = np.clip(expected, 1e-12, 1 - 1e-12)
    entropy = scipy.special.rel_entr
    return np.asarray(entropy(shares, expected) + entropy(1 - shares, 1 - expected))
