"""Temporal validation: a trial fit without the latest rows, which is then scored on them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.core.missing_targets import are_scarce, known_quantile
from tightknit.evaluation.evaluation import Evaluation, Fold
from tightknit.model.members import Readout
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import option, warn, without_warnings
from tightknit.training.fit import Fit, FitPlan
from tightknit.training.job import Job
from tightknit.training.shared.baseline import Baseline

_LEAST_ROWS = 10
_SHARE_OF_TIME, _SHARE_OF_EPOCHS = 0.2, 0.4
_PRIOR_ON_GAIN = 2.0


@dataclass(frozen=True)
class TemporalTrial:
    """A step before training that fits a cheaper model on earlier rows, and tests it on later ones.

    The result is stored in `fit.trial`. With too few earlier or later rows, it only warns.
    """

    plan_of: Callable[[Job], FitPlan]

    def __call__(self, fit: Fit) -> None:
        job, recipe, rows = fit.job, fit.plan.recipe, replace(fit.job.rows, unsampled=None)
        assert job.roles.time is not None
        times = rows.table.number_column(job.roles.time)
        cut = np.quantile(times, 1 - recipe.holdout_fraction, method="lower")
        is_earlier = (times <= cut) & (times < times.max())
        is_later = ~is_earlier
        if rows.groups is not None:  # Then the model is for new groups.
            is_later &= ~np.isin(rows.groups, rows.groups[is_earlier])
        later, earlier = np.flatnonzero(is_later), rows.take(np.flatnonzero(is_earlier))
        has_one_group = earlier.groups is not None and len(np.unique(earlier.groups)) < 2
        if len(earlier) and are_scarce(earlier.y.values).any():
            warn(
                "A target has next to no values before the latest rows, so the model cannot be "
                "judged on those. Its scores and intervals do not allow for change over time."
            )
            return
        if min(len(later), len(earlier)) < _LEAST_ROWS or has_one_group:
            whose = "" if rows.groups is None else " of new groups"
            warn(
                f"{option('time_column')} leaves too few later rows{whose} to judge the model on, "
                "so its scores and intervals do not allow for change over time."
            )
            return
        settings = replace(job.settings, validation_fraction=recipe.holdout_fraction)
        if recipe.n_members > 2:
            epochs = settings.epochs or _fewer(recipe.epochs)
            settings = replace(settings, epochs=epochs, n_members=2)
        with without_warnings():  # The real fit gives them.
            plan = self.plan_of(job.side_job(earlier, settings, _SHARE_OF_TIME))
            steps = [step for step in plan.preparations if not isinstance(step, TemporalTrial)]
            model = Fit(replace(plan, preparations=steps)).run()
        scored = Evaluation.on_rows(model, rows.take(later), job.options.hardware)
        fold = Fold(later, is_earlier, scored.folds[0].predict)
        fit.trial = replace(scored, folds=[fold], source=rows)


def _fewer(epochs: int) -> int:
    fewer = _SHARE_OF_EPOCHS * epochs
    return 15 * round(fewer / 15) if fewer >= 15 else min(epochs, 15)


def recalibrate(fit: Fit) -> None:
    """Make the model less confident, if temporal validation found it overconfident on later rows.

    Quantiles are moved further apart, and probabilities get a higher temperature.
    """
    model, loss = fit.model, fit.model.task.loss
    if not ((trial := fit.trial) and (loss.quantiles or loss.is_log_loss)):
        return

    def fitted(is_used: NDArray[np.bool_]) -> tuple[float, Floats]:
        rows = trial.scores[is_used], trial.data.take(np.flatnonzero(is_used))
        if loss.quantiles:
            return 1.0, _widening(loss.quantiles, *rows)
        softening = _softening(fit.training.baseline, trial.model.constant_scores, *rows)
        return softening, np.zeros(model.n_outputs)

    def scores_from(is_used: NDArray[np.bool_]) -> Floats:
        gain, spread = fitted(is_used)
        return gain * trial.scores[~is_used] + (1 - gain) * trial.model.constant_scores + spread

    gain, spread = fitted(np.ones(len(trial.scores), bool))

    def changed(model: Model, spread: Floats) -> Model:
        old = model.readout or Readout(1.0, np.zeros(model.n_outputs))
        shifts = gain * old.shifts + (1 - gain) * model.constant_scores + spread
        linear = None if old.linear is None else gain * old.linear
        return replace(model, readout=Readout(gain * old.gain, shifts, linear))

    scores = trial.cross_fitted(scores_from)
    fit.trial = replace(trial, model=changed(trial.model, spread), scores=scores)
    fit.model = changed(model, spread * _stretch(fit.trial, model) if loss.quantiles else spread)


def _widening(levels: tuple[float, ...], scores: Floats, data: DataSet) -> Floats:
    """Return a shift for each quantile, so that the outer ones reach their coverage on later rows.

    Each quantile moves outwards in proportion to its standard normal z-score. No common offset is
    corrected, since the final model has been trained on these rows.
    """
    quantiles = np.array(levels)
    steps, shape = scipy.special.ndtri(quantiles), (len(scores), -1, len(quantiles))
    outer = [j for j in {quantiles.argmin(), quantiles.argmax()} if steps[j]]
    if not outer:
        return np.zeros(scores.shape[1])
    misses = (data.targets - scores).reshape(shape)
    needs = (misses[:, :, outer] / steps[outer]).max(axis=2)
    inside = 1 - sum(min(quantiles[j], 1 - quantiles[j]) for j in outer)
    if len(outer) == 2 and steps[outer].prod() > 0:  # both on one side
        inside = 1 - max(min(quantiles[j], 1 - quantiles[j]) for j in outer)
    sizes = [known_quantile(column, inside, data.row_weights) for column in needs.T]
    return np.outer(np.maximum(sizes, 0), steps).ravel()


def _stretch(trial: Evaluation, model: Model) -> Floats:
    """Return the factors that convert a shift from the target scale of `trial` to that of `model`.

    The target transform may be nonlinear, so they are measured at the median prediction.
    """
    theirs, ours = trial.model.task, model.task
    middle = theirs.truth(np.median(trial.scores, axis=0, keepdims=True))
    near = theirs.encode(middle) + np.array([[-0.05], [0.05]])
    return np.asarray(np.diff(ours.encode(theirs.truth(near)), axis=0)[0] / 0.1)


def _softening(baseline: Baseline, constant: Floats, scores: Floats, data: DataSet) -> float:
    """Return the inverse temperature, at most 1, that fits the later rows best."""
    targets = data.targets.astype(np.float64)

    def loss(gain: float) -> float:
        terms = baseline.head.losses(constant + gain * (scores - constant), targets)[0]
        return float(np.sum(data.row_weights @ terms) + _PRIOR_ON_GAIN * (1 - gain) ** 2)

    return float(scipy.optimize.minimize_scalar(loss, bounds=(0.25, 1)).x)
