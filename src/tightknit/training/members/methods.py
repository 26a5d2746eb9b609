"""The ways to train a member: its weight initialiser, and its solver."""

from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.backends.choice import bfloat16_pays
from tightknit.core.architecture import Architecture, Key, Role
from tightknit.core.backend import Factors
from tightknit.core.data import is_sparse
from tightknit.core.problem import Vector
from tightknit.model.recipe import Recipe
from tightknit.solvers.catalogue import OPTIONS, make_solver
from tightknit.solvers.driver import Solver
from tightknit.solvers.evidence import Evidence
from tightknit.solvers.minibatch import MiniBatch
from tightknit.training.members.run import MemberRun, Method
from tightknit.training.shared.gaussian_process import LengthScales
from tightknit.training.shared.training_set import TrainingSet

BETAS = 0.9, 0.95

_MOST_SCALE_STEP = 2.5  # however high a learning rate the user gives
_DEVIATIONS: dict[Role, float] = {"curves": 0.2, "levels": 0.1}
_USUAL_INPUTS = 128


def random_weights(run: MemberRun, training: TrainingSet) -> Vector:
    """Return random initial weights, with any output bias set to the best constant prediction."""
    generator, architecture = np.random.default_rng(run.seed), run.architecture
    theta = architecture.random_theta(generator, run.recipe.dtype)
    views, last = architecture.views(theta), architecture.n_layers - 1
    for (role, _), view in views.items():
        if role in ("scale", "mix"):
            view[:] = 1
        elif role in _DEVIATIONS:
            view[:] = generator.normal(scale=_DEVIATIONS[role], size=view.shape)
    views["weights", last] *= 0.1
    if architecture.bias:
        views["bias", last][:] = training.baseline.scores
    return training.constraints.first_theta(architecture, theta) if training.constraints else theta


def given_weights(theta: Vector, run: MemberRun, training: TrainingSet) -> Vector:
    """Return a copy of the weights `theta`, clipped to satisfy any monotone constraints.

    They are given in the model's architecture.
    """
    theta = run.inputs.narrowed(theta, run.model_architecture) if run.inputs else theta
    if not training.constraints:
        return theta.copy()
    return np.asarray(np.clip(theta, *training.constraints.bounds(run.architecture)), theta.dtype)


def configured_solver(run: MemberRun, training: TrainingSet) -> Solver:
    """Return the solver that the member's recipe describes."""
    recipe, architecture = run.recipe, run.architecture
    options: dict[str, Any] = {"batch_size": recipe.batch_size, "schedule": recipe.schedule}
    options |= {"learning_rate": recipe.learning_rate, "dropout": recipe.dropout}
    options |= {"weight_decay": recipe.weight_decay}
    if recipe.solver == "sgd":
        options |= {"momentum": 0.9, "nesterov": True}
    if is_tuned := recipe.enriched and "betas" in OPTIONS[recipe.solver]:
        options |= {"betas": BETAS}
    solver = make_solver(recipe.solver, recipe.epochs, run.seed, options)
    if not isinstance(solver, MiniBatch):
        return solver
    density = training.data.density
    return replace(
        solver,
        factors=step_factors(architecture, recipe, density) if is_tuned else {},
        # C's penalty is on every weight, and ranks cannot know which weights the others touched.
        lazy=is_sparse(training.data.features) and recipe.C is None and training.ranks.size == 1,
        bfloat16=recipe.precision == "bfloat16" and bfloat16_pays(architecture, solver.batch_size),
        bounds=training.constraints.bounds(architecture) if training.constraints else (),
    )


def step_factors(
    architecture: Architecture, recipe: Recipe, density: float = 1.0
) -> dict[Key, Factors]:
    """Return multipliers of the learning rate and the weight decay for each parameter array.

    Adam moves every weight by about the same amount, so a layer with more inputs gets a lower rate.
    `density` is the fraction of the features stored in a row, which is 1 unless they are sparse.
    """
    rates = recipe.input_rates
    n_inputs = [architecture.widths[0] * density, *architecture.widths[1:]]
    limit = _MOST_SCALE_STEP / max(_MOST_SCALE_STEP, rates.scales * (recipe.learning_rate or 0))
    scale_decay = rates.scale_decay / recipe.weight_decay if recipe.weight_decay else 0.0
    by_role = {
        "bias": Factors(1, shrinkage=0),
        "scale": Factors(limit * rates.scales, limit * scale_decay),
        "mix": Factors(3, shrinkage=0),
        "curves": Factors(rates.curves, shrinkage=2),
        "levels": Factors(3 * recipe.embedding_rate),
    }
    return {
        (role, layer): by_role.get(role, Factors((_USUAL_INPUTS / n_inputs[layer]) ** 0.5))
        for role, layer in architecture.parts
    }


def _length_scales(run: MemberRun, training: TrainingSet) -> LengthScales:
    is_fitted = run.recipe.gp_init and training.n_outputs == 1
    return training.length_scales if is_fitted else LengthScales.flat(training.data)


def _scaled_weights(run: MemberRun, training: TrainingSet) -> Vector:
    return _length_scales(run, training).first_theta(run.architecture, training.data, run.seed)


def _evidence_solver(run: MemberRun, training: TrainingSet) -> Solver:
    return Evidence(noise=_length_scales(run, training).noise, seed=run.seed)


BY_RECIPE = Method(random_weights, configured_solver)
BY_EVIDENCE = Method(_scaled_weights, _evidence_solver)  # the marginal likelihood sets penalties
