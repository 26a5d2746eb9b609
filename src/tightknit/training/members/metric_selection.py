"""Choosing a member's best epoch by the user's `metric`, instead of by the validation loss."""

from dataclasses import dataclass

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.core.problem import Problem, Vector
from tightknit.model.task import Task

_MOST_SCORES = 100_000


@dataclass(frozen=True)
class MetricSelector:
    """A callable that computes the user's metric on the validation rows, for given weights.

    It returns an array in which lower is better: the value on all the rows, followed by its
    jackknife replicates.
    """

    name: str
    task: Task
    validation: Problem

    @classmethod
    def of(cls, metric: str | None, task: Task, validation: Problem) -> "MetricSelector | None":
        """Return the selector for `metric`, or None if it is unset or the loss can stand for it."""
        name = metric and task.selection_metric(metric)
        return cls(name, task, validation) if name else None

    def __call__(self, theta: Vector) -> Floats:
        backend, data, task = self.validation.backend, self.validation.data, self.task
        stride = 1 + len(data) * backend.architecture.widths[-1] // _MOST_SCORES
        rows = data.take(np.arange(0, len(data), stride))
        scores = backend.predictor(theta, "scores")(rows.features).astype(np.float64)
        scored, truth = task.accumulator(), task.truth(rows.targets)
        scored.add(task.predictions(scores), truth, rows.row_weights)
        return np.asarray(task.metrics[self.name].as_error(scored.replicates()[self.name]))
