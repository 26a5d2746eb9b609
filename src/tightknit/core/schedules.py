"""The share of the learning rate in force at each fraction t of a run."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.checks import check_number

LearningRate = float | Callable[[int], float]
Schedule = Callable[[NDArray[np.float64]], NDArray[np.float64]]

SCHEDULES: dict[str, Schedule] = {
    "constant": np.ones_like,
    "linear": lambda t: 1 - t,
    "cosine": lambda t: (1 + np.cos(np.pi * t)) / 2,
    # Up from a fiftieth over the first tenth of the run, then straight down to zero.
    "one_cycle": lambda t: np.minimum(0.02 + 9.8 * t, (1 - t) / 0.9),
    # Four cycles, each twice as long as the one before (Holzmüller et al. 2024).
    "cycles": lambda t: (1 - np.cos(2 * np.pi * np.log2(1 + 15 * t))) / 2,
}


def step_sizes(rate: LearningRate, counts: NDArray[np.float64]) -> NDArray[np.float64] | float:
    """For the steps of those numbers, which count from 1."""
    if not callable(rate):
        return rate
    numbers = counts.astype(int).tolist()
    return np.array(
        [check_number(f"at step {k}, learning_rate", rate(k), zero=True) for k in numbers]
    )


def resting_points(schedule: str | None, n_epochs: int) -> tuple[int, ...]:
    """The epochs after which it is fair to ask whether a run is still gaining.

    While a rate is high and yet to fall, the loss says little about where the run will end.
    """
    if schedule == "cycles":
        return tuple(round(n_epochs * fifteenths / 15) for fifteenths in (1, 3, 7, 15))
    if schedule in (None, "constant"):
        interval = max(10, n_epochs // 10)
        return (*range(interval, n_epochs, interval), n_epochs)
    return (n_epochs,)


def hurried(done: NDArray[np.float64], time_used: float) -> NDArray[np.float64]:
    """The fraction of the run to look a schedule up at, so that it ends by the time limit.

    The clock has no say in the first half of the limit, so a run that fits there is repeatable.
    """
    return np.clip(done, 2 * time_used - 1, 1)
