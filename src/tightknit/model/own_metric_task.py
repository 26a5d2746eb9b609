"""The base class of the tasks whose `metric` may be a function of the user's own."""

from dataclasses import replace
from typing import Any, Self, cast

from tightknit.metrics.intervals import Metric
from tightknit.metrics.own_metric import OwnMetric
from tightknit.model.task import Task


class OwnMetricTask(Task):
    """A task that can hold a user's metric."""

    own_metric: OwnMetric | None  # Each subclass makes it a field, at its place among its own.

    @property
    def all_metrics(self) -> dict[str, Metric]:
        own = self.own_metric
        return self.metrics | ({str(own.name): own.metric} if own else {})

    def with_metric_function(self, given: Any) -> Self:
        own = self.own_metric and self.own_metric.bound_to(given, self.metrics)
        return self if own is self.own_metric else replace(cast(Any, self), own_metric=own)
