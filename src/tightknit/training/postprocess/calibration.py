"""Calibrating the ensemble's mean output on the validation rows.

Probabilities get temperature scaling and bias shifts, and quantiles get shifts. A ridge regression
may be blended in, which helps where the rows are few or the columns are mostly noise.
"""

from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.core.data import direct_inputs
from tightknit.core.losses import Loss
from tightknit.core.ridge import affordable_ridge
from tightknit.evaluation.evaluation import Evaluation
from tightknit.model.members import Readout
from tightknit.runtime.threads import blas_threads
from tightknit.training.fit import Fit
from tightknit.training.shared.training_set import TrainingSet

_STRENGTHS = 10.0 ** np.arange(-2, 6.1, 0.5)
# Gaussian priors, against the sum of the rows' losses. They matter only on a few rows, which
# might otherwise be separated with unbounded confidence.
_PRIOR_ON_GAINS, _PRIOR_ON_SHIFTS = 0.5, 4.0


class _Linear(NamedTuple):
    lines: list[tuple[Floats, Floats]]  # slopes and intercepts: of all rows, then without each fold
    scores: Floats  # of the held-out rows, each from the fit without its fold


def calibrate(fit: Fit, blends: bool = False) -> None:
    """Calibrate the model on the validation rows, and update `fit.model` and `fit.held_out`.

    Log-odds and log rates get a factor and shifts, and quantiles get shifts alone. With `blends`, a
    ridge regression is also blended into log-odds, log rates or least-squares predictions if that
    helps. Under any other loss, or with no validation rows, nothing changes.
    """
    if not (held_out := fit.held_out).is_unseen:
        return
    training, recipe, scores = fit.training, fit.plan.recipe, held_out.scores
    loss, linear, share = training.loss, None, 0.0
    is_mean = loss.is_least_squares and training.output == "identity"
    is_rate = loss.targets == "counts" and recipe.auto_architecture
    if loss.quantiles and recipe.bias:
        gain, shifts = 1.0, _quantile_shifts(loss, held_out)
    elif loss.is_log_loss or is_mean or is_rate:
        with blas_threads(training.options.n_threads):
            linear = _linear_model(training, held_out) if blends and recipe.bias else None
            if is_mean:
                share = _least_squares_share(held_out, linear.scores) if linear else 0.0
                gain, shifts = 1 - share, np.zeros(scores.shape[1])
            else:
                gain, share, shifts = _most_likely(training, held_out, linear)
    else:
        return
    readouts, scores = [Readout(gain, shifts)] * (1 + len(held_out.folds)), gain * scores + shifts
    if linear and share:
        readouts = [Readout(gain, shifts + share * b, share * a) for a, b in linear.lines]
        scores += share * linear.scores
    folds = [f._replace(readout=r) for f, r in zip(held_out.folds, readouts[1:], strict=True)]
    fit.model = replace(fit.model, readout=readouts[0])
    fit.held_out = replace(held_out, model=fit.model, scores=scores, folds=folds)


def calibrate_and_blend(fit: Fit) -> None:
    """Calibrate, and blend in a linear model if there is time left."""
    calibrate(fit, blends=fit.deadline.left > 0)


def _quantile_shifts(loss: Loss, held_out: Evaluation) -> Floats:
    """Return the shifts that put the right share of the held-out targets below each quantile."""
    residuals, weights = held_out.data.targets - held_out.scores, held_out.data.row_weights
    levels = loss.per_output(residuals.shape[1])
    quantile = partial(np.quantile, weights=weights, method="inverted_cdf")
    return np.array(list(map(quantile, residuals.T, levels)))


def _linear_model(training: TrainingSet, held_out: Evaluation) -> _Linear | None:
    """Fit the ridge regression for the blend, or return None if it would cost too much.

    Any input whose coefficient violates a monotone constraint is removed, and the fit is repeated.
    """
    X = direct_inputs(training.data.features, held_out.model.encoder.n_direct)
    linear, is_kept = _ridge_regression(training, held_out, X), np.ones(X.shape[1], bool)
    while linear and training.constraints:
        linear.lines[0][0][~is_kept] = 0
        if not (is_wrong := training.constraints.are_wrong(linear.lines[0][0]).any(axis=1)).any():
            break
        is_kept &= ~is_wrong
        linear = _ridge_regression(training, held_out, X * is_kept)
    return linear


def _ridge_regression(training: TrainingSet, held_out: Evaluation, X: Any) -> _Linear | None:
    """Return a ridge regression on the direct inputs, with its penalty chosen on the folds."""
    n_direct, n_outputs = held_out.model.encoder.n_direct, training.n_outputs
    if not (ridge := affordable_ridge(X, n_outputs)):
        return None
    outputs = np.arange(n_outputs)
    Y = training.real_targets(training.data, outputs)
    weights = training.data.row_weights
    fits = [ridge(X, Y, weights * fold.trained) for fold in held_out.folds]
    edges = pairwise(np.cumsum([0, *(len(fold.rows) for fold in held_out.folds)]))
    inputs = direct_inputs(held_out.data.features, n_direct).astype(np.float64)
    unseen = [inputs[first:stop] for first, stop in edges]
    truth, unseen_weights = training.real_targets(held_out.data, outputs), held_out.data.row_weights

    def scores(strength: float) -> Floats:
        return np.vstack([fit.predict(x, strength) for fit, x in zip(fits, unseen, strict=True)])

    strength = min(_STRENGTHS, key=lambda s: np.sum(unseen_weights @ np.square(truth - scores(s))))
    return _Linear([fit.solve(strength) for fit in (ridge(X, Y, weights), *fits)], scores(strength))


def _degrees_of_freedom(held_out: Evaluation) -> float:
    """Return the effective number of parameters already fitted to the validation rows.

    Each fold's early stopping chose an epoch on them, which counts as two in Akaike's criterion.
    Each distinct ensemble weight counts too, but for less, since a prior constrains it.
    """
    n_shares = len({member.share for member in held_out.model.members}) - 1
    return 2.0 * len(held_out.folds) + 1.5 * min(n_shares, 8)


def _least_squares_share(held_out: Evaluation, other: Floats) -> float:
    """Return the weight of the predictions `other` in the least-squares blend with the network.

    It lies between 0 and 1. It is raised a little, because the network was tuned on these rows.
    """
    step, weights = other - held_out.scores, held_out.data.row_weights
    misses = held_out.data.targets - held_out.scores
    mean_square = np.average(np.sum(misses * misses, axis=1), weights=weights)
    along = np.sum(weights @ (step * misses)) + _degrees_of_freedom(held_out) * mean_square
    return float(np.clip(along / max(np.sum(weights @ (step * step)), 1e-300), 0, 1))


def _dispersion(loss: Loss, held_out: Evaluation) -> float:
    """Return the estimated dispersion, by which the loss is divided to give a log likelihood.

    It is near 1 for counts that follow a Poisson distribution, under the Poisson loss.
    """
    arguments = np, held_out.scores, held_out.data.targets.astype(np.float64), loss.parameters[0]
    weights = held_out.data.row_weights[:, None]
    noise = np.square(weights * loss.derivative(*arguments)).sum()
    return float(max(noise / np.sum(weights * loss.second_derivative(*arguments)), 1e-9))


def _most_likely(
    training: TrainingSet, held_out: Evaluation, linear: _Linear | None
) -> tuple[float, float, Floats]:
    """Return the (gain, share, shifts) that fit the validation rows best, under weak priors.

    The calibrated output is gain * network's output + share * linear model's output + shifts.
    """
    targets, weights = held_out.data.targets.astype(np.float64), held_out.data.row_weights
    constant = training.baseline.scores * held_out.model.recipe.bias
    loss, least = training.loss, 0.0
    if not loss.is_log_loss:
        weights = weights / _dispersion(loss, held_out)
        least = np.average(loss.least(targets).sum(axis=1), weights=weights)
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
    room = max(training.baseline.loss - least, 1e-9)
    unexplained = (np.average(row_losses, weights=weights) - least) / room
    charges = np.zeros_like(start)
    charges[0] = _degrees_of_freedom(held_out) * min(1, unexplained) / 2 if linear else 0

    def objective(p: Floats) -> tuple[float, Floats]:
        scores = p[0] * network + p[1] * other + p[2:] + constant
        terms, derivatives = training.baseline.head.losses(scores, targets)
        derivatives *= weights[:, None]
        gradient = [*(np.vdot(derivatives, x) for x in (network, other)), *derivatives.sum(axis=0)]
        pull = prior * (p - start)
        value = np.sum(weights @ terms) + pull @ (p - start) / 2 + charges @ p
        return value, gradient + pull + charges

    shift_bounds = (None, None) if held_out.model.recipe.bias else (0, 0)
    bounds = [(0, None if loss.is_log_loss else 2)] * 2 + [shift_bounds] * len(constant)
    options = {"maxiter": 30, "ftol": 1e-6}
    p = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x
    gain, share = float(p[0]), float(p[1] / unit)
    return gain, share, p[2:] + (1 - gain) * constant - share * centres
