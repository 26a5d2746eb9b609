"""Calibrating the ensemble's mean output on the validation rows.

Probabilities get temperature scaling and bias shifts, and quantiles get shifts. A ridge regression
may be blended in, which helps where the rows are few or the columns are mostly noise.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.core.losses import Loss
from tightknit.core.missing_targets import known_quantile, where_known
from tightknit.model.members import Readout
from tightknit.model.recipe import Recipe
from tightknit.runtime.threads import thread_limit
from tightknit.training.fit import Fit
from tightknit.training.postprocess.linear_blend import LinearBlend
from tightknit.training.shared.training_set import TrainingSet

# Gaussian priors, against the sum of the rows' losses. They matter only on a few rows, which
# might otherwise be separated with unbounded confidence.
_PRIOR_ON_GAINS, _PRIOR_ON_SHIFTS = 0.5, 4.0
_NEWTON_STEPS = 6  # under a soft floor, where the loss is not quadratic


class _Rows(NamedTuple):
    """The validation rows that a calibration is fitted on."""

    scores: Floats
    linear: Floats | None  # the predictions of the ridge regression, if there is one
    targets: Floats
    weights: Floats
    # The effective number of parameters already fitted to them. Each fold's early stopping chose
    # an epoch, which counts as two in Akaike's criterion.
    degrees_of_freedom: float


class _Calibration(NamedTuple):
    """The calibrated output is gain * network's output + share * linear model's output + shifts."""

    gain: float
    share: float
    shifts: Floats


def calibrate(fit: Fit, blends: bool = False) -> None:
    """Calibrate the model on the validation rows, and update `fit.model` and `fit.held_out`.

    Log-odds and log rates get a factor and shifts, and quantiles get shifts alone. With `blends`, a
    ridge regression is also blended into log-odds, log rates or least-squares predictions if that
    helps. Under any other loss, or with no validation rows, nothing changes. The held-out scores
    are cross-fitted, so that the calibration does not flatter them.
    """
    held_out, training, recipe = fit.held_out, fit.training, fit.plan.recipe
    if not (held_out.is_unseen and (method := _method(training, recipe))):
        return
    data, may_blend = held_out.data, blends and recipe.bias and not training.loss.quantiles
    evenness = min(_evenness(data), _evenness(training.data))

    def fitted(is_used: NDArray[np.bool_]) -> tuple[_Calibration, float, Floats | None]:
        strength = blend.best_strength(is_used) if blend else 0.0
        linear = blend.scores(strength) if blend else None
        scores = held_out.scores[is_used], None if linear is None else linear[is_used]
        truth = data.targets[is_used].astype(np.float64), data.row_weights[is_used]
        degrees_of_freedom = 2 * len(held_out.folds) * float(is_used.mean())
        found = method(rows := _Rows(*scores, *truth, degrees_of_freedom))
        if blend and evenness < 1:
            pairs = zip(found, method(rows._replace(linear=None)), strict=True)
            mixed: list[Any] = [evenness * a + (1 - evenness) * b for a, b in cast(Any, pairs)]
            found = _Calibration(*mixed)
        return found, strength, linear

    def scores_from(is_used: NDArray[np.bool_]) -> Floats:
        (gain, share, shifts), _, linear = fitted(is_used)
        scores = gain * held_out.scores + shifts + (0 if linear is None else share * linear)
        return np.asarray(scores[~is_used])

    blend = LinearBlend.of(training, held_out) if may_blend and evenness else None
    with thread_limit(1):  # What is left is too small for BLAS's threads to repay waking them.
        (gain, share, shifts), strength, _ = fitted(np.ones(len(data), bool))
        readouts = [Readout(gain, shifts)] * (1 + len(held_out.folds))
        if blend and share:
            lines = blend.lines(strength)
            readouts = [Readout(gain, shifts + share * b, share * a) for a, b in lines]
        scores = held_out.cross_fitted(scores_from)
    folds = [f._replace(readout=r) for f, r in zip(held_out.folds, readouts[1:], strict=True)]
    fit.model = replace(fit.model, readout=readouts[0])
    fit.held_out = replace(held_out, model=fit.model, scores=scores, folds=folds)


def calibrate_and_blend(fit: Fit) -> None:
    """Calibrate, and blend in a linear model if there is time left."""
    calibrate(fit, blends=fit.deadline.left > 0)


def _evenness(data: DataSet) -> float:
    """Return how many values the rarest target has, over the commonest's.

    All the targets share one blend, which is trusted only as far as they all had a say in it.
    """
    counts = np.count_nonzero(~np.isnan(data.targets), axis=0)
    return float(counts.min() / counts.max())


def _method(training: TrainingSet, recipe: Recipe) -> Callable[[_Rows], _Calibration] | None:
    """Return the function that fits a calibration under this loss, or None if there is none."""
    loss = training.loss
    if loss.quantiles:
        return partial(_quantile_shifts, loss) if recipe.bias else None
    if training.task.head.unscaled_loss.is_least_squares and training.output == "identity":
        return partial(_least_squares_blend, loss)
    is_rate = loss.targets == "counts" and recipe.auto_architecture
    return partial(_most_likely, training, recipe.bias) if loss.is_log_loss or is_rate else None


def _quantile_shifts(loss: Loss, rows: _Rows) -> _Calibration:
    """Return the shifts that put the right share of the targets below each quantile."""
    residuals, levels = rows.targets - rows.scores, loss.per_output(rows.scores.shape[1])
    quantile = partial(known_quantile, weights=rows.weights)
    return _Calibration(1.0, 0.0, np.array(list(map(quantile, residuals.T, levels))))


def _least_squares_blend(loss: Loss, rows: _Rows) -> _Calibration:
    """Return the least-squares blend of the network and the linear model.

    The linear model's share lies between 0 and 1. It is raised a little, because the network was
    tuned on these rows.
    """
    share, weights, floors = 0.0, rows.weights, loss.per_output(rows.scores.shape[1])
    if rows.linear is not None:
        step = where_known(rows.linear - rows.scores, rows.targets)
        for _ in range(1 if loss.is_least_squares else _NEWTON_STEPS):
            arguments = np, rows.scores + share * step, rows.targets, floors
            misses = where_known(-loss.derivative(*arguments) / 2, rows.targets)
            mean_square = np.average(np.sum(misses * misses, axis=1), weights=weights)
            along = np.sum(weights @ (step * misses)) + rows.degrees_of_freedom * mean_square
            curvature = np.sum(weights @ (step * step * loss.second_derivative(*arguments))) / 2
            share = float(np.clip(share + along / max(curvature, 1e-300), 0, 1))
    return _Calibration(1 - share, share, np.zeros(rows.scores.shape[1]))


def _dispersion(loss: Loss, rows: _Rows) -> float:
    """Return the estimated dispersion, by which the loss is divided to give a log likelihood.

    It is near 1 for counts that follow a Poisson distribution, under the Poisson loss.
    """
    arguments, weights = (np, rows.scores, rows.targets, loss.parameters[0]), rows.weights[:, None]
    slopes, curvatures = (
        weights * where_known(function(*arguments), rows.targets)
        for function in (loss.derivative, loss.second_derivative)
    )
    return float(max(np.square(slopes).sum() / curvatures.sum(), 1e-9))


def _most_likely(training: TrainingSet, has_bias: bool, rows: _Rows) -> _Calibration:
    """Return the calibration of greatest likelihood, under weak priors."""
    scores, linear, targets, weights, degrees_of_freedom = rows
    constant, loss, least = training.baseline.scores * has_bias, training.loss, 0.0
    if not loss.is_log_loss:
        weights = weights / _dispersion(loss, rows)
        least = np.average(loss.least_by_row(targets), weights=weights)
    # Both are centred, so that with gains of zero the model is the best constant.
    network = scores - constant
    other, centres, unit = np.zeros_like(network), np.zeros_like(constant), 1.0
    if linear is not None:
        centres = np.average(linear, axis=0, weights=weights)
        unit = max(float((linear - centres).std()), 0.01)
        other = (linear - centres) / unit
    start = np.array([1.0, 0.0, *np.zeros_like(constant)])
    prior = np.array([_PRIOR_ON_GAINS] * 2 + [_PRIOR_ON_SHIFTS] * len(constant))
    row_losses = training.baseline.head.losses(scores, targets)[0].sum(axis=1)
    room = max(training.baseline.loss - least, 1e-9)
    unexplained = (np.average(row_losses, weights=weights) - least) / room
    charges = np.zeros_like(start)
    charges[0] = 0 if linear is None else degrees_of_freedom * min(1, unexplained) / 2

    def objective(p: Floats) -> tuple[float, Floats]:
        scores = p[0] * network + p[1] * other + p[2:] + constant
        terms, derivatives = training.baseline.head.losses(scores, targets)
        derivatives *= weights[:, None]
        gradient = [*(np.vdot(derivatives, x) for x in (network, other)), *derivatives.sum(axis=0)]
        pull = prior * (p - start)
        value = np.sum(weights @ terms) + pull @ (p - start) / 2 + charges @ p
        return value, gradient + pull + charges

    shift_bounds = (None, None) if has_bias else (0, 0)
    bounds = [(0, None if loss.is_log_loss else 2)] * 2 + [shift_bounds] * len(constant)
    options = {"maxiter": 30, "ftol": 1e-6}
    p = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x
    gain, share = float(p[0]), float(p[1] / unit)
    return _Calibration(gain, share, p[2:] + (1 - gain) * constant - share * centres)
