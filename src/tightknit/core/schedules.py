"""The share of the learning rate in force at each fraction t of a run."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Schedule = Callable[[NDArray[np.float64]], NDArray[np.float64]]

SCHEDULES: dict[str, Schedule] = {
    "constant": np.ones_like,
    "linear": lambda t: 1 - t,
    "cosine": lambda t: (1 + np.cos(np.pi * t)) / 2,
    # Up from a fiftieth over the first tenth of the run, then straight down to zero.
    "one_cycle": lambda t: np.minimum(0.02 + 9.8 * t, (1 - t) / 0.9),
}


def hurried(done: NDArray[np.float64], time_used: float) -> NDArray[np.float64]:
    """The fraction of the run to look a schedule up at, so that it ends by the time limit.

    The clock has no say in the first half of the limit, so a run that fits there is repeatable.
    """
    return np.clip(done, 2 * time_used - 1, 1)
