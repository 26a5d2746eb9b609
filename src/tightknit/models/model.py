"""A trained model: plain data, and the way from a table to predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import make_backend
from tightknit.core.architecture import Architecture
from tightknit.core.backend import Depth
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

    def outputs(self, table: Table, n_jobs: int | None) -> Floats:
        """The mean of the members' outputs."""
        each = self._each_member(table, "outputs", n_jobs)
        total = next(each).astype(np.float64)
        for outputs in each:
            total += outputs
        return total / len(self.members)

    def log_probabilities(self, table: Table, n_jobs: int | None) -> Floats:
        """Of the mean of the members' probabilities."""
        assert isinstance(self.task, Classification)
        each = (
            self.task.log_probabilities(scores.astype(np.float64), self.recipe.output)
            for scores in self._each_member(table, "scores", n_jobs)
        )
        total = next(each)
        for logs in each:
            np.logaddexp(total, logs, out=total)
        return np.minimum(total - np.log(len(self.members)), 0)

    def features(self, table: Table, n_jobs: int | None) -> NDArray[np.floating]:
        """The members' last hidden layers, side by side."""
        return np.hstack(list(self._each_member(table, "features", n_jobs)))

    def predictors(self, depth: Depth, n_jobs: int | None) -> list[Callable[[Any], NDArray[Any]]]:
        if (depth, n_jobs) not in self._predictors:
            recipe = self.recipe
            backend = make_backend(self.architecture, recipe.make_loss(), recipe.dtype, n_jobs)
            self._predictors[depth, n_jobs] = [backend.predictor(m, depth) for m in self.members]
        return self._predictors[depth, n_jobs]

    @cached_property
    def _predictors(self) -> dict[tuple[Depth, int | None], list[Callable[[Any], NDArray[Any]]]]:
        return {}

    def _each_member(
        self, table: Table, depth: Depth, n_jobs: int | None
    ) -> Iterator[NDArray[Any]]:
        features = self.encoder.transform(table, self.recipe.dtype)
        return (predict(features) for predict in self.predictors(depth, n_jobs))
