"""The steps of training that are specific to survival analysis."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from tightknit.core.losses import Hazard
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.settings import Settings
from tightknit.model.task import Head
from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows
from tightknit.tables.targets import Targets, matched_targets
from tightknit.tasks.survival.calibration import calibrate_hazards
from tightknit.tasks.survival.kaplan_meier import martingale_residuals
from tightknit.tasks.survival.outcomes import check_has_events
from tightknit.tasks.survival.presets import for_survival
from tightknit.tasks.survival.task import Survival
from tightknit.tasks.survival.timeline import Timeline
from tightknit.training.conflicts import Conflict
from tightknit.training.fit import Fit, Step
from tightknit.training.job import Job
from tightknit.training.plan.profile import Profile
from tightknit.training.task_hooks import TaskHooks


@dataclass(frozen=True)
class SurvivalHooks(TaskHooks[Survival]):
    """Survival's training hooks: the timeline, the folds' strata and the calibration."""

    compares_slopes = False  # Recent rows have had less time to show a column's effect.

    def new_task(self, rows: Rows) -> Survival:
        check_has_events(rows.y, "y")
        return Survival(rows.y.names, Head(Hazard.name), Timeline.fit(rows.y.values, rows.weights))

    def warm_task(self, earlier: Model, rows: Rows) -> Survival:
        task = cast(Survival, earlier.task)
        if matched_targets(task.names, rows.y)[:, 0].max() > task.timeline.end:
            warn(
                f"A warm start keeps the model's follow-up, which ends at {task.timeline.end:g}, "
                "so later events count as censored. To learn them, leave out "
                f"{option('warm_start')}."
            )
        return task

    def prepared(self, task: Survival, rows: Rows, roles: ColumnRoles, name: str) -> Rows:
        check_has_events(rows.y, name)
        return rows

    def comparable(self, task: Survival, rows: Rows) -> Rows:
        residuals = martingale_residuals(rows.y.values)[:, None]
        return replace(rows, y=Targets(task.names[1:], residuals, True))

    def adapted(self, recipe: Recipe, given: Settings, table: Profile) -> Recipe:
        return for_survival(recipe, given, table)

    def conflicts(self, job: Job, task: Survival, recipe: Recipe) -> Iterator[Conflict]:
        for name in (name for name in ("loss", "output") if getattr(self.settings, name)):
            reason = (
                f"Survival takes no {option(name)}, since censored rows need its own likelihood"
            )
            yield Conflict(name, "survival", reason)

    def strata(self, task: Survival, rows: Rows) -> NDArray[np.intp]:
        """Return the interval of each row's event, counted from 1, or 0 if it is censored."""
        durations, events = rows.y.values.T
        intervals = np.searchsorted(task.timeline.times[task.timeline.edges], durations)
        return np.where(events == 1, intervals + 1, 0)

    def calibration(self, recipe: Recipe) -> Step:
        return calibrate_hazards

    def steps_before_scoring(self, recipe: Recipe) -> list[Step]:
        return [_use_kaplan_meier]


def _use_kaplan_meier(fit: Fit) -> None:
    """Make the Kaplan-Meier curve the constant prediction that the scores are compared with."""
    if not fit.job.earlier:  # whose timeline is of other rows
        log_odds = cast(Survival, fit.model.task).timeline.log_odds
        fit.model = replace(fit.model, constant_scores=log_odds)
