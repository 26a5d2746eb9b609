"""All that is settled before any weights exist."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tightknit.backends.choice import Hardware
from tightknit.core.data import DataSet
from tightknit.models.baseline import Baseline
from tightknit.models.checkpoint import Checkpoint
from tightknit.models.effects import add_effects
from tightknit.models.fingerprint import Digests
from tightknit.models.member import Course
from tightknit.models.presets import Profile, choose_recipe
from tightknit.models.recipe import Recipe
from tightknit.models.reins import Reins
from tightknit.models.remainder import Remainder
from tightknit.models.rows import Rows
from tightknit.models.tasks import Classification, Regression, Task
from tightknit.runtime.checks import check_limit
from tightknit.tables.encoder import Encoder


@dataclass(frozen=True)
class Conditions:
    """How a fit is run, as against what is fitted."""

    seed: int
    n_threads: int
    time_limit: float = math.inf
    verbose: bool = False
    device: str = "cpu"

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.n_threads, self.device)


class Setup(NamedTuple):
    rows: Rows
    recipe: Recipe
    encoder: Encoder
    task: Task
    reins: Reins | None = None  # on real targets


def prepare(
    rows: Rows,
    classes: Classification | None,
    settings: dict[str, Any],
    has_validation: bool = False,
    more_to_come: bool = False,
    n_further: int = 0,
    checkpoint: Checkpoint | None = None,
) -> Setup:
    """`rows` are a sample of the table, if it has `n_further` more."""
    shape = len(rows.table) + n_further, len(rows.table.schema.kinds)
    profile = Profile(*shape, has_validation=has_validation)
    for column in rows.table.categories:
        check_limit("categories in one column", len(column.labels), "Leave identifiers out.")
    check_limit("members", settings.get("n_members", 1))
    if classes:
        check_limit("classes", len(classes.classes), "Are they amounts, for regression?")
        profile = replace(profile, n_classes=len(classes.classes), multilabel=classes.multilabel)
        profile = replace(profile, balance=classes.balance(rows.y.values))
    recipe = (checkpoint.choose_recipe if checkpoint else choose_recipe)(settings, profile)
    if more_to_come:  # no calibration will undo it
        recipe = replace(recipe, smoothing=0.0)
    encoder = Encoder.fit(rows.table, recipe.style, more_to_come)
    if classes:
        return Setup(rows, recipe, encoder, classes)
    reins = Reins(rows.y.values)
    rows = reins.applied(rows)
    reins.warn()
    y = rows.y
    task = Regression.fit(y.names, y.flat, y.values, recipe.make_loss(), recipe.output)
    if more_to_come:
        task = replace(task, scales=np.where(task.scales > 0, task.scales, abs(task.centres) + 1))
    return Setup(rows, recipe, encoder, task, reins)


def make_course(rows: Rows, recipe: Recipe, encoder: Encoder, task: Task, device: str) -> Course:
    architecture, loss = recipe.make_architecture(encoder, task), recipe.make_loss(task)
    data = rows.encoded(encoder, task, loss, recipe.dtype)
    baseline = Baseline(architecture, loss, data)
    return Course(recipe, architecture, loss, data, baseline, rows.weight_unit, device=device)


def full_course(
    setup: Setup,
    validation: Rows | None,
    remainder: Remainder | None,
    conditions: Conditions,
    digests: Digests | None,
) -> tuple[Encoder, Course]:
    """The encoder gains the categories' effects. `digests` is shown every row."""
    rows, recipe, encoder, task, reins = setup
    if remainder:
        remainder.check_room(recipe, recipe.make_architecture(encoder, task), len(rows.table))
    course = make_course(rows, recipe, encoder, task, conditions.device)
    encoder, data = add_effects(encoder, rows, course, conditions.seed, conditions.n_threads)
    encoder = remainder.ranks.agreed(encoder) if remainder else encoder
    course = replace(course, architecture=recipe.make_architecture(encoder, task), data=data)
    if digests:
        digests.add(rows)
    if validation is not None:
        watched = validation.encoded(encoder, task, course.loss, recipe.dtype, "y_val")
        course = replace(course, validation=watched)
        if digests:
            digests.add(validation, "the validation rows")
    if remainder is None:
        return encoder, course

    def encode(piece: Rows) -> DataSet:
        if digests:
            digests.add(piece)
        piece = reins.applied(piece) if reins else piece
        return piece.encoded(encoder, task, course.loss, recipe.dtype, "y", course.weight_unit)

    stored = remainder.stored(encode, data, rows.own, sum(course.architecture.widths[1:]))
    if reins:
        reins.warn()
    return encoder, replace(course, remainder=stored)
