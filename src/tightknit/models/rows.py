"""Rows with their targets, weights and groups, checked against each other."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.checks import check_number
from tightknit.core.data import DataSet, checked_weights, refuse_cells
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
        return cls(table, y, np.arange(n_rows), weights, codes)._without_absent()

    def weighted_by_class(self, class_weight: Any, task: Classification) -> "Rows":
        if class_weight is None:
            return self
        if task.multilabel:
            raise ValueError("class_weight needs one label a row. Use sample_weight instead.")
        indices = task.indices(self.y.values)
        if isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.bincount(indices, self.weights, len(task.classes))
            factors = totals.sum() / (len(totals) * np.where(totals > 0, totals, 1))
        elif isinstance(class_weight, dict):
            classes = task.classes.tolist()
            for label in class_weight.keys() - set(classes):
                raise ValueError(f"class_weight names {label!r}, but the classes are {classes}.")
            given = [class_weight.get(label, 1) for label in classes]
            factors = np.array([check_number("each class_weight", w, zero=True) for w in given])
        else:
            raise ValueError(f"class_weight must be 'balanced' or a dict; got {class_weight!r}.")
        weights = factors[indices] * (1.0 if self.weights is None else self.weights)
        if not weights.any():
            raise ValueError("class_weight gives every row the weight zero.")
        return replace(self, weights=weights)._without_absent()

    def encoded(
        self, encoder: Encoder, task: Task, loss: Loss, dtype: np.dtype[Any], name: str = "y"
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
        weights = None if self.weights is None else (self.weights / self.weight_unit).astype(dtype)
        return DataSet(encoder.transform(self.table, dtype), targets, weights)

    @property
    def weight_unit(self) -> float:
        return 1.0 if self.weights is None else float(self.weights.mean())

    def _without_absent(self) -> "Rows":
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))

    def take(self, kept: NDArray[np.intp]) -> "Rows":
        y = self.y._replace(values=self.y.values[kept])
        weights = None if self.weights is None else self.weights[kept]
        groups = None if self.groups is None else _renumbered(self.groups[kept])
        return Rows(take(self.table, kept), y, self.numbers[kept], weights, groups)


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
