"""The planners of `partial_fit`, which trains for one epoch on each batch of rows."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import direct_inputs
from tightknit.data_checks.drift import DriftWatch
from tightknit.data_checks.outliers import TargetClipper
from tightknit.data_checks.recurrence import filters_with_batch
from tightknit.encoding.categories import OneHot
from tightknit.encoding.encoder import Encoder
from tightknit.inputs.training_rows import FitArguments, TrainingData, TrainingReader
from tightknit.model.members import Readout
from tightknit.model.model import Model
from tightknit.model.recipe import N_FOLDS, InputRates, Recipe
from tightknit.model.settings import model_settings
from tightknit.model.summary import Summary
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import option
from tightknit.solvers.driver import Deadline
from tightknit.tables.rows import Rows
from tightknit.training.conflicts import SMOOTH, Conflict
from tightknit.training.fit import Encoded, Fit, FitPlan, Step
from tightknit.training.job import Job
from tightknit.training.members.methods import given_weights
from tightknit.training.members.progress import Lines
from tightknit.training.members.run import MemberRun
from tightknit.training.plan.encoders import (
    config_of,
    encode_unsampled_rows,
    reuse_encoder,
    with_supervised_blocks,
)
from tightknit.training.plan.planner import Planner, listed
from tightknit.training.plan.profile import Profile
from tightknit.training.postprocess.held_out import measure_importances
from tightknit.training.shared.training_set import TrainingSet
from tightknit.training.splits.splitters import no_folds
from tightknit.training.task_hooks import TaskHooks

_CHANGEABLE = "learning_rate", "batch_size", "dropout", "weight_decay", "C"
_WHOLE_RUNS_ONLY = "epochs", "schedule", "validation_fraction"
# A preset's learning rate is the peak of a schedule, and too high to stay at.
_STEADY_SHARE = 0.25
_MEMORY = 500  # the weight of the earlier importances, as a number of rows
_READOUT_ROWS, _READOUT_RATE = 64, 0.02


class FirstBatch(Planner):
    """Plans the first call of `partial_fit`, which fixes the encoder and the architectures."""

    def __init__(self, conflicts: Iterable[Conflict] = ()) -> None:
        self._conflicts = conflicts  # the task's own conflicts with `partial_fit`

    def read(self, reader: TrainingReader, given: FitArguments) -> TrainingData:
        return super().read(reader._replace(more_to_come=True), given)

    def plan(self, job: Job) -> FitPlan:
        plan = super().plan(job)
        return replace(plan, encoder=self.encode, splitter=no_folds, trainer=_train_one_epoch)

    def training_rows(self, job: Job) -> Rows:
        return job.hooks.prepared(job.task, job.rows, job.roles, "y")

    def with_entities(self, job: Job) -> Job:
        return job

    def recipe(self, job: Job, profile: Profile) -> Recipe:
        recipe = _slowed(super().recipe(job, profile), job, _STEADY_SHARE)
        n_members = job.settings.n_members or min(recipe.n_members, N_FOLDS)
        # No held-out rows will undo any label smoothing, or weigh members that differ.
        recipe = replace(recipe, label_smoothing=0.0, variants=(), by_evidence=False)
        return replace(recipe, n_members=n_members, input_rates=InputRates())

    def conflicts(self, job: Job, recipe: Recipe) -> Iterator[Conflict]:
        yield from self._conflicts
        if recipe.preset == "smooth":
            yield Conflict("partial_fit", "preset", f"{SMOOTH} needs all the rows at once")
        if job.settings.checkpoint:
            reason = "partial_fit keeps no checkpoint, since each call has other rows"
            yield Conflict("checkpoint", "partial_fit", reason)
        if job.settings.n_components:
            reason = "partial_fit cannot narrow transform, since each call would give other axes"
            yield Conflict("n_components", "partial_fit", reason)
        if job.settings.metric and not job.earlier:
            reason = f"partial_fit cannot begin with {option('metric')}, as it holds no rows out"
            yield Conflict("metric", "partial_fit", reason)

    def grouped(self, job: Job, recipe: Recipe) -> Rows:
        return job.rows

    def fitted_task(self, job: Job, rows: Rows, recipe: Recipe) -> Task:
        return job.hooks.fitted(job.task, rows, recipe, more_to_come=True)

    def encode(self, plan: FitPlan, folds: NDArray[np.bool_]) -> Encoded:
        """Fit an encoder on the first batch, and encode that batch.

        One batch is too small for target encodings, so they are fitted only with a `text_model`,
        which needs them.
        """
        encoder = Encoder.fit(plan.rows.table, config := config_of(plan), more_to_come=True)
        if one_hot := encoder.block(OneHot):
            encoder = encoder.replacing(one_hot.with_spare_inputs(plan.rows.table))
        if config.text_model:
            return with_supervised_blocks(plan, folds, encoder)
        return reuse_encoder(encoder, plan, folds)

    def preparations(self, job: Job, recipe: Recipe) -> list[Step]:
        return listed(
            (self.start_model, True),
            (self._remember_rows, True),
            (encode_unsampled_rows, job.rows.unsampled),
        )

    def postprocessors(self, job: Job, recipe: Recipe) -> list[Step]:
        return [_keep_solver_states, measure_importances]

    def start_model(self, fit: Fit) -> None:
        fit.model = replace(fit.model, summary=Summary.fit(fit.plan.rows.table, fit.model.encoder))

    def _remember_rows(self, fit: Fit) -> None:
        """Add the batch to the filters that recognise training rows, unless those are unknown."""
        if (before := self.earlier.seen if self.earlier else ()) is not None:
            fit.model = replace(fit.model, seen=filters_with_batch(before, fit.plan.rows))


class LaterBatch(FirstBatch):
    """Plans a call of `partial_fit` on a fitted model. It discards the stale validation scores."""

    earlier: Model

    def __init__(self, earlier: Model, conflicts: Iterable[Conflict] = ()) -> None:
        super().__init__(conflicts)
        self.earlier = earlier

    def plan(self, job: Job) -> FitPlan:
        return super().plan(replace(job, options=replace(job.options, seed=self.earlier.seed)))

    def task(self, rows: Rows, hooks: TaskHooks[Task]) -> Task:
        return self.earlier.task

    def recipe(self, job: Job, profile: Profile) -> Recipe:
        old, given = self.earlier.recipe, model_settings(job.settings)
        changes: dict[str, Any] = {"C": None} | {k: given[k] for k in _CHANGEABLE if k in given}
        dropped = {"learning_rate", "embedding_rate", "gp_init", *changes}
        variants = tuple(variant.without(dropped) for variant in old.variants)
        changes |= {"n_members": len(self.earlier.members), "variants": variants}
        recipe = replace(old, **changes, by_evidence=False)
        is_continued = bool(self.earlier.members[0].solver_state)
        return recipe if is_continued else _slowed(recipe, job, recipe.settled_share)

    def conflicts(self, job: Job, recipe: Recipe) -> Iterator[Conflict]:
        yield from super().conflicts(job, recipe)
        kept = self.earlier.settings
        for name, value in model_settings(job.settings).items():
            if name not in _CHANGEABLE + _WHOLE_RUNS_ONLY and value != kept.get(name):
                reason = f"partial_fit cannot change {name} from {kept.get(name)!r} to {value!r}"
                yield Conflict("partial_fit", "a changed setting", reason)

    def clipper(self, job: Job) -> TargetClipper:
        return TargetClipper()

    def fitted_task(self, job: Job, rows: Rows, recipe: Recipe) -> Task:
        return job.hooks.continued(job.task, rows)

    def encode(self, plan: FitPlan, folds: NDArray[np.bool_]) -> Encoded:
        encoder = self.earlier.encoder
        if (one_hot := encoder.block(OneHot)) and one_hot.has_spare_inputs:
            encoder = encoder.replacing(one_hot.with_spares_filled(plan.rows.table))
        return reuse_encoder(encoder, plan, folds)

    def postprocessors(self, job: Job, recipe: Recipe) -> list[Step]:
        return [_keep_solver_states, self._add_to_earlier]

    def start_model(self, fit: Fit) -> None:
        table, encoder, summary = fit.plan.rows.table, fit.model.encoder, self.earlier.summary
        summary = summary and summary.with_constants_revised(table, encoder)
        old = replace(self.earlier, encoder=encoder, summary=summary)
        (watch := DriftWatch(old, for_training=True)).add(table)
        watch.warn(f" partial_fit cannot follow that. A fit with {option('warm_start', True)} can.")
        fit.model = replace(
            old,
            recipe=fit.plan.recipe,
            task=fit.plan.task,
            projection=None,
            prediction_summary=None,
            readout=_followed(self.earlier, fit.training),
            summary=summary and summary.including(table, encoder),
            held_out_scores={},
        )
        for run, member in zip(fit.runs, old.members, strict=True):
            run.model_architecture, run.state = member.architecture, member.solver_state
            run.start_with(partial(given_weights, member.theta))

    def _add_to_earlier(self, fit: Fit) -> None:
        """Carry over the earlier model's ensemble weights, history and feature importances.

        This epoch is appended to the history, and the importances are averaged with this batch's.
        """
        old, new = self.earlier, fit.model
        pairs = zip(new.members, old.members, strict=True)
        members = tuple(replace(member, share=earlier.share) for member, earlier in pairs)
        epochs_before = np.array([0, old.history[:, 1].max(initial=0), 0, 0, 0])
        history = np.vstack([old.history, new.history + epochs_before])
        fit.model = replace(new, members=members, history=history)
        measure_importances(fit)
        if old.importances is not None and (found := fit.model.importances) is not None:
            found += (old.importances - found) * _MEMORY / (_MEMORY + len(fit.plan.rows))


def _slowed(recipe: Recipe, job: Job, share: float) -> Recipe:
    """Return the recipe with its learning rate multiplied by `share`, unless the user set it."""
    if job.settings.learning_rate or not recipe.learning_rate:
        return recipe
    return replace(recipe, learning_rate=share * recipe.learning_rate)


def _train_one_epoch(runs: list[MemberRun], training: TrainingSet, deadline: Deadline) -> None:
    for run in runs:
        if training.options.verbose:
            run.progress = Lines(len(runs), 1)
        run.train_one_epoch(training, training.options.n_threads)


def _keep_solver_states(fit: Fit) -> None:
    pairs = zip(fit.model.members, fit.runs, strict=True)
    members = tuple(replace(member, solver_state=run.state) for member, run in pairs)
    fit.model = replace(fit.model, members=members)


def _followed(model: Model, training: TrainingSet) -> Readout | None:
    """Return the calibration and the linear blend, updated by one epoch of SGD on these rows.

    Under the quantile loss they are returned unchanged.
    """
    readout, data = model.readout, training.data
    if not readout or training.loss.quantiles:
        return readout
    scores, gain = model.mean_scores(data.features, training.options.hardware), readout.gain
    linear = np.zeros((0, model.n_outputs)) if readout.linear is None else readout.linear.copy()
    direct = direct_inputs(data.features, len(linear)) if len(linear) else np.empty((len(data), 0))
    shifts, centred = readout.shifts.copy(), scores - model.constant_scores
    size = (direct * direct).sum() / len(data) + 1 + np.square(centred).mean()
    rate = _READOUT_RATE / float(size)
    order = np.random.default_rng(model.seed).permutation(len(data))
    for rows in np.array_split(order, -(-len(data) // _READOUT_ROWS)):
        combined = gain * scores[rows] + direct[rows] @ linear + shifts
        derivatives = training.baseline.head.losses(combined, data.targets[rows].astype(float))[1]
        steps = rate * np.clip(derivatives, -10, 10) * data.row_weights[rows, None] / _READOUT_ROWS
        # Rows that come again would raise the gain without end.
        change = np.clip(gain - np.vdot(steps, centred[rows]), 0, max(1, readout.gain)) - gain
        linear -= direct[rows].T @ steps
        gain, shifts = gain + change, shifts - steps.sum(axis=0) - change * model.constant_scores
    if training.constraints and len(linear):
        linear[training.constraints.are_wrong(linear)] = 0
    return Readout(float(gain), shifts, None if readout.linear is None else linear)
