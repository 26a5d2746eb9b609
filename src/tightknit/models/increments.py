"""Training in pieces: one epoch at a time, on whatever rows come."""

from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.models.model import Model
from tightknit.models.origin import Origin
from tightknit.models.preparation import Conditions, make_course, prepare
from tightknit.models.progress import Lines
from tightknit.models.recipe import Recipe
from tightknit.models.rows import Rows
from tightknit.models.tasks import Classification
from tightknit.models.training import history_of, new_members
from tightknit.runtime.threads import blas_threads
from tightknit.solvers.catalogue import check_options
from tightknit.solvers.solver import State

_CHANGEABLE = ("learning_rate", "batch_size", "dropout", "weight_decay", "C")
_WHOLE_RUNS_ONLY = ("epochs", "schedule", "validation_fraction")
# A preset's learning rate is the peak of a schedule, and too high to stay at.
_STEADY_SHARE = 0.25


def train_further(
    model: Model | None,
    rows: Rows,
    classes: Classification | None,
    settings: dict[str, Any],
    conditions: Conditions,
) -> Model:
    """The first call settles the encoder and the network. `model` is left as it is.

    The new model has no readout and no appraisal, since those were of the members as they were.
    """
    states: tuple[State, ...]
    if model is None:
        rows, recipe, encoder, task, _ = prepare(rows, classes, settings, more_to_come=True)
        seed, states, history = conditions.seed, (), np.empty((0, 5))
    else:
        recipe, encoder, task = _changed(model.recipe, settings), model.encoder, model.task
        seed, states, history = model.seed, model.solver_states, model.history
    if not states and recipe.learning_rate and "learning_rate" not in settings:
        recipe = replace(recipe, learning_rate=_STEADY_SHARE * recipe.learning_rate)

    course = make_course(rows, recipe, encoder, task, conditions.device)
    members = new_members(recipe.n_members, seed)
    for i, member in enumerate(members):
        if conditions.verbose:
            member.progress = Lines(len(members), 1)
        theta = model.thetas[i] if model else member.first_theta(course)
        with blas_threads(conditions.n_threads):
            member.train_further(course, theta, states[i] if states else {}, conditions.n_threads)

    return Model(
        recipe,
        encoder,
        task,
        np.array([member.best.theta for member in members], recipe.dtype),
        model.constant_scores if model else course.baseline.scores,
        np.vstack([history, history_of(members, int(history[:, 1].max(initial=0)))]),
        members[-1].stop_reason,
        seed,
        tuple(member.state for member in members),
        origin=model.origin if model else Origin(),
    )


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
    return replace(recipe, **changes)
