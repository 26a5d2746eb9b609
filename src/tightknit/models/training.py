"""From rows and settings to a model."""

import math
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from tightknit.backends.choice import working_clock
from tightknit.backends.cpu.threads import blas_threads
from tightknit.core.limits import check_limit
from tightknit.models.baseline import Baseline
from tightknit.models.calibration import calibrate
from tightknit.models.effects import add_effects
from tightknit.models.ensemble import train_members
from tightknit.models.held_out import HeldOut, held_out_scores
from tightknit.models.member import Course, Member
from tightknit.models.model import Floats, Model
from tightknit.models.presets import Profile, choose_recipe
from tightknit.models.progress import showing_progress
from tightknit.models.recipe import Recipe
from tightknit.models.rows import Rows
from tightknit.models.splits import held_out_masks
from tightknit.models.tasks import Classification, Regression, Task, without_wild_values
from tightknit.solvers.driver import Deadline
from tightknit.tables.encoder import Encoder


@dataclass(frozen=True)
class Conditions:
    """How a fit is run, as against what is fitted."""

    seed: int
    n_threads: int
    time_limit: float = math.inf
    verbose: bool = False


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the best model so far."""

    def __init__(self, model: Model) -> None:
        self.model = model


def train(
    rows: Rows,
    classes: Classification | None,
    settings: dict[str, Any],
    conditions: Conditions,
    validation: Rows | None = None,
) -> tuple[Model, HeldOut]:
    """With no `classes`, the targets are real numbers."""
    deadline = Deadline(conditions.time_limit, working_clock)
    if validation is not None:
        if settings.get("validation_fraction") or rows.groups is not None:
            raise ValueError("X_val takes the place of validation_fraction and groups; give one.")
        settings = settings | {"validation_fraction": 0.0}
    rows, recipe, encoder, task = prepare(rows, classes, settings, validation is not None)
    course = make_course(rows, recipe, encoder, task)
    encoder, data = add_effects(encoder, rows, course, conditions.seed, conditions.n_threads)
    course = replace(course, architecture=recipe.make_architecture(encoder, task), data=data)
    if validation is not None:
        watched = validation.encoded(encoder, task, course.loss, recipe.dtype, "y_val")
        course = replace(course, validation=watched)
    members = _enrol(rows, course, task, conditions)

    def model_of(trained: list[Member]) -> Model:
        thetas = np.array([member.best.theta for member in trained], recipe.dtype)
        for member, theta in zip(trained, thetas, strict=True):
            member.best.theta = theta  # frees the copy
        reasons = [member.stop_reason for member in trained]
        reason = "time_limit" if len(trained) < len(members) else reasons[-1]
        reason = next((r for r in ("interrupted", "time_limit") if r in reasons), reason)
        used = replace(recipe, n_members=len(trained))
        constant, history = course.baseline.scores, history_of(trained)
        return Model(used, encoder, task, thetas, constant, history, reason, conditions.seed)

    try:
        with (
            blas_threads(max(1, conditions.n_threads // len(members))),
            showing_progress(conditions.verbose, len(members), recipe.epochs, deadline) as progress,
        ):
            for member in members:
                member.progress = progress
            trained = train_members(members, course, deadline, conditions.n_threads)
    except KeyboardInterrupt:
        begun = [member for member in members if member.best.theta is not None]
        if begun:
            finished = [member for member in begun if member.stop_reason != "interrupted"]
            raise Interrupted(
                replace(model_of(finished or begun), stop_reason="interrupted")
            ) from None
        raise
    try:
        return _finished(model_of(trained), trained, course, deadline, conditions.n_threads)
    except KeyboardInterrupt:
        raise Interrupted(replace(model_of(trained), stop_reason="interrupted")) from None


def _finished(
    model: Model, members: list[Member], course: Course, deadline: Deadline, n_threads: int
) -> tuple[Model, HeldOut]:
    """Makes the last use of the held-out rows."""
    recipe = course.recipe
    held_out = held_out_scores(model.predictors("scores", n_threads), members, course)
    if recipe.calibrated and held_out.is_unseen:
        readout, scores = calibrate(course, held_out, n_threads, with_linear=deadline.left > 0)
        model, held_out = replace(model, readout=readout), held_out._replace(scores=scores)
    course.baseline.warn_unless_beaten(held_out.scores, held_out.data)
    if recipe.refit and recipe.n_members == 1 and members[0].held_out is not None:
        theta = members[0].refit(course, deadline, n_threads)
        model = model if theta is None else replace(model, members=np.array([theta], recipe.dtype))
    return model, held_out


def prepare(
    rows: Rows,
    classes: Classification | None,
    settings: dict[str, Any],
    has_validation: bool = False,
    more_to_come: bool = False,
) -> tuple[Rows, Recipe, Encoder, Task]:
    """All that is settled before any weights exist."""
    profile = Profile(len(rows.table), len(rows.table.schema.kinds), has_validation=has_validation)
    for column in rows.table.categories:
        check_limit("categories in one column", len(column.labels), "Leave identifiers out.")
    check_limit("members", settings.get("n_members", 1))
    if classes:
        check_limit("classes", len(classes.classes), "Are they amounts, for regression?")
        profile = replace(profile, n_classes=len(classes.classes), multilabel=classes.multilabel)
        profile = replace(profile, balance=classes.balance(rows.y.values))
    recipe = choose_recipe(settings, profile)
    if more_to_come:  # no calibration will undo it
        recipe = replace(recipe, smoothing=0.0)
    encoder = Encoder.fit(rows.table, recipe.encoding, more_to_come)
    if classes:
        return rows, recipe, encoder, classes
    y = rows.y._replace(values=without_wild_values(rows.y.values, rows.numbers))
    task = Regression.fit(y.names, y.flat, y.values, recipe.make_loss(), recipe.output)
    if more_to_come:
        task = replace(task, scales=np.where(task.scales > 0, task.scales, abs(task.centres) + 1))
    return replace(rows, y=y), recipe, encoder, task


def make_course(rows: Rows, recipe: Recipe, encoder: Encoder, task: Task) -> Course:
    architecture, loss = recipe.make_architecture(encoder, task), recipe.make_loss(task)
    data = rows.encoded(encoder, task, loss, recipe.dtype)
    baseline = Baseline(architecture, loss, data)
    return Course(recipe, architecture, loss, data, baseline, rows.weight_unit)


def history_of(members: list[Member], epochs_before: int = 0) -> Floats:
    records = [
        (i, epochs_before + epoch, loss, np.nan if held_out is None else held_out, seconds)
        for i, member in enumerate(members)
        for epoch, loss, held_out, seconds in member.history
    ]
    return np.array(records, np.float64).reshape(-1, 5)


def new_members(n_members: int, seed: int) -> list[Member]:
    seeds = np.random.default_rng(seed).integers(2**63, size=n_members).tolist()
    return [Member(number, own) for number, own in enumerate(seeds)]


def _enrol(rows: Rows, course: Course, task: Task, conditions: Conditions) -> list[Member]:
    """The members, each with the rows that it holds out."""
    recipe = course.recipe
    members = new_members(recipe.n_members, conditions.seed)
    if recipe.validation_fraction == 0:
        if rows.groups is not None:
            raise ValueError("groups decide which rows are held out, but validation_fraction is 0.")
        return members
    single_label = isinstance(task, Classification) and not task.multilabel
    strata = task.indices(rows.y.values) if single_label else None  # type: ignore[union-attr]
    generator = np.random.default_rng([conditions.seed, 1])
    masks = held_out_masks(
        len(course.data), recipe.validation_fraction, generator, strata, rows.groups
    )
    for member, mask in zip(members, islice(masks, len(members)), strict=True):
        member.held_out = mask if mask.any() else None
    return members
