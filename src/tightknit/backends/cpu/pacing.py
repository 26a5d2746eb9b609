"""Adaptive thread counts: using fewer threads while that is faster.

More threads can be slower on cores that share no cache, or that are busy with other work.
"""

from dataclasses import replace
from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.team import Team
from tightknit.core.backend import Batches

_SECONDS_BETWEEN_TRIALS = 0.5
_TRIAL_SECONDS = 0.004  # a trial's length, at the speed measured so far
_CLEARLY_QUICKER = 0.95


class Pacer:
    """A runner of mini-batch steps that tunes the number of threads as it goes.

    Now and then it times a few steps on half or twice as many threads, and keeps the faster count.
    """

    def __init__(self, team: Team) -> None:
        self._team, self.n_threads = team, team.n_threads
        self._seconds, self._n_steps = 0.0, 0  # since the last trial
        self._tries_more = False

    def run(self, batches: Batches) -> NDArray[np.float64]:
        if self._team.n_threads == 1:
            return self._team.run_batches(batches)
        sums = []
        if self._seconds > _SECONDS_BETWEEN_TRIALS:
            pace = self._seconds / self._n_steps
            n_steps = min(max(2, int(_TRIAL_SECONDS / pace)), len(batches.steps))
            if self._seconds > 100 * n_steps * pace:  # so that trials cost about 1% at most
                sums.append(self._trial(_some(batches, 0, n_steps), pace))
                batches = _some(batches, n_steps, len(batches.steps))
        if len(batches.steps):
            began = perf_counter()
            sums.append(self._team.run_batches(batches, self.n_threads))
            self._seconds += perf_counter() - began
            self._n_steps += len(batches.steps)
        return np.vstack(sums)

    def _trial(self, batches: Batches, pace: float) -> NDArray[np.float64]:
        now, most = self.n_threads, self._team.n_threads
        self._tries_more = now == 1 or (now < most and not self._tries_more)
        other = min(2 * now, most) if self._tries_more else now // 2
        began = perf_counter()
        sums = self._team.run_batches(batches, other)
        if perf_counter() - began < _CLEARLY_QUICKER * pace * len(batches.steps):
            self.n_threads = other
        self._seconds, self._n_steps = 0.0, 0
        return sums


def _some(batches: Batches, first: int, stop: int) -> Batches:
    bounds, steps = batches.bounds[first : stop + 1], batches.steps[first:stop]
    return replace(batches, bounds=bounds, steps=steps)
