"""The hazard loss of many rows at once, for the small models fitted beside the networks."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats


class Likelihood(NamedTuple):
    """The weights of the events and of the times at risk, each of shape (rows, intervals)."""

    events: Floats
    at_risk: Floats

    @classmethod
    def of(cls, cells: NDArray[Any], weights: Floats) -> "Likelihood":
        """Return the likelihood of rows whose targets are `cells`, from `Timeline.encoded`."""
        weights = weights[:, None].astype(np.float64)
        return cls((cells > 0) * weights, np.where(cells > 0, 1, np.nan_to_num(-cells)) * weights)

    def loss(self, scores: Floats) -> tuple[float, Floats]:
        """Return the sum of the rows' hazard losses, and its derivative in each of the scores."""
        hazards = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        value = np.vdot(self.at_risk, hazards) - np.vdot(self.events, scores)
        return float(value), self.at_risk * np.exp(scores - hazards) - self.events
