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
