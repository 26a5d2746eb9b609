"""Rows with their targets, weights and groups, checked against each other."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import checked_weights, refuse_cells
from tightknit.core.data import DataSet
from tightknit.core.losses import Loss
from tightknit.models.tasks import Classification, Task
from tightknit.tables.convert import as_table, take
from tightknit.tables.encoder import Encoder
from tightknit.tables.table import Table
from tightknit.tables.targets import Given


@dataclass(frozen=True)
class Rows:
    table: Table
    y: Given
    numbers: NDArray[np.intp]  # each row's number in the caller's table
    weights: NDArray[np.float64] | None = None
    groups: NDArray[np.intp] | None = None
    own: NDArray[np.bool_] | None = None  # in a sample from several ranks, this rank's

    @classmethod
    def checked(
        cls, table: Table, y: Given, sample_weight: Any = None, groups: Any = None
    ) -> "Rows":
        n_rows = len(table)
        if len(y.values) != n_rows:
            raise ValueError(
                f"X and y have inconsistent numbers of samples: {n_rows} and {len(y.values)} rows."
            )
        weights = checked_weights(sample_weight, n_rows, np.float64)
        codes = None if groups is None else _group_codes(groups, n_rows)
        return cls(table, y, np.arange(n_rows), weights, codes).without_absent()

    def class_totals(self, task: Classification) -> NDArray[Any]:
        return np.bincount(task.indices(self.y.values), self.weights, len(task.classes))

    def weighted_by_class(self, factors: NDArray[np.float64], task: Classification) -> "Rows":
        own = 1.0 if self.weights is None else self.weights
        return replace(self, weights=factors[task.indices(self.y.values)] * own).without_absent()

    def encoded(
        self,
        encoder: Encoder,
        task: Task,
        loss: Loss,
        dtype: np.dtype[Any],
        name: str = "y",
        weight_unit: float | None = None,
    ) -> DataSet:
        """The weights are divided by their mean, so that float32 holds them in any units."""
        if self.y.values.shape[1] != len(task.names):
            raise ValueError(
                f"{name} has {self.y.values.shape[1]} column(s), "
                f"but the model has {len(task.names)}."
            )
        values = self.y.values
        if set(self.y.names) == set(task.names) and len(set(task.names)) == len(task.names):
            values = values[:, [self.y.names.index(target) for target in task.names]]
        targets = np.ascontiguousarray(task.encode(values, loss, name), dtype)
        unit = weight_unit or self.weight_unit
        weights = None if self.weights is None else (self.weights / unit).astype(dtype)
        return DataSet(encoder.transform(self.table, dtype), targets, weights)

    @property
    def weight_unit(self) -> float:
        return 1.0 if self.weights is None else float(self.weights.mean())

    def without_absent(self) -> "Rows":
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def take(self, kept: NDArray[np.intp]) -> "Rows":
        y = self.y._replace(values=self.y.values[kept])
        weights = None if self.weights is None else self.weights[kept]
        groups = None if self.groups is None else _renumbered(self.groups[kept])
        own = None if self.own is None else self.own[kept]
        return Rows(take(self.table, kept), y, self.numbers[kept], weights, groups, own)


def _renumbered(values: NDArray[Any]) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True)[1]


def _group_codes(groups: Any, n_rows: int) -> NDArray[np.intp]:
    values = np.asarray(groups)
    if values.shape != (n_rows,):
        raise ValueError(f"groups must have shape ({n_rows},); got {values.shape}.")
    if values.dtype.kind in "iub":
        return _renumbered(values)
    table = as_table(values[:, None])
    codes = table.categories[0].codes if table.categories else table.numbers[:, 0]
    missing = codes < 0 if table.categories else np.isnan(codes)
    refuse_cells("groups", values, missing, "every row needs a group")
    return _renumbered(codes)
