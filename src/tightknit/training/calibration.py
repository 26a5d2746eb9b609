"""Fitting the readout to held-out rows.

It makes probabilities and quantiles honest. It also blends in a linear model, which wins where
rows are few or columns are mostly noise.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.core.data import direct_inputs
from tightknit.core.losses import Loss
from tightknit.core.ridge import affordable_ridge
from tightknit.model.model import Readout
from tightknit.runtime.threads import blas_threads
from tightknit.training.evaluation import Evaluation
from tightknit.training.training_set import TrainingSet

_STRENGTHS = 10.0 ** np.arange(-2, 6.1, 0.5)
# Gaussian priors, against the sum of the rows' losses. They matter only on a few rows, which
# might otherwise be separated with unbounded confidence.
_PRIOR_ON_GAINS, _PRIOR_ON_SHIFTS = 0.5, 4.0


class _Linear(NamedTuple):
    slopes: Floats
    intercepts: Floats
    scores: Floats  # of the held-out rows, each from a fit without its fold


def calibrate(
    training: TrainingSet, held_out: Evaluation, n_threads: int, with_linear: bool
) -> tuple[Readout | None, Floats]:
    """The readout, if the loss has a use for one, and the held-out scores through it."""
    loss, scores = training.loss, held_out.scores
    if loss.quantiles and training.recipe.bias:
        shifts = _quantile_shifts(training.loss, held_out)
        return Readout(1.0, shifts), scores + shifts
    if not (loss.is_log_loss or (loss.is_least_squares and training.recipe.output == "identity")):
        return None, scores
    with blas_threads(n_threads):
        linear = _linear_model(training, held_out) if with_linear and training.recipe.bias else None
        if loss.is_log_loss:
            gain, share, shifts = _least_log_loss(training, held_out, linear)
        else:
            share = _least_squares_share(held_out, linear.scores) if linear else 0.0
            gain, shifts = 1 - share, np.zeros(scores.shape[1])
    if not (linear and share):
        return Readout(gain, shifts), gain * scores + shifts
    readout = Readout(gain, shifts + share * linear.intercepts, share * linear.slopes)
    return readout, gain * scores + share * linear.scores + shifts


def _quantile_shifts(loss: Loss, held_out: Evaluation) -> Floats:
    """Each output moves until its share of the held-out rows lie below it."""
    residuals, weights = held_out.data.targets - held_out.scores, held_out.data.row_weights
    levels = loss.per_output(residuals.shape[1])
    quantile = partial(np.quantile, weights=weights, method="inverted_cdf")
    return np.array(list(map(quantile, residuals.T, levels)))


def _linear_model(training: TrainingSet, held_out: Evaluation) -> _Linear | None:
    """Ridge regression on the direct features, at the strength that the folds favour."""
    n_direct, n_outputs = held_out.model.encoder.n_direct, training.n_outputs
    X = direct_inputs(training.data.features, n_direct)
    if not (ridge := affordable_ridge(X, n_outputs)):
        return None
    outputs = np.arange(n_outputs)
    Y = training.real_targets(training.data, outputs)
    weights = training.data.row_weights
    fits = [ridge(X, Y, weights * trained) for _, trained, _ in held_out.folds]
    edges = pairwise(np.cumsum([0, *(len(fold.rows) for fold in held_out.folds)]))
    inputs = direct_inputs(held_out.data.features, n_direct).astype(np.float64)
    unseen = [inputs[first:stop] for first, stop in edges]
    truth, unseen_weights = training.real_targets(held_out.data, outputs), held_out.data.row_weights

    def scores(strength: float) -> Floats:
        return np.vstack([fit.predict(x, strength) for fit, x in zip(fits, unseen, strict=True)])

    strength = min(_STRENGTHS, key=lambda s: np.sum(unseen_weights @ np.square(truth - scores(s))))
    return _Linear(*ridge(X, Y, weights).solve(strength), scores(strength))


def _freedom(held_out: Evaluation) -> float:
    """Each member chose its epoch on its held-out rows, which flatters the network.

    That choice is charged as two parameters would be under Akaike's criterion. So is the
    share of members that differ, though less, since a prior holds it.
    """
    n_shares = len({member.share for member in held_out.model.members}) - 1
    return 2.0 * len(held_out.folds) + 1.5 * min(n_shares, 8)


def _least_squares_share(held_out: Evaluation, other: Floats) -> float:
    """How far to go from the network's scores towards the other model's."""
    way, weights = other - held_out.scores, held_out.data.row_weights
    misses = held_out.data.targets - held_out.scores
    flattery = _freedom(held_out) * np.average(np.sum(misses * misses, axis=1), weights=weights)
    along = np.sum(weights @ (way * misses)) + flattery
    return float(np.clip(along / max(np.sum(weights @ (way * way)), 1e-300), 0, 1))


def _least_log_loss(
    training: TrainingSet, held_out: Evaluation, linear: _Linear | None
) -> tuple[float, float, Floats]:
    """The network's gain, the linear model's, and the shifts."""
    targets, weights = held_out.data.targets.astype(np.float64), held_out.data.row_weights
    constant = training.baseline.scores * training.recipe.bias
    # Both are centred, so that with gains of zero the model is the best constant.
    network = held_out.scores - constant
    other, centres, unit = np.zeros_like(network), np.zeros_like(constant), 1.0
    if linear:
        centres = np.average(linear.scores, axis=0, weights=weights)
        unit = max(float((linear.scores - centres).std()), 0.01)
        other = (linear.scores - centres) / unit
    start = np.array([1.0, 0.0, *np.zeros_like(constant)])
    prior = np.array([_PRIOR_ON_GAINS] * 2 + [_PRIOR_ON_SHIFTS] * len(constant))
    row_losses = training.baseline.head.losses(held_out.scores, targets)[0].sum(axis=1)
    unexplained = np.average(row_losses, weights=weights) / max(training.baseline.loss, 1e-9)
    charges = np.zeros_like(start)
    charges[0] = _freedom(held_out) * min(1, unexplained) / 2 if linear else 0

    def objective(p: Floats) -> tuple[float, Floats]:
        scores = p[0] * network + p[1] * other + p[2:] + constant
        terms, derivatives = training.baseline.head.losses(scores, targets)
        derivatives *= weights[:, None]
        gradient = [*(np.vdot(derivatives, x) for x in (network, other)), *derivatives.sum(axis=0)]
        pull = prior * (p - start)
        value = np.sum(weights @ terms) + pull @ (p - start) / 2 + charges @ p
        return value, gradient + pull + charges

    shift_bounds = (None, None) if training.recipe.bias else (0, 0)
    bounds = [(0, None)] * 2 + [shift_bounds] * len(constant)
    options = {"maxiter": 30, "ftol": 1e-6}
    p = scipy.optimize.minimize(
        objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    ).x
    gain, share = float(p[0]), float(p[1] / unit)
    return gain, share, p[2:] + (1 - gain) * constant - share * centres
