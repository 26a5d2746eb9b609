"""The predicted and the actual values of the rows that a report evaluates."""

from typing import Any, NamedTuple

import numpy as np

from tightknit.core.arrays import Floats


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

    def at_thresholds(self, thresholds: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the fraction predicted positive, precision and recall at each threshold."""
        order = np.argsort(-self.predicted)
        n_called = np.searchsorted(-self.predicted[order], -thresholds, "right")
        called, hits = (np.r_[0, (self.weights * v)[order].cumsum()] for v in (1, self.actual))
        with np.errstate(invalid="ignore"):
            precisions, recalls = hits[n_called] / called[n_called], hits[n_called] / hits[-1]
        return called[n_called] / called[-1], precisions, recalls
