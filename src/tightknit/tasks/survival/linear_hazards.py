"""A penalised linear model of the hazards, which is blended with the networks.

It is like Cox's model, but each slope may change steadily from the first interval to the last.
"""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, direct_inputs, is_sparse
from tightknit.tasks.survival.likelihood import Likelihood

_MOST_ROWS, _MOST_CELLS = 30_000, 5_000_000
# The precision of the prior on a standardised input's mean slope is this plus the inputs' number.
_LEAST_PRECISION = 30.0
_CHANGE_OVER_MEAN = 3.0  # how much firmer the prior is on half of a slope's change over time
_LEAST_VARIANCE = 1e-3


def linear_hazards(
    data: DataSet, is_trained: NDArray[np.bool_], n_direct: int, constant: Floats, signs: Floats
) -> tuple[Floats, Floats]:
    """Return the slopes, of shape (direct inputs, intervals), and the intercepts.

    They are fitted to the rows that `is_trained` marks, from the log-odds `constant`. `signs` holds
    the monotone constraints of the first inputs.
    """
    most_rows = min(_MOST_ROWS, max(1000, int(_MOST_CELLS / data.values_a_row)))
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(is_trained))[:most_rows])
    inputs = direct_inputs(data.features[rows], n_direct).astype(np.float64)
    likelihood = Likelihood.of(data.targets[rows], data.row_weights[rows])
    means, deviations = _moments(inputs)
    n_intervals, lateness = len(constant), np.linspace(0, 1, len(constant))
    basis = np.array([1 - lateness, lateness])  # of the first and the last interval's slopes
    mean, change = np.array([[0.5, 0.5]]), np.array([[-0.5, 0.5]])
    prior = (_LEAST_PRECISION + len(means)) * (
        mean.T @ mean + _CHANGE_OVER_MEAN * change.T @ change
    )

    def objective(p: Floats) -> tuple[float, Floats]:
        shifts, ends = p[:n_intervals], p[n_intervals:].reshape(-1, 2)
        slopes, pulls = ends / deviations, ends @ prior
        value, errors = likelihood.loss(
            (inputs @ slopes - means @ slopes) @ basis + constant + shifts
        )
        by_end = errors @ basis.T
        gradient = (inputs.T @ by_end - np.outer(means, by_end.sum(axis=0))) / deviations + pulls
        value += float(np.vdot(ends, pulls) + shifts @ shifts) / 2
        return value, np.r_[errors.sum(axis=0) + shifts, gradient.ravel()]

    sides = np.r_[np.zeros(n_intervals), np.pad(signs, (0, len(means) - len(signs))).repeat(2)]
    bounds = scipy.optimize.Bounds(np.where(sides > 0, 0, -np.inf), np.where(sides < 0, 0, np.inf))
    start, options = np.zeros(len(sides)), {"maxiter": 40, "ftol": 1e-6}
    p = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x
    slopes = p[n_intervals:].reshape(-1, 2) / deviations @ basis
    return slopes, constant + p[:n_intervals] - means @ slopes


def _moments(inputs: Any) -> tuple[Floats, Floats]:
    """Return the inputs' means, and their standard deviations as a column."""
    squares = inputs.multiply(inputs) if is_sparse(inputs) else np.square(inputs)
    means, mean_squares = (np.asarray(each.mean(axis=0)).ravel() for each in (inputs, squares))
    return means, np.sqrt(np.maximum(mean_squares - means**2, 0) + _LEAST_VARIANCE)[:, None]
