"""Choosing a member's best epoch by the user's `metric`, instead of by the validation loss."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.core.problem import Problem, Vector
from tightknit.metrics.accumulator import MetricAccumulator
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
        return np.asarray(self._as_error(self._scored(theta).replicates()[self.name]))

    def error(self, theta: Vector) -> float:
        """Return the value on all the rows alone, which is infinite if it is undefined."""
        error = float(self._as_error(self._scored(theta).estimates()[self.name]))
        return np.inf if np.isnan(error) else error

    def _as_error(self, values: Any) -> Any:
        return self.task.all_metrics[self.name].as_error(values)

    def _scored(self, theta: Vector) -> MetricAccumulator:
        backend, data, task = self.validation.backend, self.validation.data, self.task
        stride = 1 + len(data) * backend.architecture.widths[-1] // _MOST_SCORES
        rows = data.take(np.arange(0, len(data), stride))
        scores = backend.predictor(theta, "scores")(rows.features).astype(np.float64)
        truth, weights = task.truth(rows.targets), rows.row_weights
        task = task.for_selection(scores, truth, weights)
        return task.accumulator().add(task.predictions(scores), truth, weights)
