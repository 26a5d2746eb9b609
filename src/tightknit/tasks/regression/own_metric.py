"""A regressor's predictions as a user's own metric takes them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.metrics.accumulator import Predictions
from tightknit.metrics.own_metric import Answers, MetricFunction, OwnMetric

if TYPE_CHECKING:
    from tightknit.tasks.regression.task import Regression


def answers_of(
    task: "Regression", predicted: Predictions, truth: Floats, weights: Floats
) -> tuple[Answers, Any]:
    """Return the predictions as `predict` gives them, and the rows that they are for: all.

    A rival that lacks the model's quantiles has no predictions that the metric could take.
    """
    is_alike = predicted.values.shape[2] == task.outputs_per_target
    outputs = {"predict": task.shaped(predicted.values)} if is_alike else {}
    return Answers(truth[:, 0] if task.flat else truth, outputs, weights), slice(None)


def probed(task: "Regression", function: MetricFunction, truth: Floats) -> OwnMetric:
    """Return a user's metric, after trying it on perfect and on wrong predictions of `truth`."""

    def predicting(values: Floats) -> Answers:
        predicted = Predictions(np.repeat(values[:, :, None], task.outputs_per_target, axis=2))
        return answers_of(task, predicted, truth, np.ones(len(truth)))[0]

    # The wrong ones have the opposite order and half the size, so they keep the targets' sign.
    right = np.where(np.isnan(truth), np.nan_to_num(np.fmax.reduce(truth)), truth)
    ranks = right.argsort(axis=0).argsort(axis=0)
    wrong = np.take_along_axis(np.sort(right, axis=0)[::-1], ranks, axis=0) / 2
    return OwnMetric.probed(function, predicting(right), predicting(wrong))
