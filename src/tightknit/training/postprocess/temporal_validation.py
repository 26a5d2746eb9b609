"""Judging a model that is for later rows, by a trial that never sees the latest ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.encoding.dates.calendar import YEAR, Calendar
from tightknit.encoding.encoder import Encoder
from tightknit.evaluation.evaluation import Evaluation, Fold
from tightknit.model.model import Model, Readout
from tightknit.model.recipe import N_FOLDS, Recipe
from tightknit.model.task import Regression
from tightknit.runtime.diagnostics import option, warn, without_warnings
from tightknit.training.baseline import Baseline
from tightknit.training.plan.planner import Job
from tightknit.training.plan.warm_start import WarmStart
from tightknit.training.training_set import TrainingSet

_LEAST_ROWS = 10
_SHARE_OF_TIME, _SHARE_OF_EPOCHS = 0.2, 0.4
_PRIOR_ON_GAIN = 2.0
_TELLING_GAIN = 0.2  # of the loss
_YEARS_FOR_SEASONS = 0.77, 0.93  # from no member's heeding them to every member's


def trial_on_later_rows(
    job: Job, recipe: Recipe, start: WarmStart | None, train: Callable[[Job], Model]
) -> Evaluation | None:
    """A quicker model of the earlier rows, on the latest. None if either are too few."""
    if job.time is None or not recipe.held_out_share:
        return None
    rows, settings = replace(job.rows, unsampled=None), dict(job.settings)
    times = rows.table.number_column(job.time)
    cut = np.quantile(times, 1 - recipe.held_out_share, method="lower")
    is_earlier = (times <= cut) & (times < times.max())
    is_later = ~is_earlier & (start.is_new if start else True)
    if rows.groups is not None:  # Then the model is for new ones.
        is_later &= ~np.isin(rows.groups, rows.groups[is_earlier])
    later = np.flatnonzero(is_later)
    earlier = rows.take(np.flatnonzero(is_earlier))
    has_one_group = earlier.groups is not None and len(np.unique(earlier.groups)) < 2
    if min(len(later), len(earlier)) < _LEAST_ROWS or has_one_group:
        whose = "" if rows.groups is None else " of new groups"
        warn(
            f"{option('time_column')} leaves too few later rows{whose} to judge the model on, so "
            "its scores and intervals do not allow for change over time."
        )
        return None
    settings["validation_fraction"] = recipe.held_out_share
    if recipe.n_members > 2 and not start:
        settings = {"epochs": _fewer(recipe.epochs)} | settings | {"n_members": 2}
    options = replace(
        job.options, verbose=False, time_limit=_SHARE_OF_TIME * job.options.time_limit
    )
    with without_warnings():  # The real fit gives them.
        model = train(
            job._replace(rows=earlier, settings=settings, options=options, checkpoint=None)
        )
    scored = Evaluation.on_rows(model, rows.take(later), options.hardware)
    return replace(scored, folds=[Fold(later, is_earlier, scored.folds[0].predict)], source=rows)


def _fewer(epochs: int) -> int:
    fewer = _SHARE_OF_EPOCHS * epochs
    return 15 * round(fewer / 15) if fewer >= 15 else min(epochs, 15)


def with_trend_weighed(
    trial: Evaluation | None, training: TrainingSet
) -> tuple[Evaluation | None, float]:
    """Also gives the share of members that are to heed the trend, as the trial's first one does.

    One stretch of time says little of the next, so only a large gain moves it far from a half.
    """
    if not (trial and len(trial.model.members) == 2 and trial.model.recipe.enriched):
        return trial, 0.5
    model, data, hardware = trial.model, trial.data, training.options.hardware
    first, second = (
        model.read_out(predict(data.features).astype(np.float64), data.features)
        for predict in model.predictors("scores", hardware)
    )
    head, targets = training.baseline.head, data.targets.astype(np.float64)

    def loss(share: float) -> float:
        terms = head.losses(second + share * (first - second), targets)[0] - head.loss.least(
            targets
        )
        return float(np.einsum("i,ij->", data.row_weights, terms))

    best = min(np.linspace(0, 1, 11).tolist(), key=loss)
    gain = 1 - loss(best) / max(loss(0.5), 1e-300)
    share = float(np.clip(0.5 + (best - 0.5) * gain**2 / (gain**2 + _TELLING_GAIN**2), 0.01, 0.99))
    pairs = zip(model.members, (share, 1 - share), strict=True)
    model = replace(model, members=tuple(replace(member, share=s) for member, s in pairs))
    fold = trial.folds[0]._replace(predict=partial(model.mean_scores, hardware=hardware))
    return replace(
        trial, model=model, scores=second + share * (first - second), folds=[fold]
    ), share


def unheeded_inputs(number: int, recipe: Recipe, encoder: Encoder, trend_share: float) -> list[int]:
    """Those that a member does without, since no row shows that they will hold later.

    The latest level may not last. The seasons tell little until the year has nearly come round.
    """
    if (column := recipe.style.time) is None or not (calendar := encoder.block(Calendar)):
        return []
    line, n_ranks = calendar.timelines[column], min(recipe.n_members, N_FOLDS)
    season_share = np.interp((line.last - line.first) / YEAR, _YEARS_FOR_SEASONS, (0, 1))
    # The members queue for each input in another order, and the first so many get it.
    rank = (number + number // N_FOLDS) % n_ranks
    for_trend = (rank + 0.25) / n_ranks
    for_seasons = (2 * rank % n_ranks + 0.5) / n_ranks if n_ranks > 2 else 0.5
    inputs = [] if for_trend <= trend_share else [0]
    inputs += [] if for_seasons <= season_share else line.seasons
    return [encoder.timeline_start(column) + place for place in inputs]


def less_sure(model: Model, trial: Evaluation, baseline: Baseline) -> tuple[Model, Evaluation]:
    """Both, with intervals widened or probabilities softened as far as the later rows needed."""
    loss, gain, spread = model.loss, 1.0, np.zeros(model.n_outputs)
    if not (model.recipe.calibrated and model.recipe.bias):
        return model, trial
    if loss.quantiles:
        spread = _widening(trial)
    elif loss.is_log_loss:
        gain = _softening(trial, baseline)
    else:
        return model, trial

    def changed(model: Model, spread: Floats) -> Model:
        old = model.readout or Readout(1.0, np.zeros(model.n_outputs))
        shifts = gain * old.shifts + (1 - gain) * model.constant_scores + spread
        linear = None if old.linear is None else gain * old.linear
        return replace(model, readout=Readout(gain * old.gain, shifts, linear))

    scores = gain * trial.scores + (1 - gain) * trial.model.constant_scores + spread
    trial = replace(trial, model=changed(trial.model, spread), scores=scores)
    return changed(model, spread * _stretch(trial, model)), trial


def _widening(trial: Evaluation) -> Floats:
    """Each quantile moves out by its normal score, until few enough rows lie past the outer ones.

    The level is left alone, since the final model has trained on these rows.
    """
    quantiles = np.array(trial.model.loss.quantiles)
    steps, shape = scipy.special.ndtri(quantiles), (len(trial.scores), -1, len(quantiles))
    outer = [j for j in {quantiles.argmin(), quantiles.argmax()} if steps[j]]
    if not outer:
        return np.zeros(trial.model.n_outputs)
    misses = (trial.data.targets - trial.scores).reshape(shape)
    needs = (misses[:, :, outer] / steps[outer]).max(axis=2)
    inside = 1 - sum(min(quantiles[j], 1 - quantiles[j]) for j in outer)
    if len(outer) == 2 and steps[outer].prod() > 0:  # both on one side
        inside = 1 - max(min(quantiles[j], 1 - quantiles[j]) for j in outer)
    weights = trial.data.row_weights
    sizes = [np.quantile(n, inside, weights=weights, method="inverted_cdf") for n in needs.T]
    return np.outer(np.maximum(sizes, 0), steps).ravel()


def _stretch(trial: Evaluation, model: Model) -> Floats | float:
    """From the trial's units to the model's, for quantiles."""
    if not model.loss.quantiles:
        return 1.0
    theirs, ours = (m.task for m in (trial.model, model))
    assert isinstance(theirs, Regression) and isinstance(ours, Regression)
    middle = theirs.truth(np.median(trial.scores, axis=0, keepdims=True), model.loss)
    near = theirs.encode(middle, model.loss) + np.array([[-0.05], [0.05]])
    return np.asarray(
        np.diff(ours.encode(theirs.truth(near, model.loss), model.loss), axis=0)[0] / 0.1
    )


def _softening(trial: Evaluation, baseline: Baseline) -> float:
    constant, targets = trial.model.constant_scores, trial.data.targets.astype(np.float64)

    def loss(gain: float) -> float:
        terms = baseline.head.losses(constant + gain * (trial.scores - constant), targets)[0]
        return float(np.sum(trial.data.row_weights @ terms) + _PRIOR_ON_GAIN * (1 - gain) ** 2)

    return float(scipy.optimize.minimize_scalar(loss, bounds=(0.25, 1)).x)
