"""Training an epoch at a time, on rows as they come."""

from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.core.data import direct_inputs
from tightknit.data_checks.drift import DriftWatch
from tightknit.data_checks.outliers import TargetClipper
from tightknit.encoding.encoder import Encoder
from tightknit.inspection.importances import importances_on
from tightknit.model.model import Member, Model, Readout
from tightknit.model.recipe import N_FOLDS, Recipe
from tightknit.model.summary import Summary
from tightknit.model.task import Regression, Task, target_values
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.threads import blas_threads
from tightknit.solvers.catalogue import check_options
from tightknit.tables.rows import Rows
from tightknit.training.members.progress import Lines
from tightknit.training.members.run import history_of, member_runs
from tightknit.training.plan.planner import Job
from tightknit.training.plan.presets import choose_recipe
from tightknit.training.training_set import TrainingSet

_CHANGEABLE = ("learning_rate", "batch_size", "dropout", "weight_decay", "C")
_WHOLE_RUNS_ONLY = ("epochs", "schedule", "validation_fraction")
# A preset's learning rate is the peak of a schedule, and too high to stay at.
_STEADY_SHARE = 0.25
_SETTLED_SHARE = 0.02  # after a whole fit, which has come to rest
_MEMORY = 500  # rows, that the importances so far count for
_READOUT_ROWS, _READOUT_RATE = 64, 0.02


def train_further(model: Model | None, job: Job) -> Model:
    """The first call settles the encoder and the network. `model` is left as it is.

    The new model has no held-out scores, which were of the members as they were.
    """
    rows, classes, settings, options, *_ = job
    if (model.recipe.preset if model else settings.get("preset")) == "smooth":
        raise InputError(f"{option('preset', 'smooth')} needs all the rows at once. Call fit.")
    if model is None and (needs_fit := settings.keys() & {"text_model", "metric"}):
        raise InputError(f"partial_fit cannot begin with {option(min(needs_fit))}. Call fit first.")
    if model is None:
        # No calibration will undo any label smoothing.
        recipe = choose_recipe(settings, job.profile()).changed(smoothing=0.0)
        # Nor will any held-out rows weigh members that differ.
        n_members = settings.get("n_members", min(recipe.n_members, N_FOLDS))
        recipe = recipe.changed(n_members=n_members, variants=(), by_evidence=False)
        rows, task = (rows, classes) if classes else _first_regression(rows, recipe)
        job.check_aims(recipe, task)
        with blas_threads(options.n_threads):
            encoder = Encoder.fit(rows.table, recipe.style, more_to_come=True)
        architecture = recipe.make_architecture(encoder, task)
        runs = member_runs([architecture] * recipe.n_members, options.seed)
    else:
        recipe, encoder, task = _changed(model.recipe, settings), model.encoder, model.task
        if isinstance(task, Regression):
            model = replace(model, task=(task := task.admitting(target_values(task, rows.y))))
        runs = member_runs([member.architecture for member in model.members], model.seed)
    is_first = not (model and model.members[0].solver_state)
    if is_first and recipe.learning_rate and "learning_rate" not in settings:
        share = _SETTLED_SHARE if model else _STEADY_SHARE
        recipe = recipe.changed(learning_rate=share * recipe.learning_rate)
    training = TrainingSet.of(rows, recipe, encoder, task, options)
    if model is None:
        untrained = tuple(Member(run.architecture, run.first_theta(training)) for run in runs)
        start = training.baseline.scores, np.empty((0, 5)), "", options.seed
        model = Model(
            recipe, encoder, task, untrained, *start, summary=Summary.fit(rows.table, encoder)
        )
    else:
        (watch := DriftWatch(model, watches_dates=True)).add(rows.table)
        watch.warn(f" partial_fit cannot follow that. A fit with {option('warm_start', True)} can.")
        summary = model.summary and model.summary.including(rows.table)
        model = replace(model, readout=_followed(model, training), summary=summary)

    members = []
    for run, member in zip(runs, model.members, strict=True):
        if options.verbose:
            run.progress = Lines(len(runs), 1)
        with blas_threads(options.n_threads):
            run.train_further(training, member.theta, member.solver_state, options.n_threads)
        theta = np.asarray(run.best.theta, recipe.dtype)
        members.append(replace(member, theta=theta, solver_state=run.state))
    history = np.vstack([model.history, history_of(runs, int(model.history[:, 1].max(initial=0)))])
    model = replace(model, recipe=recipe, members=tuple(members), held_out_scores={}, seen=None)
    if model.uncertainty and model.uncertainty.draws:  # They were about the weights as they were.
        model = replace(model, uncertainty=None)
    with blas_threads(options.n_threads):
        importances = importances_on(model, training.data.features)
    if model.importances is not None:  # These rows may be few.
        importances += (model.importances - importances) * _MEMORY / (_MEMORY + len(rows))
    return replace(
        model, history=history, stop_reason=runs[-1].stop_reason, importances=importances
    )


def _first_regression(rows: Rows, recipe: Recipe) -> tuple[Rows, Task]:
    """A target that is constant so far still gets a scale."""
    rows = (clipper := TargetClipper(rows.y.values)).clip(rows)
    clipper.warn()
    task = Regression.fit(rows.y, recipe.make_loss(), recipe.output, is_robust=True)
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
    kept = {"hidden", "activation", "dropout", "weight_decay"} - changes.keys()
    variants = tuple({k: v for k, v in variant.items() if k in kept} for variant in recipe.variants)
    return recipe.changed(**changes, variants=variants, by_evidence=False)


def _followed(model: Model, training: TrainingSet) -> Readout | None:
    """The readout after small steps on these rows. Its linear model must follow them too."""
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
    if training.directions and len(linear):
        linear[training.directions.are_wrong(linear)] = 0
    return Readout(float(gain), shifts, None if readout.linear is None else linear)
