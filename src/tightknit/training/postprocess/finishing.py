"""Finishing: a short, last run of each member on all the rows, once it has been scored."""

import numpy as np
from numpy.typing import NDArray

from tightknit.training.fit import Fit
from tightknit.training.members.ensemble import side_by_side
from tightknit.training.members.run import MemberRun
from tightknit.training.postprocess.held_out import take_new_weights

_SHARE_OF_STEPS = 0.2  # of those that led to the member's best epoch
_LEAST_EPOCHS = 0.6
_REPEATS = 3  # of a held-out row, for each pass over the others
_MOST_RATE = 0.4  # of the recipe's learning rate
_FULL_GAP, _LEAST_GAP = 0.5, 0.01
_HALVING_RISE = 0.1


def finish_on_all_rows(fit: Fit) -> None:
    """Let each member learn the rows that it held out, unless the fit was cut short."""
    runs = [run for run in fit.runs if run.held_out is not None]
    if not runs or fit.model.stop_reason == "callback" or fit.deadline.left <= 0:
        return
    rate = _finishing_rate(runs)

    def finish(run: MemberRun, n_threads: int) -> None:
        run.finish(fit.training, _finishing_rows(run), rate, fit.deadline, n_threads)

    side_by_side(finish, runs, fit.training, fit.deadline)
    take_new_weights(fit)


def _finishing_rate(runs: list[MemberRun]) -> float:
    """Return the share of the recipe's learning rate at which the members finish.

    The generalisation gap shows how much there is to learn from new rows, which is little on a
    noisy table. A validation loss that rose after the best epoch shows that more training would
    memorise rows, and so undo the calibration.
    """
    gap, rise = np.mean([(run.best.gap, run.best.rise) for run in runs], axis=0)
    to_learn = np.clip(gap, _LEAST_GAP, _FULL_GAP) / _FULL_GAP
    return float(_MOST_RATE * to_learn / (1 + min(rise / _HALVING_RISE, 30) ** 2))


def _finishing_rows(run: MemberRun) -> NDArray[np.intp]:
    """Return the rows to finish on, as often as each is to be seen. No held-out row is missing."""
    assert run.held_out is not None
    random = np.random.default_rng([run.seed, 3])
    new, old = (random.permutation(np.flatnonzero(mask)) for mask in (run.held_out, ~run.held_out))
    n_rows = max(_LEAST_EPOCHS, _SHARE_OF_STEPS * run.best.epoch) * len(run.held_out)
    n_passes = max(1 / _REPEATS, n_rows / (len(old) + _REPEATS * len(new)))
    new = np.resize(new, round(n_passes * _REPEATS * len(new)))
    return random.permutation(np.r_[new, np.resize(old, round(n_passes * len(old)))])
