"""What is predicted: how targets are put to a network, and how its scores are read back."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.array_checks import refuse_cells
from tightknit.core.arrays import Floats
from tightknit.core.losses import Loss
from tightknit.runtime.diagnostics import listing
from tightknit.runtime.stored_names import stored
from tightknit.tables.kinds import label_of, without_zeros
from tightknit.tables.targets import Targets, numbered_names, read_labels
from tightknit.tasks.regression.skewed_targets import (
    bent,
    best_bend,
    is_amount,
    straightened,
    winsorised,
)

_SIGNS = np.array([1.0, -1.0])
_LABEL_KINDS = {"b": "boolean", "i": "number", "u": "number", "f": "number"}


@stored("classification", "names classes")
@dataclass(frozen=True)
class Classification:
    """One of several classes or, with several names, a yes or a no for each."""

    names: tuple[str, ...]
    classes: NDArray[Any]

    @property
    def multilabel(self) -> bool:
        return len(self.names) > 1

    @classmethod
    def fit(cls, y: Targets, listed: Any = None) -> "Classification":
        """The classes are those that are `listed`, or else those of y."""
        if len(y.names) > 1:
            return cls(y.names, np.arange(len(y.names)))
        classes = np.unique(y.values if listed is None else read_labels(listed, "classes").values)
        if len(classes) < 2:
            raise ValueError(
                f"y holds only one class, {classes.tolist()[0]!r}; it needs two or more."
            )
        return cls(y.names, classes)

    @property
    def kind(self) -> str:
        """Of the targets' columns, in a file."""
        kind = _LABEL_KINDS.get(self.classes.dtype.kind, "category")
        return "boolean" if self.multilabel else kind

    def check(self) -> None:
        if self.classes.ndim != 1 or (self.multilabel and len(self.classes) != len(self.names)):
            raise ValueError("its classes do not match its targets.")

    def n_outputs(self, loss: Loss) -> int:
        one_is_enough = len(self.classes) == 2 and loss.targets == "signs"
        return 1 if one_is_enough and not self.multilabel else len(self.classes)

    def indices(self, labels: NDArray[Any], name: str = "y") -> NDArray[np.intp]:
        """(rows, 1) of labels to (rows,) of their places in `classes`."""
        indices = self.places(labels)
        refuse_cells(name, labels, indices[:, None] < 0, "that is not one of the model's classes")
        return indices

    def places(self, labels: NDArray[Any]) -> NDArray[np.intp]:
        """As `indices`, with -1 for any other label. A file has only a class's spelling."""

        def spelling(label: Any) -> str:
            return without_zeros(label_of(label))

        distinct, inverse = np.unique(labels[:, 0], return_inverse=True)
        place = {label: i for i, label in enumerate(self.classes.tolist())}
        spelled = {spelling(label): i for i, label in enumerate(self.classes)}
        found = [place.get(label, spelled.get(spelling(label), -1)) for label in distinct.tolist()]
        return np.array(found, np.intp)[inverse]

    def balance(self, labels: NDArray[Any]) -> float:
        """The square of the geometric mean of the classes' sizes, over that of their mean."""
        if self.multilabel:
            shares = np.mean(labels != 0, axis=0)
            return float(np.mean(4 * shares * (1 - shares)))
        counts = np.unique(self.indices(labels), return_counts=True)[1]
        return float(np.exp(2 * np.mean(np.log(counts / counts.mean()))))

    def encode(self, labels: NDArray[Any], loss: Loss, name: str = "y") -> NDArray[Any]:
        if not self.multilabel:
            indices = self.indices(labels, name)[:, None]
            if loss.targets == "classes":
                return indices
            labels = (indices == np.arange(len(self.classes)))[:, -self.n_outputs(loss) :]
        return np.where(labels, np.int8(1), np.int8(-1 if loss.targets == "signs" else 0))

    def truth(self, targets: NDArray[Any], loss: Loss) -> NDArray[Any]:
        """From what `encode` gave to class indices or, for several labels, to 0 and 1."""
        if self.multilabel:
            return (targets > 0).astype(np.intp)
        if loss.targets == "classes":
            return targets[:, 0].astype(np.intp)
        return targets.argmax(axis=1) if targets.shape[1] > 1 else 1 * (targets[:, 0] > 0)

    def rescaled(self, scores: Floats, other: "Task", output: str) -> Floats:
        return scores

    def probabilities(self, scores: Floats) -> Floats:
        """Under the sigmoid output."""
        if scores.shape[1] > 1:
            return np.exp(self.log_probabilities(scores, "sigmoid"))
        odds = np.exp(np.minimum(scores * _SIGNS, 709))  # against each class, short of overflow
        return 1 / (1 + odds)

    def log_probabilities(self, scores: Floats, output: str) -> Floats:
        """From the last layer's s, so that they stay finite."""
        if output == "softmax":
            return np.asarray(scipy.special.log_softmax(scores, axis=1))
        if self.multilabel:
            return np.asarray(scipy.special.log_expit(scores))
        if scores.shape[1] == 1:
            return np.asarray(scipy.special.log_expit(np.hstack([-scores, scores])))
        against_the_rest = scipy.special.log_expit(scores)
        return np.asarray(scipy.special.log_softmax(against_the_rest, axis=1))


@stored("regression", "names flat centres scales outputs_per_target floors bends")
@dataclass(frozen=True)
class Regression:
    """The network predicts (y - centre) / scale, so that the fit is the same in any units.

    For quantiles, a skewed y first becomes log(1 + y / bend), which moves no quantile.
    """

    names: tuple[str, ...]
    flat: bool  # predictions have no axis for the one target
    centres: Floats
    scales: Floats
    outputs_per_target: int = 1
    floors: tuple[bool, ...] = ()  # whether each target's predictions stop at zero
    bends: tuple[float, ...] = ()  # 0 for none

    kind = "number"

    @classmethod
    def fit(
        cls, y: Targets, loss: Loss, output: str, has_floors: bool = False, is_robust: bool = False
    ) -> "Regression":
        names, values, flat = y
        centres, scales = np.zeros(len(names)), np.ones(len(names))
        floors = tuple(map(is_amount, values.T)) if has_floors and output == "identity" else ()
        floors, bends = floors * any(floors), tuple[float, ...]()
        if loss.quantiles and floors:
            bends = tuple(
                best_bend(c) if floor else 0.0 for c, floor in zip(values.T, floors, strict=True)
            )
            values = bent(values, bends)
        if are_counts := loss.targets == "counts":
            scales = values.mean(axis=0)
        elif output == "identity":  # any other has a range of its own, which y is meant to be in
            usual = winsorised(values) if is_robust and not loss.is_least_squares else values
            size = np.maximum(np.abs(usual).max(axis=0), 1e-300)  # so that no square overflows
            shrunk = usual / size
            centres, scales = shrunk.mean(axis=0) * size, shrunk.std(axis=0) * size
            if loss.is_own:  # Round ones lose no digit, and let tables share compiled kernels.
                scales = np.ldexp(0.5, np.frexp(np.where(scales > 0, scales, size))[1])
                centres = np.round(centres / scales) * scales * (np.abs(centres) > 4 * scales)
                return cls(names, flat, centres, scales, 1, floors)
        # A constant target is predicted exactly, whatever the network says.
        scales = np.where(np.ptp(values, axis=0) > 0, scales, scales * are_counts)
        if output != "identity":
            scales = np.where(scales > 0, scales, 1.0)
        return cls(names, flat, centres, scales, loss.outputs_per_target, floors, bends)

    def check(self) -> None:
        if not self.centres.shape == self.scales.shape == (len(self.names),) or {
            len(self.floors),
            len(self.bends),
        } - {0, len(self.names)}:
            raise ValueError("its targets' scales do not match its targets.")

    def n_outputs(self, loss: Loss) -> int:
        return len(self.names) * self.outputs_per_target

    def encode(self, values: Floats, loss: Loss, name: str = "y") -> Floats:
        scaled = np.clip((bent(values, self.bends) - self.centres) / self.divisors, -1e15, 1e15)
        return np.repeat(scaled, self.outputs_per_target, axis=1)

    def truth(self, targets: NDArray[Any], loss: Loss) -> Floats:
        """From what `encode` gave back to (rows, targets), in their own units."""
        values = targets[:, :: self.outputs_per_target] * self.divisors + self.centres
        return straightened(values, self.bends)

    def rescaled(self, scores: Floats, other: "Task", output: str) -> Floats:
        """The scores under which this task predicts what the other does under `scores`."""
        assert isinstance(other, Regression)
        ratios = np.repeat(other.divisors / self.divisors, self.outputs_per_target)
        shifts = np.repeat((other.centres - self.centres) / self.divisors, self.outputs_per_target)
        return scores + np.log(ratios) if output == "exp" else scores * ratios + shifts

    def decode(self, outputs: Floats, quantiles: tuple[float, ...]) -> Floats:
        """(rows, targets, quantiles), less the axes that the caller has no use for."""
        values = outputs.reshape(len(outputs), len(self.names), self.outputs_per_target)
        if self.outputs_per_target > 1:
            # Sorting can only lower the quantile loss, and quantiles then never cross.
            values = np.sort(values, axis=2)[:, :, np.argsort(np.argsort(quantiles))]
        values = values * self.scales[:, None] + self.centres[:, None]
        if self.floors or self.bends:
            values = np.maximum(straightened(values, self.bends), self.least[:, None])
        if self.outputs_per_target == 1:
            return values[:, 0, 0] if self.flat else values[:, :, 0]
        return values[:, 0] if len(self.names) == 1 else values

    def admitting(self, values: Floats) -> "Regression":
        """With no floor for a target that has now been negative."""
        pairs = zip(self.floors, values.min(axis=0).tolist(), strict=False)
        return replace(self, floors=tuple(floor and least >= 0 for floor, least in pairs))

    @property
    def least(self) -> Floats:
        """Of each target's predictions."""
        return np.where(self.floors or [False] * len(self.names), 0.0, -np.inf)

    @property
    def divisors(self) -> Floats:
        return np.where(self.scales > 0, self.scales, 1.0)


Task = Classification | Regression


def target_values(task: Task, y: Targets, name: str = "y") -> NDArray[Any]:
    """y's columns in the task's order: by name, if both sides have names that overlap."""
    wanted, given = set(task.names), set(y.names)
    is_numbered = any(names == numbered_names(len(names)) for names in (task.names, y.names))
    if wanted <= given and len(wanted) == len(task.names) and not (is_numbered and wanted < given):
        return y.values[:, [y.names.index(target) for target in task.names]]
    if len(y.names) != len(task.names):
        raise ValueError(
            f"{name} has {len(y.names)} column(s), but the model has {len(task.names)}."
        )
    if wanted & given and wanted - given and not is_numbered:
        raise ValueError(f"{name} lacks the target {listing(sorted(wanted - given))}.")
    return y.values
