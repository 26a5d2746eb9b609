"""From rows and settings to a model."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.backends.choice import clock_of
from tightknit.core.data import DataSet
from tightknit.model.metrics import metrics
from tightknit.model.model import Member, Model, Scores
from tightknit.model.tasks import Classification, Regression
from tightknit.runtime.threads import blas_threads
from tightknit.solvers.driver import Deadline
from tightknit.tables.rows import Rows
from tightknit.training.calibration import calibrate
from tightknit.training.checkpoint import Checkpoint
from tightknit.training.clipping import TargetClipper
from tightknit.training.ensemble import train_members
from tightknit.training.evaluation import Evaluation
from tightknit.training.member import MemberRun, history_of, member_runs
from tightknit.training.planning import Plan, make_plan
from tightknit.training.presets import Profile, choose_recipe
from tightknit.training.progress import showing_progress
from tightknit.training.training_set import RunOptions, TrainingSet, encoded
from tightknit.training.unsampled import EncodedBlocks

_MOST_ROWS_FOR_A_RIVAL = 20_000


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the best model so far."""

    def __init__(self, model: Model) -> None:
        self.model = model


def train(
    rows: Rows,
    classes: Classification | None,
    settings: dict[str, Any],
    options: RunOptions,
    validation: Rows | None = None,
    checkpoint: Checkpoint | None = None,
) -> Evaluation:
    """The model, on its held-out rows. With no `classes`, the targets are real numbers."""
    deadline = Deadline(options.time_limit, clock_of(rows.ranks))
    plan, training = _prepare(rows, classes, settings, options, validation, checkpoint)
    runs = member_runs(plan.architectures, options.seed, plan.held_out)
    try:
        with (
            checkpoint.keeping(runs, plan, deadline) if checkpoint else nullcontext(),
            blas_threads(max(1, options.n_threads // len(runs))),
            showing_progress(
                options.verbose, len(runs), training.recipe.epochs, deadline
            ) as progress,
        ):
            for run in runs:
                run.progress = progress
            trained = train_members(runs, training, deadline, options.n_threads)
        return _finish(
            _model(trained, plan, training, options.seed), trained, training, deadline, options
        )
    except KeyboardInterrupt:
        if not (begun := [run for run in runs if run.best.theta is not None]):
            raise
        finished = [run for run in begun if run.stop_reason != "interrupted"]
        model = _model(finished or begun, plan, training, options.seed)
        raise Interrupted(replace(model, stop_reason="interrupted")) from None


def _prepare(
    rows: Rows,
    classes: Classification | None,
    settings: dict[str, Any],
    options: RunOptions,
    validation: Rows | None,
    checkpoint: Checkpoint | None,
) -> tuple[Plan, TrainingSet]:
    """Encodes every row. A checkpoint is shown them all, to tell whether it is of this run."""
    if validation is not None:
        if settings.get("validation_fraction") or rows.groups is not None:
            raise ValueError("X_val takes the place of validation_fraction and groups; give one.")
        settings = settings | {"validation_fraction": 0.0}
    profile = Profile.of(rows, classes, validation is not None)
    recipe = (checkpoint.choose_recipe if checkpoint else choose_recipe)(settings, profile)
    clipper = TargetClipper(rows.y.values, is_active=not classes)
    rows = clipper.clip(rows)
    clipper.warn()
    if checkpoint and (plan := checkpoint.begin(rows, validation, options)):
        training = plan.training_set(rows, recipe, options.device)
    else:
        task = classes or Regression.fit(rows.y, recipe.make_loss(), recipe.output)
        plan, training = make_plan(rows, recipe, task, options)
    coding = recipe, plan.encoder, plan.task
    if validation is not None:
        training = replace(training, validation=encoded(validation, *coding, "y_val"))

    def encode(piece: Rows) -> DataSet:
        if checkpoint:
            checkpoint.digests.add(piece)
        return encoded(clipper.clip(piece), *coding, "y", training.weight_unit)

    if rows.unsampled:
        n_units = max(sum(architecture.widths[1:]) for architecture in plan.architectures)
        training = replace(
            training, unsampled=EncodedBlocks.of(rows, training.data, encode, n_units)
        )
        clipper.warn()
    return plan, training


def _model(trained: list[MemberRun], plan: Plan, training: TrainingSet, seed: int) -> Model:
    recipe, reasons = training.recipe, [run.stop_reason for run in trained]
    members = tuple(
        Member(run.architecture, np.asarray(run.best.theta, recipe.dtype)) for run in trained
    )
    reason = (
        "time_limit" if len(trained) < recipe.n_members or "time_limit" in reasons else reasons[-1]
    )
    how = training.baseline.scores, history_of(trained), reason, seed
    return Model(recipe.changed(n_members=len(trained)), plan.encoder, plan.task, members, *how)


def _finish(
    model: Model,
    runs: list[MemberRun],
    training: TrainingSet,
    deadline: Deadline,
    options: RunOptions,
) -> Evaluation:
    """Makes the last use of the held-out rows."""
    recipe, n_threads = training.recipe, options.n_threads
    held_out = Evaluation.on_held_out(
        model, [run.held_out for run in runs], training, options.hardware
    )
    if recipe.calibrated and held_out.is_unseen:
        readout, scores = calibrate(training, held_out, n_threads, with_linear=deadline.left > 0)
        model, held_out = replace(model, readout=readout), replace(held_out, scores=scores)
    training.baseline.warn_unless_beaten(held_out.scores, held_out.data)
    if held_out.is_unseen:
        model = replace(model, held_out_scores=held_out.results())
    if recipe.refit and recipe.n_members == 1 and runs[0].held_out is not None:
        theta = runs[0].refit(training, deadline, n_threads)
        if theta is not None:
            model = replace(
                model, members=(Member(runs[0].architecture, np.asarray(theta, recipe.dtype)),)
            )
    if training.ranks.size > 1:  # their linear algebra may have rounded differently
        model = training.ranks.agreed(replace(model))
    return replace(held_out, model=model)


def linear_scores(
    held_out: Evaluation, rows: Rows, validation: Rows | None, options: RunOptions
) -> Scores:
    """Those of a network with no hidden layer, trained on the same folds."""
    model, generator = held_out.model, np.random.default_rng(0)
    names = "loss", "output", model.loss.setting
    settings = {
        name: value for name, value in model.recipe.settings.items() if name in names and value
    }
    settings |= {"preset": "plain", "hidden": (), "solver": "lbfgs", "C": 1.0, "epochs": 60}
    settings |= {"validation_fraction": 0.0, "precision": model.recipe.dtype.name}
    options = replace(options, verbose=False, time_limit=options.time_limit / 20)
    classes = model.task if isinstance(model.task, Classification) else None
    fits, scores, rows = list[Model](), [], replace(rows, groups=None, unsampled=None)
    for fold in held_out.folds:
        chosen = generator.permutation(np.flatnonzero(fold.trained))[:_MOST_ROWS_FOR_A_RIVAL]
        with warnings.catch_warnings(action="ignore"):
            fits.append(train(rows.take(chosen), classes, settings, options).model)
        unseen = fits[-1].scores((validation or rows).table.take(fold.rows), options.hardware)
        scores.append(fits[0].task.rescaled(unseen, fits[-1].task, model.recipe.output))
    return metrics(fits[0], np.vstack(scores), held_out.truth)
