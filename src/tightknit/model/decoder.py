"""From the last layer's s to predictions in the user's terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.activations import activation_named
from tightknit.core.arrays import Floats
from tightknit.core.losses import Loss
from tightknit.model.task import Classification, Regression, Task
from tightknit.runtime.diagnostics import InputError, option


class Predictions(NamedTuple):
    """All that a score may need."""

    # (rows,) of class indices, (rows, labels) of 0 and 1, or (rows, targets, quantiles) of amounts
    values: NDArray[Any]
    evidence: Floats | None = None  # rises with each class; of two classes, with the second alone
    log_probabilities: Floats | None = None


@dataclass(frozen=True)
class Decoder:
    task: Task
    loss: Loss
    output: str
    threshold: float | None = None

    @cached_property
    def gives_probabilities(self) -> bool:
        return self.output in ("softmax", "sigmoid") and isinstance(self.task, Classification)

    @property
    def is_binary(self) -> bool:
        task = self.task
        return isinstance(task, Classification) and len(task.classes) == 2 and not task.multilabel

    @property
    def has_threshold(self) -> bool:
        return self.is_binary and self.gives_probabilities

    def with_threshold(self, threshold: float | None) -> "Decoder":
        if threshold is None:
            return self
        if not self.has_threshold:
            needed = "a loss that gives probabilities" if self.is_binary else "two classes"
            raise InputError(f"{option('threshold')} needs {needed}.")
        return replace(self, threshold=threshold)

    def outputs(self, scores: Floats) -> Floats:
        if self.output == "softmax":
            return np.asarray(scipy.special.softmax(scores, axis=1))
        return np.asarray(activation_named(self.output).value(np, scores))

    def amounts(self, scores: Floats, exposures: Floats | None = None) -> Floats:
        assert isinstance(self.task, Regression)
        rates = self.task.decode(self.outputs(scores), self.loss.quantiles)
        return rates if exposures is None else (rates.T * exposures).T

    def central(self, amounts: Floats) -> Floats:
        """From (rows, targets, quantiles) to the quantile that is nearest 0.5."""
        levels = self.loss.quantiles if amounts.shape[2] > 1 else [0.5]
        return amounts[:, :, np.abs(np.array(levels) - 0.5).argmin()]

    def decisions(self, scores: Floats) -> Floats:
        """For each class, or each label, a number that rises with the evidence for it.

        For a label, and for the lone output of two classes, above zero means yes.
        """
        if self.gives_probabilities:
            return scores
        return self.outputs(scores) - (0.5 if self.loss.targets == "real" else 0.0)

    def margins(self, scores: Floats) -> Floats:
        """The log-odds or, with no probabilities, the decisions. Two classes have one column.

        Each of more classes has its odds against the geometric mean of them all.
        """
        is_joint = self.gives_probabilities and len(self.task.names) == 1 and scores.shape[1] > 1
        values = self.log_probabilities(scores) if is_joint else self.decisions(scores)
        if self.is_binary and values.shape[1] == 2:
            return np.diff(values)
        return values - values.mean(axis=1, keepdims=True) if is_joint else values

    def choices(self, scores: Floats) -> NDArray[np.int64]:
        """(rows,) of class indices or, for several labels, (rows, labels) of 0 and 1."""
        if self.threshold is not None:
            return (self.probabilities(scores)[:, 1] >= self.threshold).astype(np.int64)
        decisions = self.decisions(scores)
        if len(self.task.names) > 1:
            return (decisions > 0).astype(np.int64)
        if decisions.shape[1] > 1:
            return decisions.argmax(axis=1)
        return (decisions[:, 0] > 0.0).astype(np.int64)

    def probabilities(self, scores: Floats) -> Floats:
        assert isinstance(self.task, Classification)
        return self.outputs(scores) if self.output == "softmax" else self.task.probabilities(scores)

    def log_probabilities(self, scores: Floats) -> Floats:
        assert isinstance(self.task, Classification)
        return self.task.log_probabilities(scores, self.output)

    def predictions(self, scores: Floats, exposures: Floats | None = None) -> Predictions:
        if isinstance(self.task, Regression):
            shape = len(scores), len(self.task.names), self.loss.outputs_per_target
            return Predictions(self.amounts(scores, exposures).reshape(shape))
        logs = self.log_probabilities(scores) if self.gives_probabilities else None
        evidence = self.margins(scores) if self.is_binary or logs is None else logs
        return Predictions(self.choices(scores), evidence, logs)
