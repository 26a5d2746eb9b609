"""From rows and settings to a model."""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from tightknit.backends.choice import clock_of
from tightknit.core.arrays import Floats
from tightknit.models.calibration import calibrate
from tightknit.models.checkpoint import Checkpoint
from tightknit.models.ensemble import train_members
from tightknit.models.fingerprint import Digests, Fingerprint
from tightknit.models.held_out import HeldOut, held_out_scores
from tightknit.models.member import Course, Member
from tightknit.models.model import Model
from tightknit.models.preparation import Conditions, Setup, full_course, prepare
from tightknit.models.progress import showing_progress
from tightknit.models.recipe import SETTINGS
from tightknit.models.remainder import Remainder
from tightknit.models.rows import Rows
from tightknit.models.splits import held_out_masks
from tightknit.models.tasks import Classification, Task
from tightknit.runtime.ranks import ALONE
from tightknit.runtime.threads import blas_threads
from tightknit.solvers.driver import Deadline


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
    remainder: Remainder | None = None,
    checkpoint: Checkpoint | None = None,
) -> tuple[Model, HeldOut]:
    """With no `classes`, the targets are real numbers. With a `remainder`, `rows` are a sample."""
    ranks = remainder.ranks if remainder else ALONE
    deadline = Deadline(conditions.time_limit, clock_of(ranks))
    if validation is not None:
        if settings.get("validation_fraction") or rows.groups is not None:
            raise ValueError("X_val takes the place of validation_fraction and groups; give one.")
        settings = settings | {"validation_fraction": 0.0}
    n_further = sum(ranks.gathered(remainder.n_rows)) if remainder else 0
    setup = prepare(
        rows, classes, settings, validation is not None, n_further=n_further, checkpoint=checkpoint
    )
    digests = Digests() if checkpoint else None
    encoder, course = full_course(setup, validation, remainder, conditions, digests)
    recipe, task = setup.recipe, setup.task
    members = _enrol(setup.rows, course, task, conditions)
    keeping: AbstractContextManager[None] = nullcontext()
    if checkpoint and digests:
        run = _fingerprint(setup, len(rows.table) + n_further, remainder, conditions)
        run["data"] |= digests.of_all(ranks)
        keeping = checkpoint.keeping(members, run, conditions.seed, deadline)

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
            keeping,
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
        return _finished(model_of(trained), trained, course, deadline, conditions)
    except KeyboardInterrupt:
        raise Interrupted(replace(model_of(trained), stop_reason="interrupted")) from None


def _finished(
    model: Model, members: list[Member], course: Course, deadline: Deadline, conditions: Conditions
) -> tuple[Model, HeldOut]:
    """Makes the last use of the held-out rows."""
    recipe, n_threads = course.recipe, conditions.n_threads
    held_out = held_out_scores(model.predictors("scores", conditions.hardware), members, course)
    if recipe.calibrated and held_out.is_unseen:
        readout, scores = calibrate(course, held_out, n_threads, with_linear=deadline.left > 0)
        model, held_out = replace(model, readout=readout), held_out._replace(scores=scores)
    course.baseline.warn_unless_beaten(held_out.scores, held_out.data)
    if recipe.refit and recipe.n_members == 1 and members[0].held_out is not None:
        theta = members[0].refit(course, deadline, n_threads)
        model = model if theta is None else replace(model, thetas=np.array([theta], recipe.dtype))
    if course.ranks.size > 1:  # their linear algebra may have rounded differently
        model = course.ranks.agreed(replace(model))
    return model, held_out


def _fingerprint(
    setup: Setup, n_rows: int, remainder: Remainder | None, conditions: Conditions
) -> Fingerprint:
    data = {
        "the number of rows": n_rows,
        "the columns": setup.encoder.schema.names or len(setup.encoder.schema.kinds),
        "the targets": setup.task.names,
        "the number of ranks": remainder.ranks.size if remainder else 1,
        "max_memory": remainder and remainder.budget and int(remainder.budget.limit),
    }
    settings = {name: getattr(setup.recipe, name) for name in SETTINGS}
    limit = conditions.time_limit if conditions.time_limit < math.inf else None
    settings |= {"time_limit": limit, "the seed drawn from random_state": conditions.seed}
    return {"data": data, "settings": settings}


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
