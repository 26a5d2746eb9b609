"""The predicted and the actual values of the rows that a report evaluates."""

from typing import Any, NamedTuple

import numpy as np

from tightknit.core.arrays import Floats


class Decisions(NamedTuple):
    """The counts of a classifier's decisions at several thresholds, as sums of weights."""

    found: Floats
    false_alarms: Floats
    missed: Floats
    n_rows: float

    @property
    def flagged(self) -> Floats:
        return self.found + self.false_alarms

    @np.errstate(invalid="ignore")
    def precisions_and_recalls(self) -> tuple[Floats, Floats]:
        return self.found / self.flagged, self.found / (self.found + self.missed)

    def total_costs(self, false_alarm: float, miss: float) -> Floats:
        return false_alarm * self.false_alarms + miss * self.missed


class Outcomes(NamedTuple):
    """The predicted and the actual values of the rows that a report evaluates.

    If the model has an exposure column, both are rates per unit of exposure.
    """

    predicted: Floats  # (rows, outputs)
    actual: Floats  # (rows, outputs)
    misses: Floats  # each row's error
    weights: Floats

    def pooled(self, width: int) -> "Outcomes":
        """Return these outcomes with the first `width` outputs flattened into one vector.

        Each row's error and weight are repeated to match, and missing targets are left out.
        """
        rows, outputs = np.nonzero(~np.isnan(self.actual[:, :width]))
        predicted, actual = (values[rows, outputs] for values in self[:2])
        return Outcomes(predicted, actual, self.misses[rows], self.weights[rows])

    def gains(self, shares: Any) -> tuple[Floats, Floats]:
        """Return the cumulative gains curves of the predicted and of the actual values.

        The rows are ranked from the highest prediction down. For each fraction in `shares`, a curve
        gives the weighted sum over that top fraction of the rows, divided by the weight of all the
        rows. Rows with tied predictions contribute in equal proportion.
        """
        places = np.unique(-self.predicted, return_inverse=True)[1]
        so_far, *sums = (
            np.r_[0, np.bincount(places, self.weights * values).cumsum()] / self.weights.sum()
            for values in (1, self.predicted, self.actual)
        )
        return np.interp(shares, so_far, sums[0]), np.interp(shares, so_far, sums[1])

    def at_thresholds(self, thresholds: Floats) -> "Decisions":
        """Return the outcomes of flagging the rows from each threshold up."""
        order = np.argsort(-self.predicted)
        n_called = np.searchsorted(-self.predicted[order], -thresholds, "right")
        called, hits = (np.r_[0, (self.weights * v)[order].cumsum()] for v in (1, self.actual))
        found = hits[n_called]
        return Decisions(found, called[n_called] - found, hits[-1] - found, called[-1])
