"""Moving a warm start only as far from the earlier model as its held-out rows support.

The weights are interpolated between the earlier and the trained ones, and so is the calibration.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.model.members import Readout
from tightknit.tables.rows import renumbered
from tightknit.training.fit import Fit
from tightknit.training.postprocess.held_out import predict_held_out

_SHARES = 0.0, 0.25, 0.5, 0.75, 1.0
# A clear gain has so many standard errors, and more for the luck in each fold's choice of an epoch,
# which was made on the same rows.
_CLEAR, _LUCK_OF_A_FOLD = 1.5, 0.8


def interpolate(
    fit: Fit, earlier: Readout, later: Readout, by_fold: Sequence[tuple[NDArray[np.intp], Readout]]
) -> None:
    """Set the weights and the readout that most surely improve on the earlier model's.

    The earlier model stays unless some pair of shares clearly lowers the held-out loss. The pair
    with the best lower confidence bound is then taken. A held-out row that the earlier model was
    trained on only counts in its favour.

    The linear part of `later` was fitted to these rows, so they cannot judge it. `by_fold` has some
    of their positions, each set with the same readout as fitted without it.
    """
    data, groups = fit.held_out.data, fit.held_out.source.groups
    units = np.arange(len(data)) if groups is None else renumbered(groups[fit.held_out.places])
    targets, shares = data.targets.astype(np.float64), data.row_weights / data.row_weights.sum()
    losses: dict[tuple[float, float], Floats] = {}
    for of_weights in _SHARES:
        _move_weights(fit, of_weights)
        first = earlier.apply(fit.held_out.scores, data.features)
        last = first.copy()
        for positions, readout in by_fold:
            rows = np.flatnonzero(np.isin(fit.held_out.places, positions))
            last[rows] = readout.apply(fit.held_out.scores[rows], data.features[rows])
        for of_readout in _SHARES:
            terms = fit.training.baseline.head.losses(first + of_readout * (last - first), targets)
            losses[of_weights, of_readout] = terms[0].sum(axis=1)

    def sure_gain(n_errors: float, pair: tuple[float, float]) -> float:
        gain = shares @ (gains := losses[0, 0] - losses[pair])
        return float(gain - n_errors * np.linalg.norm(np.bincount(units, shares * (gains - gain))))

    needed = _CLEAR + _LUCK_OF_A_FOLD * len(fit.held_out.folds) ** 0.5
    # Student's t allows for few rows. Gains are skewed, so it is given fewer degrees of freedom.
    needed = scipy.special.stdtrit(len(data) / 4, scipy.special.ndtr(needed))
    has_gained = any(sure_gain(needed, pair) > 0 for pair in losses)
    of_weights, of_readout = max(losses, key=partial(sure_gain, 1)) if has_gained else (0, 0)
    _move_weights(fit, of_weights)
    set_readout(fit, earlier.towards(later, of_readout))
    fit.renewal = max(of_weights, of_readout)


def set_readout(fit: Fit, readout: Readout) -> None:
    """Give the model a calibration that was fitted elsewhere, and apply it to the held-out rows."""
    scores = readout.apply(fit.held_out.scores, fit.held_out.data.features)
    fit.model = replace(fit.model, readout=readout)
    fit.held_out = replace(fit.held_out, scores=scores)


def _move_weights(fit: Fit, share: float) -> None:
    for run in fit.runs:
        run.share_of_change = share
    pairs = zip(fit.model.members, fit.runs, strict=True)
    fit.model = replace(fit.model, members=tuple(replace(m, theta=run.theta) for m, run in pairs))
    predict_held_out(fit)
