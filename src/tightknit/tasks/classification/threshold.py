"""Tuning a binary classifier's decision threshold for a metric, on the validation rows."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.tasks.classification.costs import Costs, break_even
from tightknit.tasks.classification.own_metric import searched_threshold
from tightknit.training.fit import Fit

_N_CUTS = 25  # for each class, at which a user's own metric is tried
_BANDWIDTH = 2.0  # the kernel width, in log-odds, of the recalibration near the threshold
_PRIOR = np.array([2.0, 0.1])  # on a slope of 1 and a shift of 0, against the rows' log losses


def choose_threshold(metric: str, fit: Fit) -> None:
    """Tune a binary classifier's decision threshold for `metric`, on the held-out rows.

    So that it does not flatter their scores, each is scored at a threshold tuned without it. A
    warm start moves the earlier threshold only as far as it moves the rest of the model.
    """
    judged, task = fit.judged, cast(Any, fit.model.task)
    is_own = metric not in task.metrics
    if not (
        judged.is_unseen and (task.own_metric_sets_threshold if is_own else task.has_threshold)
    ):
        return
    log_odds = task.explained(judged.scores)[:, 0]
    is_positive = 1.0 * (judged.truth == task.positive)

    def tuned_on(rows: Any) -> Any:
        odds, weights = log_odds[rows], judged.weights[rows]
        if is_own:
            best = searched_threshold(task, odds, judged.truth[rows], weights, _N_CUTS)
        else:
            best = best_threshold(metric, odds, is_positive[rows], weights, task.costs)
        return replace(task, threshold=best)

    tuned, earlier = tuned_on(slice(None)), fit.job.earlier
    has_same_aim = earlier and earlier.recipe.metric == fit.plan.recipe.metric
    if task.threshold is not None and has_same_aim and cast(Any, earlier).task.costs == task.costs:
        change = fit.renewal * (tuned.threshold - task.threshold)
        tuned = replace(task, threshold=task.threshold + change)
    fit.model = replace(fit.model, task=tuned)
    model = replace(judged.model, task=fit.model.task)
    judged = replace(judged, model=model, part_tasks=tuple(tuned_on(~p) for p in judged.parts))
    fit.held_out, fit.trial = (fit.held_out, judged) if fit.trial else (judged, None)


def best_threshold(
    metric: str, log_odds: Floats, is_positive: Floats, weights: Floats, costs: Costs | None = None
) -> float:
    """Return the threshold on the positive class's probability that is best for `metric`.

    `is_positive` marks the rows of the positive class. Picking the best threshold on these rows
    directly would overfit them. But each metric has a known optimal threshold on calibrated
    probabilities: for F1, half the best F1 (Lipton, Elkan and Naryanaswamy, 2014). So the
    probabilities are recalibrated near that point, and the threshold is placed there.
    """
    weights = weights * weights.sum() / np.square(weights).sum()  # to the effective sample size
    usual = break_even(costs) if costs else 0.5
    if not 0 < (share := float(np.average(is_positive, weights=weights))) < 1:
        return usual
    if metric == "f1":
        wanted = scipy.special.logit(_best_expected_f1(log_odds, is_positive, weights) / 2)
    else:
        wanted = scipy.special.logit(share if metric == "balanced_accuracy" else usual)
    cut, nearness = 0.0, np.ones(len(weights))
    for _ in range(2):
        slope, shift = _recalibration(log_odds, is_positive, weights * nearness)
        cut = np.clip((wanted - shift) / slope, log_odds.min() - 1, log_odds.max() + 1)
        nearness = np.exp(-np.square((log_odds - cut) * slope / _BANDWIDTH) / 2)
    return float(scipy.special.expit(np.clip(cut, -30, 30)))


def _best_expected_f1(log_odds: Floats, is_positive: Floats, weights: Floats) -> float:
    """Return the best F1 that the recalibrated probabilities promise at any threshold.

    The best that these rows show is partly luck, and would set the threshold too high.
    """
    slope, shift = _recalibration(log_odds, is_positive, weights)
    order, chances = np.argsort(-log_odds), scipy.special.expit(slope * log_odds + shift)
    hits, called = (np.cumsum(values[order]) for values in (weights * chances, weights))
    return float(np.max(2 * hits / (called + hits[-1])))


def _recalibration(log_odds: Floats, is_positive: Floats, weights: Floats) -> Floats:
    """Return the slope and the shift of a logistic regression on the log-odds."""
    start = np.array([1.0, 0.0])

    def objective(p: Floats) -> tuple[float, Floats]:
        sums, pull = p[0] * log_odds + p[1], _PRIOR * (p - start)
        value = np.sum(weights * (np.logaddexp(0, sums) - is_positive * sums))
        misses = weights * (scipy.special.expit(sums) - is_positive)
        gradient = np.array([np.sum(misses * log_odds), misses.sum()])
        return value + pull @ (p - start) / 2, gradient + pull

    bounds = (0.01, None), (None, None)
    return np.asarray(scipy.optimize.minimize(objective, start, jac=True, bounds=bounds).x)
