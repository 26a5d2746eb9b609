"""The methods through which a task, such as regression, customises training.

Each task subclasses `TaskHooks` in its own folder.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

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

if TYPE_CHECKING:
    from tightknit.training.plan.profile import Profile

T = TypeVar("T", bound=Task)


@dataclass(frozen=True)
class TaskHooks(Generic[T]):
    """The task-specific steps of a fit, listed roughly in the order in which they take effect.

    A subclass must define `new_task`. The other methods have defaults.
    """

    # Whether a column's slope on the `comparable` targets changes over time only by drift.
    compares_slopes: ClassVar[bool] = True

    settings: Settings  # the estimator's, checked

    def new_task(self, rows: Rows) -> T:
        """Return the task for these targets, with its loss and output function."""
        raise NotImplementedError

    def warm_task(self, earlier: Model, rows: Rows) -> T:
        """Return the task for a warm start from the model `earlier`, on the targets of `rows`."""
        return self.new_task(rows)

    def prepared(self, task: T, rows: Rows, roles: ColumnRoles, name: str) -> Rows:
        """Check the targets, and return the rows with any task-specific changes for training.

        `name` is what error messages call the targets: "y" or "y_val".
        """
        return rows

    def comparable(self, task: T, rows: Rows) -> Rows:
        """Return the rows with targets that can be compared from one row to another.

        The checks for entities and for drift in time use them, as does the screening of columns.
        """
        return rows

    def target_profile(self, task: T, rows: Rows) -> dict[str, Any]:
        """Return the fields of `Profile` that describe the targets."""
        return {}

    def adapted(self, recipe: Recipe, given: Settings, table: "Profile") -> Recipe:
        """Return the preset's recipe, adapted to the task. What is `given` must be kept."""
        return recipe

    def conflicts(self, job: Job, task: T, recipe: Recipe) -> Iterator[Conflict]:
        """Yield the conflicts between the task and the other features of a fit."""
        yield from ()

    def clipper(self, rows: Rows) -> TargetClipper:
        """Return the clipper of outlying targets. The default clips nothing."""
        return TargetClipper()

    def fitted(self, task: T, rows: Rows, recipe: Recipe, more_to_come: bool = False) -> T:
        """Return the task with its target scaling fitted to `rows`.

        `more_to_come` means that these rows are only the first batch, as in `partial_fit`.
        """
        return task

    def continued(self, task: T, rows: Rows) -> T:
        """Return an already fitted task, updated for further training on the new `rows`.

        For example, regression stops clipping predictions at zero once a target is negative.
        """
        return task

    def strata(self, task: T, rows: Rows) -> NDArray[np.intp] | None:
        """Return each row's stratum, if the folds are to be stratified."""
        return None

    def calibration(self, recipe: Recipe) -> Step | None:
        """Return a step to take the place of the usual calibration and linear blend, if any."""
        return None

    def steps_before_scoring(self, recipe: Recipe) -> list[Step]:
        """Return the task's postprocessing steps that run before `scores_` is computed."""
        return []

    def final_steps(self, recipe: Recipe) -> list[Step]:
        """Return the task's postprocessing steps that run last, after any refit on all rows."""
        return []

    def moved_outputs(self, old: T, new: T, values: Floats, is_bias: bool) -> Floats:
        """Adapt the last layer's `values` from the outputs of task `old` to those of `new`.

        This is for a warm start, which may add classes. `values` holds the biases if `is_bias`, and
        otherwise the weights.
        """
        return values

    def moved_encodings(self, old: T, new: T, values: Floats) -> Floats:
        """Adapt target encodings from the outputs of task `old` to those of `new`.

        This is for a warm start. `values` has shape (categories, outputs).
        """
        return values

    def distilled(self, teacher: Model, ours: Floats, theirs: Floats) -> tuple[T, dict[str, float]]:
        """Return the task of a distilled student model, and measures of its gap to the teacher.

        `ours` and `theirs` are the student's and the teacher's raw outputs on the same rows, which
        the student was not trained on.
        """
        task: Any = teacher.task
        return task, {}
