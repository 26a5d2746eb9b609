"""A trained model: plain data, and the way from a table to predictions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tightknit.backends.choice import Hardware, make_backend
from tightknit.backends.reference.backend import Reference
from tightknit.core.architecture import Architecture
from tightknit.core.array_checks import is_finite
from tightknit.core.arrays import Floats
from tightknit.core.backend import Depth, Predictor
from tightknit.core.losses import Squared
from tightknit.models.origin import Origin
from tightknit.models.readout import Readout
from tightknit.models.recipe import Recipe
from tightknit.models.tasks import Classification, Regression, Task
from tightknit.solvers.solver import State
from tightknit.tables.convert import as_table
from tightknit.tables.encoder import Encoder
from tightknit.tables.table import Kind, Table

_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    encoder: Encoder
    task: Task
    thetas: NDArray[np.floating]  # a row for each member
    constant_scores: Floats  # of the best constant prediction on the training rows
    # A row for each epoch of each member: member, epoch, training loss, validation loss, seconds.
    history: Floats
    stop_reason: str
    seed: int
    solver_states: tuple[State, ...] = ()  # for each member, once training has gone on in pieces
    readout: Readout | None = None
    origin: Origin = field(default_factory=Origin)
    appraisal: dict[str, Any] | None = None  # the `rows` that were held out, and `results` on them

    @cached_property
    def architecture(self) -> Architecture:
        return self.recipe.make_architecture(self.encoder, self.task)

    @property
    def columns(self) -> dict[str, Kind]:
        return self.encoder.schema.by_name()

    @property
    def row_bytes(self) -> int:
        """About the memory that predicting one row takes."""
        n_features = 0 if self.encoder.is_sparse else self.architecture.n_features
        return 4 * n_features + 16 * self.architecture.widths[-1]

    def check(self) -> None:
        """That the parts fit each other, for a model that came from a file."""
        self.encoder.check()
        self.task.check()
        self.recipe.make_loss(self.task).check_output(self.recipe.output)
        shape = self.recipe.n_members, self.architecture.n_parameters
        if self.thetas.shape != shape or self.thetas.dtype != self.recipe.dtype:
            raise ValueError(f"its weights have shape {self.thetas.shape}, and it needs {shape}.")
        if self.thetas.dtype not in (np.float32, np.float64) or not is_finite(self.thetas):
            raise ValueError("its weights are not finite float32 or float64 numbers.")
        if self.history.shape[1:] != (5,) or not isinstance(self.origin, Origin):
            raise ValueError("its history or its origin has the wrong form.")
        if self.constant_scores.shape != self.architecture.widths[-1:]:
            raise ValueError("its constant prediction does not match its network.")
        if self.readout:
            self.readout.check(self.encoder.n_direct, self.architecture.widths[-1])

    def scores(
        self, X: Any, hardware: Hardware, owner: str = "the model", softmax: bool = False
    ) -> Floats:
        """The last layer's s: the mean of the members', through the readout.

        X is whatever `as_table` reads for `owner`.
        """
        is_compiled = hardware.device == "cpu"
        if (
            is_compiled
            and type(X) is np.ndarray
            and X.shape[1:] == self._row_shape
            and X.dtype in _FLOATS
            and len(X)
        ):
            try:
                return self._pipeline(hardware, softmax)(X)
            except FloatingPointError:
                pass  # `as_table` names the cell
        table = as_table(X, self.encoder.schema, owner=owner)
        if is_compiled and self.encoder.reads_numbers_alone:
            return self._pipeline(hardware, softmax)(table.numbers)
        features = self.encoder.transform(table, self.recipe.dtype)
        scores = self.read_out(self.mean_scores(features, hardware), features)
        return np.asarray(special.softmax(scores, axis=1)) if softmax else scores

    def mean_scores(self, features: Any, hardware: Hardware) -> Floats:
        first, *others = self.predictors("scores", hardware)
        total = first(features).astype(np.float64)
        for predict in others:
            total += predict(features)
        return total / len(self.thetas)

    def read_out(self, scores: Floats, features: Any) -> Floats:
        return self.readout.apply(scores, features) if self.readout else scores

    @cached_property
    def gives_probabilities(self) -> bool:
        is_bounded = self.recipe.output in ("softmax", "sigmoid")
        return is_bounded and isinstance(self.task, Classification)

    def outputs(self, scores: Floats) -> Floats:
        if self.recipe.output == "identity":
            return scores
        reference = Reference(self.architecture, Squared(), np.dtype(np.float64))
        return np.asarray(reference.apply_output(self.recipe.output, scores))

    def amounts(self, scores: Floats) -> Floats:
        assert isinstance(self.task, Regression)
        return self.task.decode(self.outputs(scores), self.recipe.quantiles or ())

    def decisions(self, scores: Floats) -> Floats:
        """For each class, or each label, a number that rises with the evidence for it.

        For a label, and for the lone output of two classes, above zero means yes.
        """
        if self.gives_probabilities:
            return scores
        return self.outputs(scores) - (0.5 if self.recipe.loss == "squared" else 0.0)

    def choices(self, scores: Floats) -> NDArray[np.int64]:
        """(rows,) of class indices or, for several labels, (rows, labels) of 0 and 1."""
        decisions = self.decisions(scores)
        if len(self.task.names) > 1:
            return (decisions > 0).astype(np.int64)
        if decisions.shape[1] > 1:
            return decisions.argmax(axis=1)
        return (decisions[:, 0] > 0.0).astype(np.int64)

    def log_probabilities(self, scores: Floats) -> Floats:
        assert isinstance(self.task, Classification)
        return self.task.log_probabilities(scores, self.recipe.output)

    def features(self, table: Table, hardware: Hardware) -> NDArray[np.floating]:
        """The members' last hidden layers, side by side."""
        inputs = self.encoder.transform(table, self.recipe.dtype)
        return np.hstack([predict(inputs) for predict in self.predictors("features", hardware)])

    def predictors(self, depth: Depth, hardware: Hardware) -> list[Predictor]:
        if (depth, hardware) not in self._predictors:
            backend = self._backend(hardware)
            self._predictors[depth, hardware] = [backend.predictor(m, depth) for m in self.thetas]
        return self._predictors[depth, hardware]

    def _pipeline(self, hardware: Hardware, softmax: bool) -> Callable[[Any], Floats]:
        if (hardware, softmax) not in self._pipelines:
            from tightknit.backends.cpu.pipeline import Pipeline  # loads LLVM

            readout = self.readout or Readout(1.0, np.zeros_like(self.constant_scores))
            parts = self.encoder, self.thetas, (readout.gain, readout.shifts, readout.linear)
            self._pipelines[hardware, softmax] = Pipeline(self._backend(hardware), *parts, softmax)
        return self._pipelines[hardware, softmax]

    def _backend(self, hardware: Hardware) -> Any:
        return make_backend(
            self.architecture, self.recipe.make_loss(), self.recipe.dtype, *hardware
        )

    @cached_property
    def _row_shape(self) -> tuple[int] | None:
        """Of an array of floats that needs no reading, if there are such arrays."""
        kinds = self.encoder.schema.kinds
        is_plain = self.encoder.reads_numbers_alone and set(kinds) == {"number"}
        return (len(kinds),) if is_plain else None

    @cached_property
    def _predictors(self) -> dict[tuple[Depth, Hardware], list[Predictor]]:
        return {}

    @cached_property
    def _pipelines(self) -> dict[tuple[Hardware, bool], Callable[[Any], Floats]]:
        return {}
