"""The encoded rows that an ensemble trains on, and the options of the run."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.core.data import DataSet, Subset
from tightknit.core.losses import Loss
from tightknit.model.task import Task
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.training.shared.baseline import Baseline
from tightknit.training.shared.fold_inputs import FoldInputs
from tightknit.training.shared.gaussian_process import LengthScales
from tightknit.training.shared.monotone import MonotoneConstraints
from tightknit.training.shared.streamed_rows import StreamedRows, with_targets


@dataclass(frozen=True)
class RunOptions:
    """The options for running a fit: its seed, threads, time limit, verbosity and device."""

    seed: int
    n_threads: int
    time_limit: float = math.inf
    verbose: bool = False
    device: str = "cpu"

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.n_threads, self.device)


@dataclass(frozen=True)
class TrainingSet:
    """The encoded rows, with the loss that is minimised on them."""

    task: Task
    loss: Loss  # with any label smoothing
    output: str
    data: DataSet
    baseline: Baseline
    constraints: MonotoneConstraints | None
    options: RunOptions
    weight_unit: float = 1.0  # what the rows' weights were divided by
    validation: DataSet | None = None  # X_val, in place of held-out rows
    unsampled: StreamedRows | None = None  # more rows to train on, of which `data` is a sample
    held_out: NDArray[np.bool_] | None = None  # in one fold's set, the rows that are not trained on
    _length_scales: dict[bytes, LengthScales] = field(default_factory=dict)  # by held-out rows

    @property
    def ranks(self) -> Ranks:
        return self.unsampled.ranks if self.unsampled else ALONE

    @property
    def n_outputs(self) -> int:
        return len(self.baseline.scores)

    @property
    def length_scales(self) -> LengthScales:
        """A Gaussian process's length scales, fitted once for each fold to its training rows."""
        key = b"" if self.held_out is None else self.held_out.tobytes()
        if key not in self._length_scales:
            self._length_scales[key] = self.ranks.agreed(LengthScales.fit(self._trained_rows()))
        return self._length_scales[key]

    def for_fold(self, fold: FoldInputs) -> "TrainingSet":
        """Return the training set of the members that hold out one fold.

        Its inputs and its best constant come from the targets of the other rows alone.
        """
        features = fold.matrix(self.data.features)
        # A GPU keeps one copy of each data set, so the folds share this one if they can.
        is_shared = features is self.data.features
        data = self.data if is_shared else replace(self.data, features=features)
        own = replace(self, data=data, held_out=fold.held_out if fold.held_out.any() else None)
        if self.constraints:
            own = replace(own, constraints=self.constraints.without_columns(fold.dropped))
        if own.held_out is None:
            return own
        return replace(
            own, baseline=Baseline(self.n_outputs, self.output, self.loss, own._trained_rows())
        )

    def without(self, held_out: NDArray[np.bool_] | None) -> DataSet:
        """Return all the training rows, except the in-memory rows marked in `held_out`."""
        if self.unsampled:
            return self.unsampled.with_sample(self.data, held_out)
        return self.data if held_out is None else Subset(self.data, np.flatnonzero(~held_out))

    def for_target(self, target: int | None) -> "TrainingSet":
        """Return a training set with only the target at index `target`, or this one if None."""
        if target is None:
            return self
        data = with_targets(self.data, columns := slice(target, target + 1))
        unsampled = self.unsampled and replace(self.unsampled, targets=columns)
        baseline = Baseline(1, self.output, self.loss, data)
        return replace(self, data=data, baseline=baseline, unsampled=unsampled, _length_scales={})

    def real_targets(self, data: DataSet, outputs: NDArray[np.intp]) -> NDArray[Any]:
        """Return the targets of `data`, with one column for each network output in `outputs`.

        Class indices are one-hot encoded, as booleans.
        """
        if self.loss.targets == "classes":
            return np.asarray(data.targets == outputs)
        return np.asarray(self.loss.linearised(data.targets)[:, outputs])

    def _trained_rows(self) -> DataSet:
        return (
            self.data
            if self.held_out is None
            else Subset(self.data, np.flatnonzero(~self.held_out))
        )

    def __sizeof__(self) -> int:
        """Return the rows' size in bytes, so that Dask sends them to each worker only once."""
        return int(len(self.data) * self.data.values_a_row) * self.data.targets.itemsize
