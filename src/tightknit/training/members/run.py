"""Training one network: where its parameters start, how fast each learns, and its run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap, zip_longest
from typing import Any

import numpy as np

from tightknit.backends.choice import bfloat16_pays, make_backend
from tightknit.core.architecture import Architecture, Key, Role
from tightknit.core.array_checks import is_finite
from tightknit.core.arrays import Floats
from tightknit.core.backend import Factors
from tightknit.core.data import DataSet, Subset, is_sparse
from tightknit.core.problem import Problem, Vector
from tightknit.core.schedules import resting_points
from tightknit.model.model import Member
from tightknit.model.recipe import Recipe
from tightknit.runtime.diagnostics import InputError, option
from tightknit.solvers.catalogue import make_solver
from tightknit.solvers.driver import Deadline, Driver, Iteration, Run, Solver, State
from tightknit.solvers.evidence import Evidence, EvidenceRun
from tightknit.solvers.minibatch import MiniBatch
from tightknit.training.members.gaussian_process import Pilot
from tightknit.training.members.metric_selection import Judge
from tightknit.training.members.progress import Silence
from tightknit.training.members.stopping import KeepBest
from tightknit.training.training_set import TrainingSet

Snapshot = dict[str, Any]  # plain data, which nothing changes once it is taken

_DIVERGED = 1e3  # times a constant's loss
BETAS = 0.9, 0.95

_FACTORS: dict[Role, Factors] = {
    "bias": Factors(1, shrinkage=0),
    "scale": Factors(50, shrinkage=0),  # fast enough to switch a useless column off
    "mix": Factors(3, shrinkage=0),
    "curves": Factors(6, shrinkage=2),
}
_DEVIATIONS: dict[Role, float] = {"curves": 0.2, "levels": 0.1}
_USUAL_INPUTS = 128


class MemberRun:
    """A member in training. Its best weights and its history are always fit to survive Ctrl-C."""

    def __init__(self, number: int, seed: int, architecture: Architecture, held_out: Any) -> None:
        self.number, self.seed, self.architecture = number, seed, architecture
        self.held_out = held_out if held_out is not None and held_out.any() else None
        self.start: Vector | None = None  # an earlier model's weights, in place of random ones
        self.unheeded: list[int] = []  # the inputs that it is to do without
        self.progress = Silence()
        self.best = KeepBest()
        self.history: list[Iteration] = []
        self.stop_reason = "interrupted"
        self.state: State = {}  # the solver's, while it is not running
        self.is_finished = False
        self.keep: Callable[[int, Snapshot], None] | None = None  # told of each epoch
        self.callback: Callable[[int, Iteration, Run], bool] | None = None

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

    def travelling(self) -> "MemberRun":
        """A copy with no ties to this process."""
        copy = MemberRun(self.number, self.seed, self.architecture, self.held_out)
        copy.start, copy.unheeded = self.start, self.unheeded
        copy.restore(self.snapshot())
        return copy

    def train(self, training: TrainingSet, deadline: Deadline, n_threads: int) -> None:
        """From the start, or from a snapshot."""
        recipe, validation = training.recipe, training.validation
        if self.held_out is not None:
            validation = Subset(training.data, np.flatnonzero(self.held_out))
        problem = self._problem(training, training.without(self.held_out), n_threads)
        if validation is not None:
            self.best.ranks = training.ranks
            self.best.validation = Problem(problem.backend, validation)
            self.best.reviews = resting_points(recipe.schedule, recipe.epochs)
            self.best.judge = Judge.of(recipe.metric, training.decoder, self.best.validation)
        theta = self.first_theta(training)
        self.best.demand_gains(recipe.least_gain, theta)
        run = self._solver(recipe, training).start(problem, theta)
        if self.state:
            run.restore(self.state)
            self.state = {}
        first_penalty = problem.penalty(theta)
        del theta  # the run has its own copy, and a sparse table's first layer is large
        self._drive(training, run, problem, first_penalty, deadline)
        if self.best.theta is None:  # the time ran out within the first epoch
            self.best.theta = run.theta
        if isinstance(run, EvidenceRun):
            self.state = run.posterior(problem, self.best.theta)
        self.is_finished = not deadline.cancelled
        if self.is_finished:
            self.best.settle()
            self.pass_on()

    def member(self, recipe: Recipe) -> Member:
        return Member(self.architecture, np.asarray(self.best.theta, recipe.dtype))

    def pass_on(self, run: Run | None = None) -> None:
        if self.keep:
            self.keep(self.number, self.snapshot(run))

    def refit(self, training: TrainingSet, deadline: Deadline, n_threads: int) -> None:
        """The same run on all the rows, up to its best epoch. It counts only if it ends well."""
        problem = self._problem(training, training.without(None), n_threads)
        solver = self._solver(training.recipe, training)
        run = solver.start(problem, self.first_theta(training))
        ceiling = _DIVERGED * (1 + abs(training.baseline.loss))
        driver = Driver(self.best.epoch, deadline, ceiling=ceiling)
        is_sound = driver.drive(run, problem) not in ("diverged", "time_limit")
        if is_sound and self.best.epoch and is_finite(run.theta):
            self.best.theta = run.theta

    def first_theta(self, training: TrainingSet) -> Vector:
        if self.start is not None:
            return self.start.copy()
        if training.recipe.by_evidence:
            theta = self._pilot(training).first_theta(self.architecture, training.data, self.seed)
            return training.ranks.agreed(theta)
        theta = _initial_theta(self.architecture, training, self.seed)
        if training.directions:
            theta = training.directions.first_theta(self.architecture, theta)
        if self.unheeded:  # While both are zero, neither has a gradient.
            views = self.architecture.views(theta)
            views["weights", 0][self.unheeded] = views["scale", 0][0, self.unheeded] = 0
        return training.ranks.agreed(theta)

    def train_further(
        self, training: TrainingSet, theta: Vector, state: State, n_threads: int
    ) -> None:
        """One epoch at a constant rate, from this theta and the solver's state, if there is one."""
        recipe = training.recipe
        recipe = recipe.changed(schedule=recipe.schedule and "constant")
        problem = self._problem(training, training.data, n_threads)
        run = self._solver(recipe, training).start(problem, theta)
        if state:
            run.restore(state)
        # New rows may be far from what the model has learned.
        once = replace(training, recipe=recipe.changed(epochs=1))
        self._drive(once, run, problem, abs(problem.value(theta)), Deadline())
        self.best.theta, self.state = run.theta, run.state()

    def _drive(
        self, training: TrainingSet, run: Any, problem: Problem, start: float, deadline: Deadline
    ) -> None:
        ceiling = _DIVERGED * (1 + abs(training.baseline.loss) + start)
        epochs, report = training.recipe.epochs, partial(self.progress.advance, self.number)
        driver = Driver(epochs, deadline, self.best, report, ceiling, self.history, self.pass_on)
        driver.callback = self.callback and partial(self.callback, self.number)
        self.stop_reason = driver.drive(run, problem)
        self.progress.finish(self.number)
        if self.stop_reason == "diverged" or not is_finite(run.theta):
            rate = training.recipe.learning_rate
            remedy = rate and f"Lower {option('learning_rate')}, which is {rate:g}."
            raise InputError(
                f"Training diverged in epoch {len(self.history) + 1}. "
                + (remedy or "Try another solver.")
            )

    def _problem(self, training: TrainingSet, data: DataSet, n_threads: int) -> Problem:
        recipe = training.recipe
        backend = make_backend(
            self.architecture, training.loss, recipe.dtype, n_threads, training.options.device
        )
        return Problem.penalised(backend, data, recipe.C and recipe.C * training.weight_unit)

    def _pilot(self, training: TrainingSet) -> Pilot:
        is_piloted = training.recipe.of_member(self.number).piloted and training.n_outputs == 1
        return training.pilot if is_piloted else Pilot.flat(training.data)

    def _solver(self, recipe: Recipe, training: TrainingSet) -> Solver:
        if recipe.by_evidence:
            return Evidence(noise=self._pilot(training).noise, seed=self.seed)
        recipe = recipe.of_member(self.number)
        names = "batch_size", "learning_rate", "schedule", "dropout", "weight_decay"
        options = {name: getattr(recipe, name) for name in names}
        if recipe.solver == "sgd":
            options |= {"momentum": 0.9, "nesterov": True}
        if recipe.enriched:
            options |= {"betas": BETAS}
        solver = make_solver(recipe.solver, recipe.epochs, self.seed, options)
        if not isinstance(solver, MiniBatch):
            return solver
        pacing = self.architecture, training.data.density, recipe.level_pace
        factors = step_factors(*pacing) if recipe.enriched else {}
        # C asks for the minimum of an objective whose penalty is on every weight. Ranks would not
        # know which weights the others had touched.
        lazy = is_sparse(training.data.features) and recipe.C is None and training.ranks.size == 1
        rounds = recipe.precision == "bfloat16" and bfloat16_pays(
            self.architecture, solver.batch_size
        )
        bounds = training.directions.bounds(self.architecture) if training.directions else ()
        return replace(solver, factors=factors, lazy=lazy, bfloat16=rounds, bounds=bounds)


def member_runs(
    architectures: Sequence[Architecture], seed: int, held_out: Iterable[Any] = ()
) -> list[MemberRun]:
    seeds = np.random.default_rng(seed).integers(2**63, size=len(architectures)).tolist()
    return list(starmap(MemberRun, zip_longest(range(len(seeds)), seeds, architectures, held_out)))


def history_of(members: list[MemberRun], epochs_before: int = 0) -> Floats:
    records = [
        (i, epochs_before + epoch, loss, np.nan if held_out is None else held_out, seconds)
        for i, member in enumerate(members)
        for epoch, loss, held_out, seconds in member.history
    ]
    return np.array(records, np.float64).reshape(-1, 5)


def _initial_theta(architecture: Architecture, training: TrainingSet, seed: int) -> Vector:
    """Random hidden layers, under a last layer whose scores are close to the best constant."""
    generator = np.random.default_rng(seed)
    theta = architecture.random_theta(generator, training.recipe.dtype)
    views, last = architecture.views(theta), architecture.n_layers - 1
    for (role, _), view in views.items():
        if role in ("scale", "mix"):
            view[:] = 1
        elif role in _DEVIATIONS:
            view[:] = generator.normal(scale=_DEVIATIONS[role], size=view.shape)
    views["weights", last] *= 0.1
    if architecture.bias:
        views["bias", last][:] = training.baseline.scores
    return theta


def step_factors(
    architecture: Architecture, density: float = 1.0, level_pace: float = 1.0
) -> dict[Key, Factors]:
    """Adam moves every weight about as far, so a layer with more inputs takes smaller steps.

    `density` is the share of the features that a row holds: 1, unless they are sparse.
    """
    n_inputs = [architecture.widths[0] * density, *architecture.widths[1:]]
    by_role = _FACTORS | {"levels": Factors(3 * level_pace)}
    return {
        (role, layer): by_role.get(role, Factors((_USUAL_INPUTS / n_inputs[layer]) ** 0.5))
        for role, layer in architecture.parts
    }
