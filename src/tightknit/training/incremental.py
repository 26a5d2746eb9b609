"""Training in pieces, for `partial_fit`: one epoch at a time, on whatever rows come."""

from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.encoding.encoder import Encoder
from tightknit.model.model import Member, Model
from tightknit.model.recipe import Recipe
from tightknit.model.tasks import Classification, Regression, Task
from tightknit.runtime.threads import blas_threads
from tightknit.solvers.catalogue import check_options
from tightknit.tables.rows import Rows
from tightknit.training.clipping import TargetClipper
from tightknit.training.member import history_of, member_runs
from tightknit.training.presets import Profile, choose_recipe
from tightknit.training.progress import Lines
from tightknit.training.training_set import RunOptions, TrainingSet

_CHANGEABLE = ("learning_rate", "batch_size", "dropout", "weight_decay", "C")
_WHOLE_RUNS_ONLY = ("epochs", "schedule", "validation_fraction")
# A preset's learning rate is the peak of a schedule, and too high to stay at.
_STEADY_SHARE = 0.25


def train_further(
    model: Model | None,
    rows: Rows,
    classes: Classification | None,
    settings: dict[str, Any],
    options: RunOptions,
) -> Model:
    """The first call settles the encoder and the network. `model` is left as it is.

    The new model has no readout and no held-out scores, which were of the members as they were.
    """
    if model is None:
        # No calibration will undo any label smoothing.
        recipe = choose_recipe(settings, Profile.of(rows, classes, False)).changed(smoothing=0.0)
        rows, task = (rows, classes) if classes else _first_regression(rows, recipe)
        encoder = Encoder.fit(rows.table, recipe.style, more_to_come=True)
        runs = member_runs(
            [recipe.make_architecture(encoder, task)] * recipe.n_members, options.seed
        )
    else:
        recipe, encoder, task = _changed(model.recipe, settings), model.encoder, model.task
        runs = member_runs([member.architecture for member in model.members], model.seed)
    is_first = not (model and model.members[0].solver_state)
    if is_first and recipe.learning_rate and "learning_rate" not in settings:
        recipe = recipe.changed(learning_rate=_STEADY_SHARE * recipe.learning_rate)
    training = TrainingSet.of(rows, recipe, encoder, task, options.device)
    if model is None:
        untrained = tuple(Member(run.architecture, run.first_theta(training)) for run in runs)
        model = Model(
            recipe,
            encoder,
            task,
            untrained,
            training.baseline.scores,
            np.empty((0, 5)),
            "",
            options.seed,
        )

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
