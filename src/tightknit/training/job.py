"""What a fit is asked to do: its rows, its task and the user's settings."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from tightknit.data_checks.entities import Entities
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.settings import Settings
from tightknit.model.task import Task
from tightknit.tables.origin import Origin
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows
from tightknit.training.shared.training_set import RunOptions

if TYPE_CHECKING:
    from tightknit.training.fit import Fit, FitPlan
    from tightknit.training.plan.planner import Planner
    from tightknit.training.plan.profile import Profile
    from tightknit.training.task_hooks import TaskHooks


class Checkpoint:
    """The base class of checkpoints, which saves nothing. `CheckpointFile` saves to disk."""

    planner: "Planner | None" = None  # the planner that an old-format checkpoint needs, if any
    implied_settings: Mapping[str, Any] = {}  # those that keep an old-format run as it was
    seed: int | None = None  # of the stored run

    def stored_recipe(self, job: "Job", profile: "Profile") -> Recipe | None:
        """Return the saved hyperparameters if the settings and table shape match, or else None."""
        return None

    def resumed(self, plan: "FitPlan") -> "FitPlan":
        """Return the plan with the stored run's encoder and folds, if it is the same run."""
        return plan

    def note_rows(self, rows: Rows) -> None:
        """Add a chunk of streamed rows to the hash that identifies this run's data."""

    def keeping(self, fit: "Fit") -> AbstractContextManager[None]:
        """Return a context manager that restores the members' state, and saves it as they train."""
        return nullcontext()


NO_CHECKPOINT = Checkpoint()


@dataclass(frozen=True)
class Job:
    """The input of a `Planner`: rows that are ready to train on, and the user's settings."""

    rows: Rows  # with an exposure, their targets are rates
    task: Task  # not yet fitted to the targets' scale
    hooks: "TaskHooks[Task]"
    settings: Settings  # checked. None means that the preset chooses.
    roles: ColumnRoles
    origin: Origin
    options: RunOptions
    validation: Rows | None = None  # X_val
    earlier: Model | None = None  # the model that training goes on from
    entities: Entities | None = None  # those that the rows were found to belong to
    checkpoint: Checkpoint = NO_CHECKPOINT
    callback: Callable[[dict[str, Any]], Any] | None = None

    @property
    def preset_settings(self) -> Settings:
        """The user's settings for the preset, with `validation_fraction=0` if X_val is given."""
        given = self.settings
        return given if self.validation is None else replace(given, validation_fraction=0.0)

    def side_job(self, rows: Rows, settings: Settings, share_of_time: float) -> "Job":
        """Return the job of an auxiliary fit, with no progress, X_val, checkpoint or callback.

        Its time limit is the fraction `share_of_time` of this job's.
        """
        time_limit = share_of_time * self.options.time_limit
        options = replace(self.options, verbose=False, time_limit=time_limit)
        job = replace(self, rows=replace(rows, unsampled=None), settings=settings, options=options)
        return replace(job, validation=None, checkpoint=NO_CHECKPOINT, callback=None)
