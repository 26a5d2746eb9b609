"""A classifier's predictions as a user's own metric takes them, and its best threshold."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.accumulator import Predictions
from tightknit.metrics.own_metric import Answers, MetricFunction, OwnMetric

if TYPE_CHECKING:
    from tightknit.tasks.classification.task import Classification

_DOUBT = 1e-6  # keeps the logarithms of the probes' probabilities finite


def answers_of(
    task: "Classification", predicted: Predictions, truth: NDArray[Any], weights: Floats
) -> tuple[Answers, Any]:
    """Return the predictions as the estimator's methods give them, and the rows that they are for.

    Rows of a class that the model lacks are left out.
    """
    choices, ranking, logs = predicted
    outputs = {"predict": choices if task.multilabel else task.classes[choices]}
    if logs is not None:
        outputs["predict_proba"] = np.exp(logs)
    elif ranking is not None:
        margins = task.positive_sign * ranking[:, 0] if task.is_binary else ranking
        outputs["decision_function"] = margins
    if task.multilabel:
        y = truth if np.isnan(truth).any() else truth.astype(np.int64)
        return Answers(y, outputs, weights, task.classes), slice(None)
    is_known = truth >= 0
    return Answers(task.classes[truth], outputs, weights, task.classes).take(is_known), is_known


def probed(task: "Classification", function: MetricFunction, labels: NDArray[Any]) -> OwnMetric:
    """Return a user's metric, after trying it on perfect and on wrong predictions of `labels`."""
    truth = labels if task.multilabel else task.indices(labels)
    right = np.nan_to_num(truth).astype(np.int64)
    n_choices = 2 if task.multilabel else len(task.classes)

    def certain_of(choices: NDArray[np.int64]) -> Answers:
        marks = choices if task.multilabel else choices[:, None] == np.arange(n_choices)
        ranking = (marks[:, [task.positive]] if task.is_binary else marks).astype(np.float64) - 0.5
        logs = np.log(np.where(marks, 1 - _DOUBT, _DOUBT / (n_choices - 1)))
        predicted = Predictions(choices, ranking, logs if task.gives_probabilities else None)
        return answers_of(task, predicted, truth, np.ones(len(truth)))[0]

    return OwnMetric.probed(function, certain_of(right), certain_of((right + 1) % n_choices))


def searched_threshold(
    task: "Classification", log_odds: Floats, truth: NDArray[Any], weights: Floats, n_cuts: int
) -> float:
    """Return the threshold that is best for the task's own metric on these rows.

    Nothing is known of the function, so it is tried at 0.5 and at `n_cuts` quantiles of each
    class's predictions. Of thresholds that tie, the nearest to 0.5 wins.
    """
    levels = np.linspace(0, 1, n_cuts)
    by_class = [np.quantile(log_odds[truth == each], levels) for each in np.unique(truth)]
    cuts = np.unique(np.clip(np.hstack([0.0, *by_class]), -30, 30))
    cuts = cuts[np.argsort(np.abs(cuts), kind="stable")]
    best = min(cuts, key=lambda cut: _error(task, log_odds >= cut, truth, weights))
    return float(scipy.special.expit(best))


def prefers_flagging_all(task: "Classification", truth: NDArray[Any], weights: Floats) -> bool:
    """Return whether the task's own metric is better if every row is flagged than if none is."""
    every = np.ones(len(truth), bool)
    return _error(task, every, truth, weights) < _error(task, ~every, truth, weights)


def _error(
    task: "Classification", is_flagged: NDArray[np.bool_], truth: NDArray[Any], weights: Floats
) -> float:
    """Return the task's own metric as an error, which is infinite if the metric is undefined."""
    assert task.own_metric
    predicted = task.classes[np.where(is_flagged, task.positive, 1 - task.positive)]
    value = task.own_metric(
        Answers(task.classes[truth], {"predict": predicted}, weights, task.classes)
    )
    return np.inf if np.isnan(value) else float(task.own_metric.metric.as_error(value))
