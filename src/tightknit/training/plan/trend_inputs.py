"""Hiding the time column's trend and seasonal inputs from some members of the ensemble.

A trend or a seasonal pattern in the training period may not continue after it.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tightknit.core.problem import Vector
from tightknit.encoding.dates.calendar import YEAR, Calendar
from tightknit.model.recipe import N_FOLDS
from tightknit.training.fit import Fit
from tightknit.training.members.methods import random_weights
from tightknit.training.members.run import MemberRun
from tightknit.training.shared.training_set import TrainingSet

_TELLING_GAIN = 0.2  # of the loss
_YEARS_FOR_SEASONS = 0.77, 0.93  # years of data at which no member, and all, get the seasons


def mask_uncertain_inputs(fit: Fit) -> None:
    """Hide the trend input from some of the members, by zeroing its initial weights.

    About half get the trend, unless temporal validation clearly favours more or fewer. The seasonal
    inputs are hidden too, from some or all members, if the rows span less than about a year.
    """
    encoder, column, trend_share = fit.model.encoder, fit.job.roles.time, _trend_share(fit)
    if column is None or not (calendar := encoder.block(Calendar)):
        return
    line, n_ranks = calendar.timelines[column], min(len(fit.runs), N_FOLDS)
    season_share = np.interp((line.last - line.first) / YEAR, _YEARS_FOR_SEASONS, (0, 1))
    for run in fit.runs:
        # The members queue for each input in another order, and the first so many get it.
        rank = (run.number + run.number // N_FOLDS) % n_ranks
        for_seasons = (2 * rank % n_ranks + 0.5) / n_ranks if n_ranks > 2 else 0.5
        inputs = [] if (rank + 0.25) / n_ranks <= trend_share else [0]
        inputs += [] if for_seasons <= season_share else line.seasons
        run.start_with(partial(_masked, [encoder.timeline_start(column) + i for i in inputs]))


def _masked(inputs: list[int], run: MemberRun, training: TrainingSet) -> Vector:
    """Return random initial weights, with zeros for the first-layer `inputs` to be masked."""
    views = run.architecture.views(theta := random_weights(run, training))
    # While an input's weights and its scale are both zero, neither has a gradient.
    views["weights", 0][inputs] = views["scale", 0][0, inputs] = 0
    return theta


def _trend_share(fit: Fit) -> float:
    """Return the fraction of members that get the trend input, chosen by temporal validation.

    The fraction is a half unless `fit.trial` holds a model of two members. Only the first of those
    has the trend, and `fit.trial` is updated to weight them by the result. One period says little
    about the next, so the fraction moves far from a half only if that lowers the loss a lot.
    """
    if not ((trial := fit.trial) and len(trial.model.members) == 2):
        return 0.5
    model, data, hardware = trial.model, trial.data, fit.job.options.hardware
    first, second = (
        model.read_out(predict(data.features).astype(np.float64), data.features)
        for predict in model.predictors("scores", hardware)
    )
    head, targets = fit.training.baseline.head, data.targets.astype(np.float64)
    tried = np.linspace(0, 1, 11)
    terms = (head.losses(second + share * (first - second), targets)[0] for share in tried)
    losses = (
        np.array([t.sum(axis=1) - head.loss.least_by_row(targets) for t in terms])
        * data.row_weights
    )

    def share_from(is_used: NDArray[np.bool_]) -> float:
        totals = losses @ is_used
        gain = 1 - totals.min() / max(totals[len(tried) // 2], 1e-300)
        step = (tried[totals.argmin()] - 0.5) * gain**2 / (gain**2 + _TELLING_GAIN**2)
        return float(np.clip(0.5 + step, 0.01, 0.99))

    share = share_from(np.ones(len(data), bool))
    scores = trial.cross_fitted(lambda used: (second + share_from(used) * (first - second))[~used])
    pairs = zip(model.members, (share, 1 - share), strict=True)
    model = replace(model, members=tuple(replace(member, share=s) for member, s in pairs))
    fold = trial.folds[0]._replace(predict=partial(model.mean_scores, hardware=hardware))
    fit.trial = replace(trial, model=model, scores=scores, folds=[fold])
    return share
