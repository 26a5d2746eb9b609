"""From rows and settings to a model: in one run, or for `partial_fit` an epoch at a time."""

import warnings
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tightknit.backends.choice import clock_of
from tightknit.core.data import DataSet
from tightknit.encoding.encoder import Encoder
from tightknit.model.metrics import metrics
from tightknit.model.model import Member, Model, Scores
from tightknit.model.recipe import Recipe
from tightknit.model.summary import Summary
from tightknit.model.tasks import Classification, Regression, Task
from tightknit.runtime.threads import blas_threads
from tightknit.solvers.catalogue import check_options
from tightknit.solvers.driver import Deadline
from tightknit.tables.rows import Rows
from tightknit.training.calibration import calibrate
from tightknit.training.checkpoint import Checkpoint
from tightknit.training.ensemble import train_members
from tightknit.training.evaluation import Evaluation
from tightknit.training.member import MemberRun, history_of, member_runs
from tightknit.training.planning import Plan, TargetClipper, make_plan
from tightknit.training.presets import Profile, choose_recipe
from tightknit.training.progress import Lines
from tightknit.training.training_set import EncodedBlocks, RunOptions, TrainingSet, encoded

_MOST_ROWS_FOR_A_RIVAL = 20_000
_CHANGEABLE = ("learning_rate", "batch_size", "dropout", "weight_decay", "C")
_WHOLE_RUNS_ONLY = ("epochs", "schedule", "validation_fraction")
# A preset's learning rate is the peak of a schedule, and too high to stay at.
_STEADY_SHARE = 0.25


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


def train(job: Job) -> Evaluation:
    """The model, on its held-out rows."""
    options, checkpoint = job.options, job.checkpoint
    deadline = Deadline(options.time_limit, clock_of(job.rows.ranks))
    plan, training = _prepare(job)
    summary = Summary.fit(job.rows.table, plan.encoder)
    runs = member_runs(plan.architectures, options.seed, plan.held_out)
    try:
        with checkpoint.keeping(runs, plan, deadline) if checkpoint else nullcontext():
            trained = train_members(runs, training, deadline)
        model = replace(_model(trained, plan, training), summary=summary)
        return _finish(model, trained, training, deadline)
    except KeyboardInterrupt:
        if not (begun := [run for run in runs if run.best.theta is not None]):
            raise
        finished = [run for run in begun if run.stop_reason != "interrupted"]
        model = _model(finished or begun, plan, training)
        raise Interrupted(replace(model, stop_reason="interrupted", summary=summary)) from None


def _prepare(job: Job) -> tuple[Plan, TrainingSet]:
    """Encodes every row. A checkpoint is shown them all, to tell whether it is of this run."""
    rows, classes, settings, options, validation, checkpoint = job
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
        training = TrainingSet.of(rows, recipe, plan.encoder, plan.task, options)
        if width := plan.out_of_fold.shape[1]:
            training.data.features[:, : plan.encoder.n_direct][:, -width:] = plan.out_of_fold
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
        blocks = EncodedBlocks.of(rows, training.data, encode, n_units)
        training = replace(training, unsampled=blocks)
        clipper.warn()
    return plan, training


def _model(runs: list[MemberRun], plan: Plan, training: TrainingSet) -> Model:
    recipe, reasons = training.recipe, [run.stop_reason for run in runs]
    is_cut = len(runs) < recipe.n_members or "time_limit" in reasons
    reason = "time_limit" if is_cut else reasons[-1]
    how = training.baseline.scores, history_of(runs), reason, training.options.seed
    members = tuple(run.member(recipe) for run in runs)
    return Model(recipe.changed(n_members=len(runs)), plan.encoder, plan.task, members, *how)


def _finish(
    model: Model, runs: list[MemberRun], training: TrainingSet, deadline: Deadline
) -> Evaluation:
    """Makes the last use of the held-out rows."""
    recipe, n_threads = training.recipe, training.options.n_threads
    held_out = Evaluation.on_held_out(model, [run.held_out for run in runs], training)
    if recipe.calibrated and held_out.is_unseen:
        readout, scores = calibrate(training, held_out, n_threads, with_linear=deadline.left > 0)
        model, held_out = replace(model, readout=readout), replace(held_out, scores=scores)
    training.baseline.warn_unless_beaten(held_out.scores, held_out.data)
    if held_out.is_unseen:
        model = replace(model, held_out_scores=held_out.results())
    if recipe.refit and recipe.n_members == 1 and runs[0].held_out is not None:
        runs[0].refit(training, deadline, n_threads)
        model = replace(model, members=(runs[0].member(recipe),))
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


def train_further(model: Model | None, job: Job) -> Model:
    """The first call settles the encoder and the network. `model` is left as it is.

    The new model has no readout and no held-out scores, which were of the members as they were.
    """
    rows, classes, settings, options, *_ = job
    if model is None:
        # No calibration will undo any label smoothing.
        recipe = choose_recipe(settings, Profile.of(rows, classes, False)).changed(smoothing=0.0)
        rows, task = (rows, classes) if classes else _first_regression(rows, recipe)
        encoder = Encoder.fit(rows.table, recipe.style, more_to_come=True)
        architecture = recipe.make_architecture(encoder, task)
        runs = member_runs([architecture] * recipe.n_members, options.seed)
    else:
        recipe, encoder, task = _changed(model.recipe, settings), model.encoder, model.task
        runs = member_runs([member.architecture for member in model.members], model.seed)
    is_first = not (model and model.members[0].solver_state)
    if is_first and recipe.learning_rate and "learning_rate" not in settings:
        recipe = recipe.changed(learning_rate=_STEADY_SHARE * recipe.learning_rate)
    training = TrainingSet.of(rows, recipe, encoder, task, options)
    if model is None:
        untrained = tuple(Member(run.architecture, run.first_theta(training)) for run in runs)
        start = training.baseline.scores, np.empty((0, 5)), "", options.seed
        model = Model(
            recipe, encoder, task, untrained, *start, summary=Summary.fit(rows.table, encoder)
        )
    elif model.summary:
        model = replace(model, summary=model.summary.including(rows.table))

    members = []
    for run, member in zip(runs, model.members, strict=True):
        if options.verbose:
            run.progress = Lines(len(runs), 1)
        with blas_threads(options.n_threads):
            run.train_further(training, member.theta, member.solver_state, options.n_threads)
        theta = np.asarray(run.best.theta, recipe.dtype)
        members.append(replace(member, theta=theta, solver_state=run.state))
    history = np.vstack([model.history, history_of(runs, int(model.history[:, 1].max(initial=0)))])
    model = replace(model, recipe=recipe, members=tuple(members), readout=None, held_out_scores={})
    return replace(model, history=history, stop_reason=runs[-1].stop_reason)


def _first_regression(rows: Rows, recipe: Recipe) -> tuple[Rows, Task]:
    """A target that is constant so far still gets a scale."""
    rows = (clipper := TargetClipper(rows.y.values)).clip(rows)
    clipper.warn()
    task = Regression.fit(rows.y, recipe.make_loss(), recipe.output)
    return rows, replace(task, scales=np.where(task.scales > 0, task.scales, abs(task.centres) + 1))


def _changed(recipe: Recipe, settings: dict[str, Any]) -> Recipe:
    for name, value in settings.items():
        if name not in _CHANGEABLE + _WHOLE_RUNS_ONLY and value != getattr(recipe, name):
            raise ValueError(
                f"partial_fit cannot change {name} from {getattr(recipe, name)!r} to {value!r}. "
                "Call fit to start again."
            )
    changes: dict[str, Any] = {name: settings[name] for name in _CHANGEABLE if name in settings}
    check_options(recipe.solver, {name: changes[name] for name in changes if name != "C"})
    changes.setdefault("C", None)
    return recipe.changed(**changes)
