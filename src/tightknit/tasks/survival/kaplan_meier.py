"""Kaplan and Meier's estimate of a survival curve, which takes no account of the columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats


class RiskSets(NamedTuple):
    """The total weights of the rows at each distinct duration."""

    times: Floats
    at_risk: Floats  # of those that lasted at least that long
    events: Floats
    censored: Floats

    @classmethod
    def of(cls, outcomes: Floats, weights: Floats | None = None) -> "RiskSets":
        """Count the rows of `outcomes`, whose columns are the durations and the events."""
        weights = np.ones(len(outcomes)) if weights is None else weights
        times, places = np.unique(outcomes[:, 0], return_inverse=True)
        sums = [np.bincount(places, weights * (outcomes[:, 1] == k)) for k in (1, 0)]
        events, censored = np.array(sums, np.float64)
        return cls(times, (events + censored)[::-1].cumsum()[::-1], events, censored)

    def survival(self, times: Floats) -> Floats:
        """Return the estimated chance of lasting past each of the times."""
        return self.at(np.cumprod(1 - self.events / self.at_risk), times, 1.0)

    def uncensored(self, times: Floats) -> Floats:
        """Return the estimated chance of still being observed after each of the times.

        Where an event and a censoring are tied, the event is taken to come first.
        """
        exposed = self.censored + np.r_[self.at_risk[1:], 0]
        return self.at(np.cumprod(1 - self.censored / np.where(exposed, exposed, 1)), times, 1.0)

    def cumulative_hazards(self, spare: float) -> Floats:
        """Return minus the logarithm of the survival curve, just after each distinct duration.

        At least the weight `spare` is taken to outlast each event, so that it stays finite.
        """
        return np.log1p(self.events / np.maximum(self.at_risk - self.events, spare)).cumsum()

    def at(
        self, steps: NDArray[np.floating], times: Floats, first: float, just_before: bool = False
    ) -> Floats:
        """Return a step function, which is `first` until it takes its value at each duration."""
        places = np.searchsorted(self.times, times, "left" if just_before else "right")
        return np.asarray(np.r_[first, steps][places])


def martingale_residuals(outcomes: Floats) -> Floats:
    """Return each row's event, less the number of events expected in its time at risk.

    Unlike the duration, its mean does not depend on how long a group of rows was observed.
    """
    sets = RiskSets.of(outcomes)
    return outcomes[:, 1] - sets.at((sets.events / sets.at_risk).cumsum(), outcomes[:, 0], 0.0)
