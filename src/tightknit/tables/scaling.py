"""Bringing columns of numbers to a common scale that no outlier can upset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats

REACH = 3.0  # how far a scaled value can go past the knee


@dataclass(frozen=True)
class Scaling:
    """u = (x - centre) * factor, kept as it is up to the knee, and bent towards a bound past it."""

    centres: Floats
    factors: Floats  # 0 for a column that says nothing
    knee: float

    def apply(self, numbers: NDArray[np.floating]) -> Floats:
        """A missing value becomes 0, which is the median."""
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.clip((numbers - self.centres) * self.factors, -1e9, 1e9)
        scaled[np.isnan(scaled)] = 0
        inner = np.clip(scaled, -self.knee, self.knee)
        excess = scaled - inner
        return inner + excess / np.sqrt(1 + np.square(excess / REACH))


def centre_and_factor(values: Floats, keep_constant: bool) -> tuple[float, float]:
    """Of a column that comes sorted, without its missing values."""
    if not len(values):
        return 0.0, float(keep_constant)
    centre, spread = _centre_and_spread(values)
    if spread == 0 and keep_constant:
        spread = abs(centre) or 1.0
    return centre, 1 / spread if spread > 1e-300 else 0.0


def _centre_and_spread(values: Floats) -> tuple[float, float]:
    """The median and the interquartile range or, where that is tiny, the usual departure."""
    last = len(values) - 1
    centre = float(values[last // 2])
    spread = float(values[last - last // 4]) - float(values[last // 4])
    if spread == 0:
        departures = np.abs(values[values != centre] - centre)
        spread = float(np.quantile(departures, 0.5, method="lower")) if len(departures) else 0.0
    return centre, min(spread, 1e300)
