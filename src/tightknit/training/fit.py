"""From rows and settings to a model: in one run, or for `partial_fit` an epoch at a time."""

import warnings
from contextlib import nullcontext
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tightknit.backends.choice import clock_of
from tightknit.core.data import DataSet
from tightknit.encoding.effects import TargetEncoding
from tightknit.model.metrics import metrics
from tightknit.model.model import Model, Scores
from tightknit.model.seen_rows import RowFilter
from tightknit.model.summary import Summary
from tightknit.model.tasks import Classification, Regression
from tightknit.runtime.diagnostics import InputError, option
from tightknit.solvers.driver import Deadline
from tightknit.tables.hashing import row_hashes
from tightknit.tables.repeats import recur_by_nature
from tightknit.tables.rows import Rows
from tightknit.training.balancing import balanced
from tightknit.training.calibration import calibrate
from tightknit.training.checkpoint import Checkpoint
from tightknit.training.clipping import FAR, WILD, TargetClipper, warn_of_lone_values
from tightknit.training.ensemble import refit_members, train_members
from tightknit.training.evaluation import Evaluation
from tightknit.training.member import MemberRun, history_of, member_runs
from tightknit.training.planning import Plan, make_plan, stream_folds
from tightknit.training.presets import Profile, choose_recipe
from tightknit.training.training_set import EncodedBlocks, RunOptions, TrainingSet, encoded
from tightknit.training.warm_start import WarmStart

_MOST_ROWS_FOR_A_RIVAL = 20_000


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the best model so far."""

    def __init__(self, model: Model) -> None:
        self.model = model


class Job(NamedTuple):
    rows: Rows
    classes: Classification | None  # None for real targets
    settings: dict[str, Any]  # those of the recipe that the user gave
    options: RunOptions
    validation: Rows | None = None
    checkpoint: Checkpoint | None = None
    earlier: Model | None = None  # whose weights it starts from


def train(job: Job) -> Evaluation:
    """The model, on its held-out rows."""
    options, checkpoint = job.options, job.checkpoint
    deadline = Deadline(options.time_limit, clock_of(job.rows.ranks))
    start = WarmStart(job.earlier, job.rows) if job.earlier else None
    plan, training, seen = _prepare(job, start)
    summary = Summary.fit(job.rows.table, plan.encoder)
    runs = member_runs(plan.architectures, options.seed, plan.held_out)
    if start:
        for run in runs:
            run.start = start.theta(run.number, run.architecture, plan.encoder, plan.task)
    try:
        with checkpoint.keeping(runs, plan, deadline) if checkpoint else nullcontext():
            trained = train_members(runs, training, deadline)
        model = replace(_model(trained, plan, training), summary=summary, seen=seen)
        return _finish(model, trained, training, deadline)
    except KeyboardInterrupt:
        if not (begun := [run for run in runs if run.best.theta is not None]):
            raise
        finished = [run for run in begun if run.stop_reason != "interrupted"]
        model = _model(finished or begun, plan, training)
        raise Interrupted(
            replace(model, stop_reason="interrupted", summary=summary, seen=seen)
        ) from None


def _prepare(
    job: Job, start: WarmStart | None
) -> tuple[Plan, TrainingSet, tuple[RowFilter, ...] | None]:
    """Encodes every row. A checkpoint is shown them all, to tell whether it is of this run."""
    rows, classes, settings, options, validation, checkpoint, earlier = job
    if validation is not None:
        if settings.get("validation_fraction") or rows.groups is not None:
            raise ValueError("X_val takes the place of validation_fraction and groups; give one.")
        if classes and not classes.multilabel and len(np.unique(validation.y.values)) < 2:
            raise InputError(f"{option('X_val')} has only one class, so it cannot judge the model.")
        settings = settings | {"validation_fraction": 0.0}
    profile = Profile.of(rows, classes, validation is not None)
    choose = start.recipe if start else choose_recipe
    recipe = (
        checkpoint.choose_recipe(choose, settings, profile)
        if checkpoint
        else choose(settings, profile)
    )
    is_old = recipe.style.is_format_1
    clipper = TargetClipper(rows.y.values, not classes, FAR if is_old else WILD)
    rows = clipper.clip(rows)
    clipper.warn()
    if not classes and recipe.make_loss().is_least_squares:
        warn_of_lone_values(rows)
    if checkpoint and (plan := checkpoint.begin(rows, validation, options)):
        training = TrainingSet.of(rows, recipe, plan.encoder, plan.task, options)
        if width := plan.out_of_fold.shape[1]:
            training.data.features[:, : plan.encoder.n_direct][:, -width:] = plan.out_of_fold
    else:
        head = recipe.make_loss(), recipe.output, recipe.is_free, not is_old
        task = start.task(classes, rows) if start else classes or Regression.fit(rows.y, *head)
        plan, training = make_plan(rows, recipe, task, options, copy(clipper).clip, start)
    coding = recipe, plan.encoder, plan.task
    if validation is not None:
        training = replace(training, validation=encoded(validation, *coding, "y_val"))

    seen = RowFilter.empty(profile.n_rows)
    seen.add(rows.table)

    def encode(piece: Rows) -> DataSet:
        seen.add(piece.table)
        if checkpoint:
            checkpoint.digests.add(piece)
        data = encoded(clipper.clip(piece), *coding, "y", training.weight_unit)
        if (effects := plan.encoder.block(TargetEncoding)) and effects.by_fold:
            inputs = effects.out_of_fold(piece.table, stream_folds(piece))
            data.features[:, : plan.encoder.n_direct][:, -inputs.shape[1] :] = inputs
        return data

    if rows.unsampled:
        n_units = max(sum(architecture.widths[1:]) for architecture in plan.architectures)
        blocks = EncodedBlocks.of(rows, training.data, encode, n_units, plan.held_out)
        training = replace(training, unsampled=blocks)
        clipper.warn()
        seen.bits[:] = np.bitwise_or.reduce(rows.ranks.gathered(seen.bits))
    before = earlier.seen if earlier else ()
    if _recur_by_nature(rows):  # Then a new row is as good as a known one.
        return plan, training, ()
    return plan, training, None if before is None else (*before, seen)


def _recur_by_nature(rows: Rows) -> bool:
    some = rows.table.take(np.arange(0, len(rows), 1 + len(rows) // 5000))
    firsts = np.unique(row_hashes(some), return_index=True)[1]
    is_repeated = len(firsts) < 0.9 * len(some)
    return is_repeated and bool(recur_by_nature(some.take(firsts), len(some)).mean() > 0.5)


def _model(runs: list[MemberRun], plan: Plan, training: TrainingSet) -> Model:
    recipe, reasons = training.recipe, [run.stop_reason for run in runs]
    is_cut = len(runs) < recipe.n_members or "time_limit" in reasons
    reason = "time_limit" if is_cut else reasons[-1]
    how = training.baseline.scores, history_of(runs), reason, training.options.seed
    members = tuple(run.member(recipe) for run in runs)
    return Model(
        recipe.changed(n_members=len(runs)), plan.encoder.for_prediction(), plan.task, members, *how
    )


def _finish(
    model: Model, runs: list[MemberRun], training: TrainingSet, deadline: Deadline
) -> Evaluation:
    """Makes the last use of the held-out rows."""
    recipe, n_threads = training.recipe, training.options.n_threads
    held_out = Evaluation.on_held_out(model, [run.held_out for run in runs], training)
    if recipe.calibrated and held_out.is_unseen:
        may_blend = (recipe.is_free or recipe.style.is_format_1) and deadline.left > 0
        readout, scores = calibrate(training, held_out, n_threads, may_blend)
        model, held_out = replace(model, readout=readout), replace(held_out, scores=scores)
    training.baseline.warn_unless_beaten(held_out.scores, held_out.data)
    if held_out.is_unseen and not recipe.scouting:
        model = replace(model, held_out_scores=held_out.results())
    if recipe.scouting or (recipe.refit and recipe.n_members == 1):
        refit_members([run for run in runs if run.held_out is not None], training, deadline)
        model = replace(model, members=tuple(run.member(recipe) for run in runs))
    model = balanced(model, training)
    if training.ranks.size > 1:  # their linear algebra may have rounded differently
        model = training.ranks.agreed(replace(model))
    return replace(held_out, model=model)


def linear_scores(held_out: Evaluation, job: Job) -> Scores:
    """Those of a network with no hidden layer, trained on the same folds."""
    model, generator = held_out.model, np.random.default_rng(0)
    names = "loss", "output", model.loss.setting
    settings = {k: value for k, value in model.recipe.settings.items() if k in names and value}
    settings |= {"preset": "plain", "hidden": (), "solver": "lbfgs", "C": 1.0, "epochs": 60}
    settings |= {"validation_fraction": 0.0, "precision": model.recipe.dtype.name}
    options = replace(job.options, verbose=False, time_limit=job.options.time_limit / 20)
    fits, scores, rows = list[Model](), [], replace(job.rows, groups=None, unsampled=None)
    for fold in held_out.folds:
        chosen = generator.permutation(np.flatnonzero(fold.trained))[:_MOST_ROWS_FOR_A_RIVAL]
        with warnings.catch_warnings(action="ignore"):
            fits.append(train(Job(rows.take(chosen), job.classes, settings, options)).model)
        unseen = fits[-1].scores((job.validation or rows).table.take(fold.rows), options.hardware)
        scores.append(fits[0].task.rescaled(unseen, fits[-1].task, model.recipe.output))
    return metrics(fits[0], np.vstack(scores), held_out.truth)
