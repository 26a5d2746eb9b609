"""Learning-rate schedules, which map the fraction of training completed to a rate multiplier."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.checks import check_number

LearningRate = float | Callable[[int], float]
Schedule = Callable[[NDArray[np.float64]], NDArray[np.float64]]

N_CYCLES = {"cycles": 4, "five_cycles": 5}


def _cycles(n_cycles: int, t: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the rate in cycles, each twice as long as the one before (Holzmüller et al. 2024)."""
    return np.asarray((1 - np.cos(2 * np.pi * np.log2(1 + (2**n_cycles - 1) * t))) / 2)


SCHEDULES: dict[str, Schedule] = {
    "constant": np.ones_like,
    "linear": lambda t: 1 - t,
    "cosine": lambda t: (1 + np.cos(np.pi * t)) / 2,
    # Linear warm-up from 0.02 over the first tenth of the run, then linear decay to zero.
    "one_cycle": lambda t: np.minimum(0.02 + 9.8 * t, (1 - t) / 0.9),
    **{name: partial(_cycles, n_cycles) for name, n_cycles in N_CYCLES.items()},
}


def step_sizes(rate: LearningRate, counts: NDArray[np.float64]) -> NDArray[np.float64] | float:
    """Return the base learning rate at each step number in `counts`, which count from 1."""
    if not callable(rate):
        return rate
    numbers = counts.astype(int).tolist()
    return np.array(
        [check_number(f"at step {k}, learning_rate", rate(k), zero=True) for k in numbers]
    )


def resting_points(schedule: str | None, n_epochs: int) -> tuple[int, ...]:
    """Return the epochs after which it is meaningful to check whether a run is still improving.

    While the learning rate is high and yet to decay, the loss says little about where the run will
    end.
    """
    if schedule in N_CYCLES:
        ends = [2**cycle - 1 for cycle in range(1, 1 + N_CYCLES[schedule])]
        return tuple(round(n_epochs * end / ends[-1]) for end in ends)
    if schedule in (None, "constant"):
        interval = max(10, n_epochs // 10)
        return (*range(interval, n_epochs, interval), n_epochs)
    return (n_epochs,)


def hurried(done: NDArray[np.float64], time_used: float) -> NDArray[np.float64]:
    """Return the progress through the learning-rate schedule, sped up to meet the time limit.

    `done` is the fraction of the run completed, and `time_used` is the fraction of the time limit
    spent. The clock has no effect in the first half of the limit, so a run that ends within that
    half is reproducible.
    """
    return np.clip(done, 2 * time_used - 1, 1)
