"""The check for settings and features that cannot be used together, listed in docs/conflicts.md.

An error always advises removing settings, never adding them, so following it cannot loop.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tightknit.core.activations import ACTIVATIONS, activation_named
from tightknit.core.formulas import is_formula
from tightknit.metrics.own_metric import MetricFunction
from tightknit.model.recipe import Recipe
from tightknit.runtime.diagnostics import InputError, option
from tightknit.solvers.catalogue import OPTIONS
from tightknit.training.job import Job

STEP_SETTINGS = "batch_size", "learning_rate", "schedule", "dropout", "weight_decay"
SMOOTH = option("preset", "smooth")


class Conflict(NamedTuple):
    """Two features that cannot be used together, and the reason.

    The error message advises removing the settings in `remedy`, or `feature` if that is empty.
    """

    feature: str
    other: str
    reason: str
    remedy: tuple[str, ...] = ()

    @property
    def left_out(self) -> tuple[str, ...]:
        """The settings to leave out. "partial_fit" stands for calling `fit` in its place."""
        return self.remedy or (self.feature,)

    def __str__(self) -> str:
        if self.left_out == ("partial_fit",):
            return f"{self.reason}. Call fit."
        return f"{self.reason}. Leave out {' and '.join(map(option, self.left_out))}."


class ConflictError(InputError):
    conflicts: list[Conflict]


def check_conflicts(job: Job, recipe: Recipe, more: Iterable[Conflict] = ()) -> None:
    """Raise one `ConflictError` listing any incompatible settings, including those in `more`."""
    checks = _of_validation, _of_metric, _of_solver, _of_smooth, _of_monotone
    found = [conflict for check in checks for conflict in check(job, recipe)]
    if found := [*found, *job.hooks.conflicts(job, job.task, recipe), *more]:
        error = ConflictError("\n".join(map(str, found)))
        error.conflicts = found
        raise error


def _of_validation(job: Job, recipe: Recipe) -> Iterator[Conflict]:
    has_groups, fraction = job.rows.groups is not None, option("validation_fraction")
    if job.validation is not None:
        given = {"validation_fraction": job.settings.validation_fraction, "groups": has_groups}
        for name in filter(given.get, given):
            reason = f"{option('X_val')} takes the place of {option(name)}"
            yield Conflict(name, "X_val", reason)
    elif not recipe.holdout_fraction and job.settings.validation_fraction == 0:
        # Groups have other uses in a stream, with a time column and in a warm start.
        if has_groups and not (job.rows.unsampled or job.earlier or job.roles.time is not None):
            reason = f"{option('groups')} is for choosing the held-out rows, but {fraction} is 0"
            yield Conflict("validation_fraction", "groups", reason)
        if job.settings.metric:
            reason = f"{option('metric')} needs held-out rows, but {fraction} is 0"
            yield Conflict("validation_fraction", "metric", reason)


def _of_metric(job: Job, recipe: Recipe) -> Iterator[Conflict]:
    name, task = job.settings.metric, job.task
    if name is not None and name not in task.metric_choices:
        given = "A function" if isinstance(name, MetricFunction) else option("metric", name)
        reason = (
            f"{given} does not suit {task.name} under the {task.head.loss} loss, "
            f"where {option('metric')} must be one of {', '.join(task.metric_choices)}"
        )
        if name not in task.metrics and not isinstance(name, MetricFunction):
            reason += ". A saved model keeps only the name of a function, so give any such again"
        yield Conflict("metric", "loss", reason)


def _of_solver(job: Job, recipe: Recipe) -> Iterator[Conflict]:
    given, loss, solver = job.settings, job.task.head.unscaled_loss, option("solver", recipe.solver)
    is_line_search = recipe.solver == "gd" and not given.learning_rate
    for name in (name for name in STEP_SETTINGS if getattr(given, name)):
        if name not in OPTIONS[recipe.solver]:
            yield Conflict(name, "solver", f"{solver} takes no {option(name)}")
        elif is_line_search and getattr(given, name) != "constant":
            reason = f"Under {solver}, {option(name)} needs a {option('learning_rate')}"
            yield Conflict(name, "solver", reason)
    if given.precision == "bfloat16" and "batch_size" not in OPTIONS[recipe.solver]:
        reason = f"{solver} compares values that are too close for bfloat16"
        yield Conflict("precision", "solver", reason)
    remedy = ("solver",) if given.solver or not job.earlier else ("warm_start",)
    if recipe.solver in ("newton", "lm") and (given.solver or recipe.preset != "smooth"):
        if loss.piecewise_linear:
            reason = f"{solver} needs curvature, and {option('loss', loss.name)} has none"
            yield Conflict("solver", "loss", reason, remedy)
        elif recipe.solver == "lm" and not (loss.is_least_squares or loss.is_own):
            reason = f"{solver} needs {option('loss', 'squared')}, not {loss.name!r}"
            yield Conflict("solver", "loss", reason, remedy)


def _of_smooth(job: Job, recipe: Recipe) -> Iterator[Conflict]:
    if recipe.preset != "smooth":
        return
    head = job.task.head
    if (job.task.target_type, head.loss, head.output) != ("numbers", "squared", "identity"):
        reason = f"{SMOOTH} is for regression under the squared loss, with no output function"
        was_smooth = job.earlier and job.earlier.recipe.preset == "smooth"
        yield Conflict("preset", "loss", reason, ("preset", "warm_start") if was_smooth else ())
    for name, needed in {"solver": "lm", "precision": "float64", "C": None}.items():
        if (value := getattr(job.settings, name)) not in (None, needed):
            reason = (
                f"{SMOOTH} takes no {option(name, value)}. It trains by Levenberg-Marquardt in "
                "float64, and the marginal likelihood sets its penalties"
            )
            yield Conflict(name, "preset", reason)


def _of_monotone(job: Job, recipe: Recipe) -> Iterator[Conflict]:
    roles, given, output = job.roles, job.settings, job.task.head.output
    for name, column in {"time_column": roles.time, "exposure": roles.exposure}.items():
        if column in roles.monotone:
            reason = f"{option('monotone')} cannot name the column that is the {option(name)}"
            yield Conflict("monotone", name, reason)
    if not roles.monotone:
        return

    def broken_by(name: str, cause: str, *remedy: str) -> Conflict:
        reason = f"{option('monotone')} cannot be guaranteed with {cause}"
        return Conflict("monotone", name, reason, () if job.earlier else remedy)

    if "batch_size" not in OPTIONS[recipe.solver]:
        is_given = {"solver": given.solver, "preset": recipe.preset == "smooth"}
        solver = SMOOTH if is_given["preset"] else option("solver", recipe.solver)
        cause = f"{solver}, which does not project onto the constraints"
        yield broken_by("solver", cause, *filter(is_given.get, is_given))
    activations: list[Any] = (
        list(np.ravel(recipe.activation)) if given.activation or job.earlier else []
    )
    for name, functions in (("activation", activations), ("output", [output])):
        # A hidden unit's mix keeps it rising, whatever its built-in activation.
        plain = functions if name == "output" or (recipe.hidden and not recipe.enriched) else []
        bent = [f for f in plain if f in ACTIVATIONS and activation_named(f).slopes[0] < 0]
        if any(map(is_formula, functions)):
            yield broken_by(name, "a formula of your own, which cannot be proved to rise", name)
        elif bent:
            yield broken_by(name, f"{bent[0]}, which falls before it rises", name)
