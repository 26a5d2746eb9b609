"""Running sums and means within each series of a flat array."""

from typing import Any

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.tasks.forecasting.panel import Cells


class Runs:
    """Sums and shifts within the series of a flat array, whose cells have the given ages."""

    def __init__(self, ages: Cells) -> None:
        self.ages, self._longest = ages, int(ages.max())

    def before(self, values: Any, steps: int) -> Any:
        """Return each cell's value from so many steps earlier, or 0 if the series had not begun."""
        shifted = np.zeros_like(values)
        shifted[steps:] = values[: max(0, len(values) - steps)]
        return np.where(self.ages >= steps, shifted, 0)

    def sums(self, values: Any, decay: float = 1.0, stride: int = 1) -> Floats:
        """Return the decayed sums of the values up to each cell, of every `stride`th one."""
        sums = np.array(values, np.float64)
        while stride <= self._longest and decay > 1e-6:  # Each pass doubles the cells in a sum.
            sums[stride:] += np.where(self.ages[stride:] >= stride, decay * sums[:-stride], 0)
            stride, decay = 2 * stride, decay * decay
        return sums

    def by_age(self, function: Any) -> Floats:
        """Return `function` of one series' steps 0, 1, 2, ... at each cell's age."""
        return np.asarray(function(Runs(steps := np.arange(self._longest + 1)), steps)[self.ages])

    def means(self, values: Any, decay: float) -> Floats:
        weights = self.by_age(lambda runs, steps: runs.sums(np.ones(len(steps)), decay))
        return self.sums(values, decay) / weights

    def moving_means(self, values: Floats, width: int) -> Floats:
        """Return the mean of the last `width` values.

        Cells that have fewer get the mean of the series' first `width`, and so look ahead.
        """
        sums = self.sums(values)
        ends = np.arange(len(sums)) + np.maximum(width - 1 - self.ages, 0)
        return np.asarray((sums - self.before(sums, width)).take(ends, mode="clip") / width)

    def carried_forward(self, values: Floats, stride: int) -> Floats:
        """Return the values with each gap filled from whole strides earlier, where possible."""
        while stride <= self._longest and (is_gap := np.isnan(values)).any():
            values = np.where(is_gap & (self.ages >= stride), self.before(values, stride), values)
            stride *= 2
        return values
