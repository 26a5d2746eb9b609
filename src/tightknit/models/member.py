"""Training one network."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import make_backend
from tightknit.core.architecture import Architecture
from tightknit.core.array_checks import is_finite
from tightknit.core.data import DataSet, Subset, is_sparse
from tightknit.core.losses import Loss
from tightknit.core.problem import Problem, Vector
from tightknit.core.schedules import resting_points
from tightknit.models.baseline import Baseline
from tightknit.models.parameters import BETAS, initial_theta, step_factors
from tightknit.models.progress import Silence
from tightknit.models.recipe import Recipe
from tightknit.models.remainder import Stored
from tightknit.models.stopping import KeepBest
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.solvers.catalogue import make_solver
from tightknit.solvers.driver import Deadline, Driver, Iteration
from tightknit.solvers.minibatch import MiniBatch
from tightknit.solvers.solver import Run, Solver, State

Snapshot = dict[str, Any]  # plain data, which nothing changes once it is taken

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
    remainder: Stored | None = None  # more rows to train on, of which `data` is a sample
    device: str = "cpu"

    @property
    def ranks(self) -> Ranks:
        return self.remainder.ranks if self.remainder else ALONE

    def training_rows(self, held_out: NDArray[np.bool_] | None) -> DataSet:
        if self.remainder:
            return self.remainder.with_sample(self.data, held_out)
        return self.data if held_out is None else Subset(self.data, np.flatnonzero(~held_out))

    def __sizeof__(self) -> int:
        """By this, Dask knows to send it to each worker once."""
        return int(len(self.data) * self.data.values_a_row) * self.recipe.dtype.itemsize


class Member:
    """Its best weights and its history are up to date at every moment, so they survive Ctrl-C."""

    def __init__(self, number: int, seed: int) -> None:
        self.number, self.seed = number, seed
        self.held_out: NDArray[np.bool_] | None = None
        self.progress = Silence()
        self.best = KeepBest()
        self.history: list[Iteration] = []
        self.stop_reason = "interrupted"
        self.state: State = {}  # the solver's, while it is not running
        self.is_finished = False
        self.keep: Callable[[int, Snapshot], None] | None = None  # told of each epoch

    def snapshot(self, run: Run | None = None) -> Snapshot:
        return {
            "history": tuple(self.history),
            "best": self.best.state(),
            "solver": run.state() if run else self.state,
            "stop_reason": self.stop_reason if self.is_finished else None,
        }

    def restore(self, snapshot: Snapshot) -> None:
        self.history = [Iteration(*epoch) for epoch in snapshot["history"]]
        self.best.restore(snapshot["best"])
        self.state, self.is_finished = snapshot["solver"], bool(snapshot["stop_reason"])
        self.stop_reason = snapshot["stop_reason"] or "interrupted"

    def travelling(self) -> "Member":
        """A copy with no ties to this process."""
        copy = Member(self.number, self.seed)
        copy.held_out = self.held_out
        copy.restore(self.snapshot())
        return copy

    def train(self, course: Course, deadline: Deadline, n_threads: int) -> None:
        """From the start, or from a snapshot."""
        recipe, validation = course.recipe, course.validation
        if self.held_out is not None:
            validation = Subset(course.data, np.flatnonzero(self.held_out))
        problem = _problem(course, course.training_rows(self.held_out), n_threads)
        if validation is not None:
            self.best.ranks = course.ranks
            self.best.validation = Problem(problem.backend, validation)
            self.best.reviews = resting_points(recipe.schedule, recipe.epochs)
        theta = self.first_theta(course)
        run = _solver(recipe, course, self.seed).start(problem, theta)
        if self.state:
            run.restore(self.state)
            self.state = {}
        first_penalty = problem.penalty(theta)
        del theta  # the run has its own copy, and a sparse table's first layer is large
        self._drive(course, run, problem, first_penalty, recipe.epochs, deadline)
        if self.best.theta is None:  # the time ran out within the first epoch
            self.best.theta = run.theta
        self.best.validation, self.is_finished = None, not deadline.cancelled
        if self.is_finished:
            self.pass_on()

    def pass_on(self, run: Run | None = None) -> None:
        if self.keep:
            self.keep(self.number, self.snapshot(run))

    def refit(self, course: Course, deadline: Deadline, n_threads: int) -> Vector | None:
        """The same run on all the rows, up to its best epoch. None if that does not end well."""
        problem = _problem(course, course.training_rows(None), n_threads)
        solver = _solver(course.recipe, course, self.seed)
        run = solver.start(problem, self.first_theta(course))
        driver = Driver(
            self.best.epoch, deadline, ceiling=_DIVERGED * (1 + abs(course.baseline.loss))
        )
        is_sound = driver.drive(run, problem) not in ("diverged", "time_limit")
        return run.theta if is_sound and self.best.epoch and is_finite(run.theta) else None

    def first_theta(self, course: Course) -> Vector:
        generator = np.random.default_rng(self.seed)
        constant, dtype = course.baseline.scores, course.recipe.dtype
        return course.ranks.agreed(initial_theta(course.architecture, constant, generator, dtype))

    def train_further(self, course: Course, theta: Vector, state: State, n_threads: int) -> None:
        """One epoch at a constant rate, from this theta and the solver's state, if there is one."""
        recipe = course.recipe
        recipe = replace(recipe, schedule=recipe.schedule and "constant")
        problem = _problem(course, course.data, n_threads)
        run = _solver(recipe, course, self.seed).start(problem, theta)
        if state:
            run.restore(state)
        # New rows may be far from what the model has learned.
        self._drive(course, run, problem, abs(problem.value(theta)), 1, Deadline())
        self.best.theta, self.state = run.theta, run.state()

    def _drive(
        self,
        course: Course,
        run: Any,
        problem: Problem,
        first_value: float,
        epochs: int,
        deadline: Deadline,
    ) -> None:
        ceiling = _DIVERGED * (1 + abs(course.baseline.loss) + first_value)
        report = partial(self.progress.advance, self.number)
        driver = Driver(epochs, deadline, self.best, report, ceiling, self.history, self.pass_on)
        self.stop_reason = driver.drive(run, problem)
        self.progress.finish(self.number)
        if self.stop_reason == "diverged" or not is_finite(run.theta):
            rate = course.recipe.learning_rate
            raise ValueError(
                f"Training diverged in epoch {len(self.history) + 1}. "
                + (f"Lower learning_rate, which is {rate:g}." if rate else "Try another solver.")
            )


def _problem(course: Course, data: DataSet, n_threads: int) -> Problem:
    recipe = course.recipe
    backend = make_backend(course.architecture, course.loss, recipe.dtype, n_threads, course.device)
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
    # C asks for the minimum of an objective whose penalty is on every weight. Ranks would not
    # know which weights the others had touched.
    lazy = is_sparse(course.data.features) and recipe.C is None and course.ranks.size == 1
    return replace(solver, factors=factors, lazy=lazy, bfloat16=recipe.precision == "bfloat16")
