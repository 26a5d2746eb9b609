"""Calibrating the hazards on the validation rows, and blending in a linear model.

Each interval has only a few of the events, so its output is noisy. The held-out rows choose how far
it is smoothed towards its neighbours', and towards the mean of all, as proportional hazards are.
"""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture
from tightknit.core.arrays import Floats
from tightknit.core.data import direct_inputs
from tightknit.core.problem import Vector
from tightknit.evaluation.evaluation import Fold
from tightknit.model.members import Readout
from tightknit.runtime.threads import thread_limit
from tightknit.tasks.survival.likelihood import Likelihood
from tightknit.tasks.survival.linear_hazards import linear_hazards
from tightknit.training.fit import Fit
from tightknit.training.postprocess.held_out import take_new_weights

Line = tuple[Floats, Floats]  # slopes and intercepts

_BANDWIDTH = 0.15  # of the smoothing, as a share of the intervals
# Gaussian priors, against the sum of the rows' losses. The gains are those of the network's outputs
# as they are, smoothed and averaged, and of the linear model's.
_USUAL_GAINS, _USUAL_GAINS_ALONE = (0.35, 0.45, 0.1, 0.25), (0.45, 0.45, 0.1, 0.0)
_PRIOR_ON_GAINS, _PRIOR_ON_SHIFTS = 20.0, 1.0
_MOST_ROWS = 30_000


class _Blend(NamedTuple):
    """The calibrated scores are `gain` * mixed scores + `share` * linear scores + `shifts`."""

    mixing: Floats  # (intervals, intervals). It is not negative, so directions are kept.
    centres: Floats  # the scores that the mixing leaves as they are
    gain: float
    share: float
    shifts: Floats

    def mixed(self, scores: Any) -> Floats:
        return np.asarray((scores - self.centres) @ self.mixing + self.centres)

    def readout(self, line: Line | None) -> Readout:
        if line is None or not self.share:
            return Readout(self.gain, self.shifts)
        return Readout(self.gain, self.shifts + self.share * line[1], self.share * line[0])


def calibrate_hazards(fit: Fit) -> None:
    """Calibrate the model on the validation rows, and update `fit.model` and `fit.held_out`.

    The smoothing is linear, so it becomes part of each member's last layer. The held-out scores are
    cross-fitted, so that the calibration does not flatter them.
    """
    held_out, recipe = fit.held_out, fit.plan.recipe
    if not (held_out.is_unseen and recipe.bias):
        return
    data, scores, linear = held_out.data, held_out.scores, np.zeros_like(held_out.scores)
    lines: list[Any] = [None] * (1 + len(held_out.folds))

    def fitted(is_used: NDArray[np.bool_]) -> _Blend:
        rows = np.flatnonzero(is_used)[:: 1 + int(is_used.sum()) // _MOST_ROWS]
        likelihood = Likelihood.of(data.targets[rows], data.row_weights[rows])
        return _most_likely(scores[rows], linear[rows], likelihood)

    def scores_from(is_used: NDArray[np.bool_]) -> Floats:
        own, rest = fitted(is_used), ~is_used
        return own.gain * own.mixed(scores[rest]) + own.share * linear[rest] + own.shifts

    with thread_limit(1):  # This is too small for BLAS's threads to repay waking them.
        if recipe.auto_architecture and fit.deadline.left > 0:
            lines, linear = _linear_models(fit)
        blend, crossed = fitted(np.ones(len(data), bool)), held_out.cross_fitted(scores_from)
    for run in fit.runs:
        run.best.theta = _mixed_weights(cast(Vector, run.best.theta), run.architecture, blend)
    take_new_weights(fit)

    def calibrated(fold: Fold, line: Line | None) -> Fold:
        mixed = fold._replace(predict=lambda features: blend.mixed(fold.predict(features)))
        return mixed._replace(readout=blend.readout(line))

    fit.model = replace(fit.model, readout=blend.readout(lines[0]))
    folds = list(map(calibrated, held_out.folds, lines[1:]))
    fit.held_out = replace(held_out, model=fit.model, scores=crossed, folds=folds)


def _linear_models(fit: Fit) -> tuple[list[Line], Floats]:
    """Return the linear model of all the rows and that without each fold, and held-out scores."""
    training, folds, n_direct = fit.training, fit.held_out.folds, fit.model.encoder.n_direct
    signs = training.constraints.numbers if training.constraints else np.empty(0)
    data, others = training.data, (n_direct, training.baseline.scores, signs)
    lines = [linear_hazards(data, np.ones(len(data), bool), *others)]
    inputs, scores, first = direct_inputs(fit.held_out.data.features, n_direct), [], 0
    for fold in folds:
        own = replace(data, features=fold.encoded(data.features, slice(None)))
        lines.append(line := linear_hazards(own, fold.trained, *others))
        scores.append(inputs[first : (first := first + len(fold.rows))] @ line[0] + line[1])
    return lines, np.vstack(scores)


def _smoothers(n_intervals: int) -> Floats:
    """Return the matrices that keep, smooth and average the intervals' scores."""
    places = np.arange(n_intervals) / (_BANDWIDTH * n_intervals)
    kernels = np.array([np.eye(n_intervals), np.exp(-np.square(places[:, None] - places) / 2)])
    kernels = np.concatenate([kernels, np.ones_like(kernels[:1])])
    return np.asarray(kernels / kernels.sum(axis=1, keepdims=True))


def _most_likely(scores: Floats, linear: Floats, likelihood: Likelihood) -> _Blend:
    """Return the blend of greatest likelihood, under the priors. `linear` may be all zeros."""
    smoothers, centres, linear_centres = _smoothers(scores.shape[1]), scores.mean(0), linear.mean(0)
    parts = np.concatenate([(scores - centres) @ smoothers, [linear - linear_centres]])
    usual = np.r_[_USUAL_GAINS if linear.any() else _USUAL_GAINS_ALONE, np.zeros_like(centres)]
    prior = np.r_[[_PRIOR_ON_GAINS] * len(parts), [_PRIOR_ON_SHIFTS] * len(centres)]

    def objective(p: Floats) -> tuple[float, Floats]:
        gains, shifts = np.split(p, [len(parts)])
        value, errors = likelihood.loss(np.tensordot(gains, parts, 1) + centres + shifts)
        pulls = prior * (p - usual)
        gradient = np.r_[np.tensordot(parts, errors), errors.sum(axis=0)]
        return value + float(pulls @ (p - usual)) / 2, gradient + pulls

    bounds = [(1e-6, 2)] + [(0, 2)] * (len(parts) - 1) + [(None, None)] * len(centres)
    options = {"maxiter": 50, "ftol": 1e-7}
    p = scipy.optimize.minimize(objective, usual, jac=True, bounds=bounds, options=options).x
    gains, (share,), shifts = np.split(p, [len(smoothers), len(parts)])
    gain = float(gains.sum())
    shifts = shifts + (1 - gain) * centres - share * linear_centres
    return _Blend(np.tensordot(gains / gain, smoothers, 1), centres, gain, float(share), shifts)


def _mixed_weights(theta: Vector, architecture: Architecture, blend: _Blend) -> Vector:
    """Return a copy of a member's parameters, whose last layer gives the mixed scores."""
    views, last = architecture.views(theta := theta.copy()), architecture.n_layers - 1
    views["weights", last][:] = views["weights", last] @ blend.mixing
    views["bias", last][:] = blend.mixed(views["bias", last])
    return theta
