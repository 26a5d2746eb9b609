"""A trained model: plain data, and the way from a table to predictions."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import make_backend
from tightknit.backends.reference import Reference
from tightknit.core.architecture import Architecture
from tightknit.core.backend import Depth
from tightknit.core.losses import Loss
from tightknit.models.readout import Readout
from tightknit.models.recipe import Recipe
from tightknit.models.tasks import Classification, Task
from tightknit.solvers.solver import State
from tightknit.tables.encoder import Encoder
from tightknit.tables.table import Table

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Model:
    recipe: Recipe
    encoder: Encoder
    task: Task
    members: NDArray[np.floating]  # a theta in each row
    # A row for each epoch of each member: member, epoch, training loss, validation loss, seconds.
    history: Floats
    stop_reason: str
    seed: int
    solver_states: tuple[State, ...] = ()  # for each member, once training has gone on in pieces
    readout: Readout | None = None
    notes: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def architecture(self) -> Architecture:
        return self.recipe.make_architecture(self.encoder, self.task)

    def check(self) -> None:
        """That the parts fit each other, for a model that came from a file."""
        self.encoder.check()
        self.task.check()
        self.recipe.make_loss(self.task).check_output(self.recipe.output)
        shape = self.recipe.n_members, self.architecture.n_parameters
        if self.members.shape != shape or self.members.dtype != self.recipe.dtype:
            raise ValueError(f"its weights have shape {self.members.shape}, and it needs {shape}.")
        if (
            self.members.dtype not in (np.float32, np.float64)
            or not np.isfinite(self.members).all()
        ):
            raise ValueError("its weights are not finite float32 or float64 numbers.")
        if self.readout:
            self.readout.check(self.encoder.n_direct, self.architecture.widths[-1])

    def scores(self, table: Table, n_jobs: int | None) -> Floats:
        """The last layer's s: the mean of the members', through the readout."""
        features = self.encoder.transform(table, self.recipe.dtype)
        first, *others = self.predictors("scores", n_jobs)
        total = first(features).astype(np.float64)
        for predict in others:
            total += predict(features)
        total /= len(self.members)
        return self.readout.apply(total, features) if self.readout else total

    def outputs(self, table: Table, n_jobs: int | None) -> Floats:
        reference = Reference(self.architecture, Loss("squared"), np.dtype(np.float64))
        return np.asarray(reference.apply_output(self.recipe.output, self.scores(table, n_jobs)))

    def log_probabilities(self, table: Table, n_jobs: int | None) -> Floats:
        assert isinstance(self.task, Classification)
        return self.task.log_probabilities(self.scores(table, n_jobs), self.recipe.output)

    def features(self, table: Table, n_jobs: int | None) -> NDArray[np.floating]:
        """The members' last hidden layers, side by side."""
        inputs = self.encoder.transform(table, self.recipe.dtype)
        return np.hstack([predict(inputs) for predict in self.predictors("features", n_jobs)])

    def predictors(self, depth: Depth, n_jobs: int | None) -> list[Callable[[Any], NDArray[Any]]]:
        if (depth, n_jobs) not in self._predictors:
            recipe = self.recipe
            backend = make_backend(self.architecture, recipe.make_loss(), recipe.dtype, n_jobs)
            self._predictors[depth, n_jobs] = [backend.predictor(m, depth) for m in self.members]
        return self._predictors[depth, n_jobs]

    @cached_property
    def _predictors(self) -> dict[tuple[Depth, int | None], list[Callable[[Any], NDArray[Any]]]]:
        return {}
