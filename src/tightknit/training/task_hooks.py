"""The part that a task plays in training. Each task subclasses `TaskHooks` in its own folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.data_checks.outliers import TargetClipper
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.settings import Settings
from tightknit.model.task import Task
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows
from tightknit.training.conflicts import Conflict
from tightknit.training.fit import Step
from tightknit.training.job import Job

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class TaskHooks(Generic[T]):
    """What a planner asks of a task, in the order that it asks. Only `new_task` is required."""

    settings: Settings  # the estimator's, checked

    def new_task(self, rows: Rows) -> T:
        """Return the task for these targets, with its loss and output function."""
        raise NotImplementedError

    def warm_task(self, earlier: Model, rows: Rows) -> T:
        """Return the task for a warm start from that model, on these targets."""
        return self.new_task(rows)

    def prepared(self, task: T, rows: Rows, roles: ColumnRoles, name: str) -> Rows:
        """Return the rows as they are trained on, checked. `name` is "y" or "y_val"."""
        return rows

    def target_profile(self, task: T, rows: Rows) -> dict[str, Any]:
        """Return the fields of `Profile` that describe the targets."""
        return {}

    def conflicts(self, job: Job, task: T, recipe: Recipe) -> Iterator[Conflict]:
        """Yield the conflicts between the task and the other features of a fit."""
        yield from ()

    def clipper(self, rows: Rows) -> TargetClipper:
        """Return the clipper of outlying targets. The default clips nothing."""
        return TargetClipper()

    def fitted(self, task: T, rows: Rows, recipe: Recipe, more_to_come: bool = False) -> T:
        """Return the task fitted to the targets' scale. With `more_to_come`, rows will follow."""
        return task

    def continued(self, task: T, rows: Rows) -> T:
        """Return a fitted task, with anything that these further rows make untrue removed."""
        return task

    def strata(self, task: T, rows: Rows) -> NDArray[np.intp] | None:
        """Return each row's stratum, if the folds are to be stratified."""
        return None

    def steps_before_scoring(self, recipe: Recipe) -> list[Step]:
        """Return the postprocessors that `scores_` is to reflect."""
        return []

    def final_steps(self, recipe: Recipe) -> list[Step]:
        """Return the postprocessors that need the final weights."""
        return []

    def moved_outputs(self, old: T, new: T, values: Floats, is_bias: bool) -> Floats:
        """Return a last layer's weights or biases, rearranged for a warm start's outputs."""
        return values

    def moved_encodings(self, old: T, new: T, values: Floats) -> Floats:
        """Return target encodings, (categories, outputs), rearranged for a warm start's task."""
        return values

    def distilled(self, teacher: Model, ours: Floats, theirs: Floats) -> tuple[T, dict[str, float]]:
        """Return a student's task, and how far its scores are from the teacher's on unseen rows."""
        task: Any = teacher.task
        return task, {}
