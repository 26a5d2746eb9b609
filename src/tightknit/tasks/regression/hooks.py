"""The steps of training that are specific to regression."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import and_
from typing import Any, cast

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.core.losses import LOSSES, REAL_LOSSES
from tightknit.core.missing_targets import known_values
from tightknit.core.own_losses import check_loss, make_loss
from tightknit.data_checks.outliers import TargetClipper, warn_of_lone_values
from tightknit.metrics.own_metric import MetricFunction
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.task import Head
from tightknit.runtime.diagnostics import InputError, option
from tightknit.tables.disclosure import safe_to_average
from tightknit.tables.roles import ColumnRoles, as_rates, with_any_exposure
from tightknit.tables.rows import Rows
from tightknit.tables.targets import matched_targets
from tightknit.tasks.regression.bias_correction import correct_bias
from tightknit.tasks.regression.noise import fit_error_bars
from tightknit.tasks.regression.own_metric import probed
from tightknit.tasks.regression.settings import RegressorSettings
from tightknit.tasks.regression.task import Regression
from tightknit.training.conflicts import Conflict
from tightknit.training.fit import Step
from tightknit.training.job import Job
from tightknit.training.task_hooks import TaskHooks

_OWNERS = {kind.setting: name for name, kind in LOSSES.items() if kind.setting}  # parameter: loss
_STRAY_NEGATIVES = 0.05  # the share of further rows that may be negative under a soft floor


def _may_soften(head: Head, solver: str | None) -> bool:
    """Return whether a soft floor is possible: for means, but not under Levenberg-Marquardt."""
    return head.unscaled_loss.is_least_squares and head.output == "identity" and solver != "lm"


@dataclass(frozen=True)
class RealHooks(TaskHooks[Regression]):
    """Regression's training hooks: the loss, target scaling, bias correction and error bars."""

    settings: RegressorSettings

    def new_task(self, rows: Rows) -> Regression:
        names, flat, exposure = rows.y.names, rows.y.flat, self.settings.exposure
        centres, scales = np.zeros(len(names)), np.ones(len(names))
        task = Regression(names, self._head(Head(), None), flat, centres, scales, exposure=exposure)
        return self._with_own_metric(task, rows)

    def warm_task(self, earlier: Model, rows: Rows) -> Regression:
        old = cast(Regression, earlier.task)
        head = self._head(old.head, old.head.loss)
        soft_floors = old.soft_floors if _may_soften(head, self.settings.solver) else ()
        task = replace(old, head=head, uncertainty=None, soft_floors=soft_floors)
        return self._with_own_metric(task, rows)

    def _with_own_metric(self, task: Regression, rows: Rows) -> Regression:
        if not isinstance(given := self.settings.metric, MetricFunction):
            return replace(task, own_metric=None)
        return replace(task, own_metric=probed(task, given, matched_targets(task.names, rows.y)))

    @property
    def _loss_parameters(self) -> dict[str, Any]:
        values = {name: getattr(self.settings, name) for name in _OWNERS}
        return {name: value for name, value in values.items() if value is not None}

    def _head(self, old: Head, inherited: str | None) -> Head:
        """Return the loss, its parameter and the output function that the settings ask for.

        In a warm start, an unset loss is the one named `inherited`, and an unset parameter comes
        from `old`.
        """
        given = self.settings
        parameters = old.parameters | self._loss_parameters
        needs_squared = given.output is not None or given.preset == "smooth"
        usual = "absolute" if given.metric == "mae" and not needs_squared else "squared"
        implied = max(map(_OWNERS.__getitem__, parameters), default=usual)
        name = check_loss("for regression, loss", given.loss or inherited or implied, REAL_LOSSES)
        # Another loss's parameter is dropped here. If the user gave it, it is a conflict.
        parameters = {k: value for k, value in parameters.items() if _OWNERS[k] == name}
        loss = make_loss(name, parameters | {"output": given.output})
        loss.check_output(output := str(given.output or loss.output or "identity"))
        parameters |= {"quantiles": loss.quantiles} if loss.quantiles else {}
        return Head(name, output, parameters)

    def prepared(self, task: Regression, rows: Rows, roles: ColumnRoles, name: str) -> Rows:
        """Check that the loss allows the targets, and return the rows to train on.

        With an exposure column, the targets are divided by it, and rows of zero exposure are
        dropped.
        """

        def checked(piece: Rows) -> Rows:
            with piece.places.cited():
                task.head.unscaled_loss.check_targets(name, piece.y.values)
            return piece

        if (column := roles.exposure) is None:
            return rows.changed(checked)
        rows = rows.changed(partial(with_any_exposure, column=column)).changed(checked)
        if not len(rows):
            raise InputError(f"Every row's {option('exposure')} is 0.")
        # A rate's variance falls as 1 / exposure, and the quantile loss goes with its square root.
        power = 0.5 if task.head.unscaled_loss.quantiles else 1.0
        return rows.changed(partial(as_rates, column=column, power=power))

    def target_profile(self, task: Regression, rows: Rows) -> dict[str, Any]:
        return {"zeros": float(np.mean(known_values(rows.y.values) == 0))}

    def conflicts(self, job: Job, task: Regression, recipe: Recipe) -> Iterator[Conflict]:
        if job.roles.exposure is not None and job.roles.exposure == job.roles.time:
            reason = f"The {option('exposure')} cannot also be the {option('time_column')}"
            yield Conflict("time_column", "exposure", reason)
        for name in (name for name in self._loss_parameters if name not in task.head.parameters):
            reason = f"{option(name)} belongs to {option('loss', _OWNERS[name])}"
            yield Conflict(name, "loss", f"{reason}, and the loss is {task.head.loss!r}")
        if job.earlier and self.settings.warm_start:
            kept, levels = job.earlier.settings, task.head.parameters.get("quantiles")
            # A lone quantile can start from the mean.
            is_alike = "quantiles" not in kept and task.outputs_per_target == 1
            changed = {"quantiles": levels != kept.get("quantiles") and not is_alike}
            changed["exposure"] = self.settings.exposure not in (None, kept["exposure"])
            for name in filter(changed.get, changed):
                reason = (
                    f"{option('warm_start')} cannot change {option(name)} from {kept.get(name)!r}"
                )
                yield Conflict("warm_start", name, reason)

    def clipper(self, rows: Rows) -> TargetClipper:
        return TargetClipper(rows.y.values)

    def fitted(
        self, task: Regression, rows: Rows, recipe: Recipe, more_to_come: bool = False
    ) -> Regression:
        if more_to_come:  # A target that is constant so far still gets a scale.
            task = task.scaled_to(safe_to_average(rows.y.values), has_floors=False)
            scales = np.where(task.scales > 0, task.scales, abs(task.centres) + 1)
            return replace(task, scales=scales)
        if task.head.unscaled_loss.is_least_squares:
            warn_of_lone_values(rows)
        # In column order, a target with its own members rounds exactly as in a single-target fit.
        is_apart = recipe.for_member(0).target is not None
        values = np.asfortranarray(rows.y.values) if is_apart else rows.y.values
        may_soften = _may_soften(task.head, recipe.solver)
        return task.scaled_to(safe_to_average(values), recipe.auto_architecture, may_soften)

    def continued(self, task: Regression, rows: Rows) -> Regression:
        """Return the fitted task, updated for further training on `rows`.

        A target that is negative in these rows is no longer clipped at zero. Lifting a soft floor
        changes every small prediction, so a few refunds do not. Error bars that rely on posterior
        samples of the old weights are discarded.
        """
        is_negative = matched_targets(task.names, rows.y) < 0
        strays = np.where(task.floor_depths, max(1, _STRAY_NEGATIVES * len(is_negative)), 0)
        holds = (is_negative.sum(axis=0) <= strays).tolist()
        floors = tuple(map(and_, task.floors, holds))
        soft_floors = tuple(map(and_, task.soft_floors, holds))
        task = replace(task, floors=floors, soft_floors=soft_floors * any(soft_floors))
        is_stale = task.uncertainty and task.uncertainty.draws
        return replace(task, uncertainty=None if is_stale else task.uncertainty)

    def final_steps(self, recipe: Recipe) -> list[Step]:
        # Under the marginal likelihood, the error may be far smaller than any shift.
        is_corrected = recipe.auto_architecture and not recipe.by_evidence
        return [correct_bias, fit_error_bars] if is_corrected else [fit_error_bars]

    def distilled(
        self, teacher: Model, ours: Floats, theirs: Floats
    ) -> tuple[Regression, dict[str, float]]:
        task, facts = super().distilled(teacher, ours, theirs)
        gaps = (task.predict(ours) - task.predict(theirs)) / task.divisors.max()
        facts["rms_difference"] = gap = float(np.sqrt(np.mean(gaps**2)) * task.divisors.max())
        error = teacher.held_out_scores.get("network", {}).get("rmse")
        if error and task.exposure is None:
            facts["added_error"] = float(np.hypot(1, gap / error) - 1)
        if not (bars := task.uncertainty) or bars.draws:
            return replace(task, uncertainty=None), facts
        added = np.mean(np.square(task.outputs(ours) - task.outputs(theirs)), axis=0)
        pairs = zip(bars.noises, added, strict=True)
        noises = tuple(replace(noise, variances=noise.variances + more) for noise, more in pairs)
        return replace(task, uncertainty=replace(bars, noises=noises)), facts
