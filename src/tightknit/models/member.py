"""Training one network."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import make_backend
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet, Subset, is_sparse
from tightknit.core.losses import Loss
from tightknit.core.problem import Problem, Vector
from tightknit.core.schedules import resting_points
from tightknit.models.baseline import Baseline
from tightknit.models.parameters import BETAS, initial_theta, step_factors
from tightknit.models.progress import Silence
from tightknit.models.recipe import Recipe
from tightknit.models.stopping import KeepBest
from tightknit.solvers.catalogue import make_solver
from tightknit.solvers.driver import Deadline, Driver, Iteration
from tightknit.solvers.minibatch import MiniBatch
from tightknit.solvers.solver import Solver, State

_DIVERGED = 1e3  # times a constant's loss


@dataclass(frozen=True)
class Course:
    """What all the members of an ensemble share."""

    recipe: Recipe
    architecture: Architecture
    loss: Loss
    data: DataSet
    baseline: Baseline
    weight_unit: float = 1.0  # what the rows' weights were divided by
    validation: DataSet | None = None  # given by the user, in place of held-out rows


class Member:
    """Its best weights and its history are up to date at every moment, so they survive Ctrl-C."""

    def __init__(self, number: int, seed: int) -> None:
        self.number, self.seed = number, seed
        self.held_out: NDArray[np.bool_] | None = None
        self.progress = Silence()
        self.best = KeepBest()
        self.history: list[Iteration] = []
        self.stop_reason = "interrupted"
        self.state: State = {}

    def train(self, course: Course, deadline: Deadline, n_threads: int) -> "Member":
        recipe = course.recipe
        data, validation = course.data, course.validation
        if self.held_out is not None:
            masks = ~self.held_out, self.held_out
            data, validation = (Subset(course.data, np.flatnonzero(mask)) for mask in masks)
        problem = _problem(course, data, n_threads)
        if validation is not None:
            self.best.validation = Problem(problem.backend, validation)
            self.best.reviews = resting_points(recipe.schedule, recipe.epochs)
        theta = self.first_theta(course)
        run = _solver(recipe, course, self.seed).start(problem, theta)
        self._drive(course, run, problem, theta, recipe.epochs, deadline)
        if self.best.theta is None:  # the time ran out within the first epoch
            self.best.theta = run.theta
        self.best.validation = None
        return self

    def refit(self, course: Course, deadline: Deadline, n_threads: int) -> Vector | None:
        """The same run on all the rows, up to its best epoch. None if that does not end well."""
        problem = _problem(course, course.data, n_threads)
        solver = _solver(course.recipe, course, self.seed)
        run = solver.start(problem, self.first_theta(course))
        driver = Driver(
            self.best.epoch, deadline, ceiling=_DIVERGED * (1 + abs(course.baseline.loss))
        )
        is_sound = driver.drive(run, problem) not in ("diverged", "time_limit")
        return run.theta if is_sound and self.best.epoch and np.isfinite(run.theta).all() else None

    def first_theta(self, course: Course) -> Vector:
        generator = np.random.default_rng(self.seed)
        constant, dtype = course.baseline.scores, course.recipe.dtype
        return initial_theta(course.architecture, constant, generator, dtype)

    def train_further(self, course: Course, theta: Vector, state: State, n_threads: int) -> None:
        """One epoch at a constant rate, from this theta and the solver's state, if there is one."""
        recipe = course.recipe
        recipe = replace(recipe, schedule=recipe.schedule and "constant")
        problem = _problem(course, course.data, n_threads)
        run = _solver(recipe, course, self.seed).start(problem, theta)
        if state:
            run.restore(state)
        self._drive(course, run, problem, theta, 1, Deadline())
        self.best.theta, self.state = run.theta, run.state()

    def _drive(
        self,
        course: Course,
        run: Any,
        problem: Problem,
        theta: Vector,
        epochs: int,
        deadline: Deadline,
    ) -> None:
        ceiling = _DIVERGED * (1 + abs(course.baseline.loss) + problem.penalty(theta))
        if epochs == 1:  # new rows may be far from what the model has learned
            ceiling += _DIVERGED * abs(problem.value(theta))
        report = partial(self.progress.advance, self.number)
        driver = Driver(epochs, deadline, self.best, report, ceiling, self.history)
        self.stop_reason = driver.drive(run, problem)
        self.progress.finish(self.number)
        if self.stop_reason == "diverged" or not np.isfinite(run.theta).all():
            rate = course.recipe.learning_rate
            raise ValueError(
                f"Training diverged in epoch {len(self.history) + 1}. "
                + (f"Lower learning_rate, which is {rate:g}." if rate else "Try another solver.")
            )


def _problem(course: Course, data: DataSet, n_threads: int) -> Problem:
    recipe = course.recipe
    backend = make_backend(course.architecture, course.loss, recipe.dtype, n_threads)
    return Problem.penalised(backend, data, recipe.C and recipe.C * course.weight_unit)


def _solver(recipe: Recipe, course: Course, seed: int) -> Solver:
    names = "batch_size", "learning_rate", "schedule", "dropout", "weight_decay"
    options = {name: getattr(recipe, name) for name in names}
    if recipe.solver == "sgd":
        options |= {"momentum": 0.9, "nesterov": True}
    if recipe.enriched:
        options |= {"betas": BETAS}
    solver = make_solver(recipe.solver, recipe.epochs, seed, options)
    if not isinstance(solver, MiniBatch):
        return solver
    factors = step_factors(course.architecture, course.data.density) if recipe.enriched else {}
    # C asks for the minimum of an objective whose penalty is on every weight.
    lazy = is_sparse(course.data.features) and recipe.C is None
    return replace(solver, factors=factors, lazy=lazy, bfloat16=recipe.precision == "bfloat16")
