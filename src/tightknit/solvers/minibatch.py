"""The mini-batch solver, which applies any update rule (SGD, Adam, ...) to shuffled batches."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Key
from tightknit.core.backend import STEP, Batches, Factors, Stepper, Stepping, StepSums
from tightknit.core.corruption import Corruption
from tightknit.core.data import Walk
from tightknit.core.problem import Problem, Vector
from tightknit.core.schedules import SCHEDULES, LearningRate, hurried, step_sizes
from tightknit.core.updates import Rule
from tightknit.solvers.driver import Progress, State


@dataclass(frozen=True)
class MiniBatch:
    """The settings of mini-batch training with one update rule."""

    rule: Rule
    learning_rate: LearningRate
    batch_size: int
    n_epochs: int = 1  # the schedule's length
    schedule: str = "constant"
    weight_decay: float = 0.0
    dropout: float = 0.0
    factors: dict[Key, Factors] = field(default_factory=dict)
    seed: int = 0
    lazy: bool = False  # `Stepping` describes `lazy` and `bfloat16`
    bfloat16: bool = False
    bounds: tuple[Vector, ...] = ()  # any lower and upper bounds; theta must start within them
    corruption: Corruption | None = None

    def start(self, problem: Problem, theta: Vector) -> "MiniBatchRun":
        return MiniBatchRun(self, problem, theta)


class Epoch(NamedTuple):
    """The plan of one epoch: its order of rows, its batches and their hyperparameters.

    Step i trains on the rows from position `bounds[i]` to `bounds[i + 1]` in the epoch's order,
    which `walk` supplies. Its hyperparameters are in `steps[i]`.
    """

    walk: Walk
    bounds: NDArray[np.int64]
    steps: NDArray[np.void]
    seed: int = 0  # for dropout


class MiniBatchRun:
    """A mini-batch run in progress.

    A subclass may override `plan_epoch` and `epoch_value` to shuffle, scale and report differently.
    """

    def __init__(
        self, solver: MiniBatch, problem: Problem, theta: Vector, stepper: Stepper | None = None
    ) -> None:
        """Start a run at theta.

        Passing the `stepper` (the back end's optimiser) of an earlier run avoids building its
        programs again. Its moments are not reset.
        """
        self.solver = solver
        architecture = problem.backend.architecture
        factors = {key: solver.factors.get(key, Factors()) for key in architecture.parts}
        ways = solver.dropout > 0, solver.lazy, solver.bfloat16, problem.data.exchange
        stepping = Stepping(solver.rule, factors, *ways, bool(solver.bounds), solver.corruption)
        self.stepper = stepper or problem.backend.stepper(stepping)
        self.stepper.write(0, theta)
        for i, bound in enumerate(solver.bounds, 1 + solver.rule.n_moments):
            self.stepper.write(i, bound)
        self.n_epochs = self.n_steps = 0
        batch_size = min(solver.batch_size, len(problem.data))
        work = architecture.row_work(problem.data.density) * batch_size
        work += 16 * (work if solver.lazy else architecture.n_parameters)  # the update's cost
        self._steps_per_call = problem.backend.steps_at_a_time(work)
        self._epoch: Epoch | None = None
        self._sums: list[StepSums] = []

    @property
    def theta(self) -> Vector:
        return self.stepper.read(0)

    def step(self, problem: Problem, time_used: float) -> Progress:
        if self._epoch is None:
            self._epoch, self._sums = self.plan_epoch(problem), []
        epoch = self._epoch
        first = len(self._sums) * self._steps_per_call
        stop = min(first + self._steps_per_call, len(epoch.steps))
        steps = epoch.steps[first:stop]
        done = (self.n_epochs + np.arange(first, stop) / len(epoch.steps)) / self.solver.n_epochs
        self._set_rates(steps, hurried(done, time_used))

        self._sums.append(self._run(epoch, first, stop))
        problem.allreduce(self._sums[-1].losses)
        self.n_steps += len(steps)
        if stop < len(epoch.steps):
            return Progress(None if np.isfinite(self._sums[-1].losses[-1]) else np.nan)
        self._epoch = None
        self.n_epochs += 1
        return Progress(self.epoch_value(problem, _joined(self._sums)))

    def plan_epoch(self, problem: Problem) -> Epoch:
        """Return the next epoch's shuffled mini-batches, which are of nearly equal size.

        Each batch's loss is scaled so that its gradient is an unbiased estimate of the full one.
        """
        n_rows = len(problem.data)
        generator = np.random.default_rng([self.solver.seed, self.n_epochs])
        n_batches = -(-n_rows // self.solver.batch_size)
        bounds = np.arange(n_batches + 1) * n_rows // n_batches
        steps = np.zeros(n_batches, STEP)
        steps["loss_scale"] = problem.row_scale * n_rows / (bounds[1:] - bounds[:-1])
        steps["weight_penalty"] = problem.weight_penalty
        steps["bias_penalty"] = problem.bias_penalty
        return Epoch(problem.data.walk(generator), bounds, steps, int(generator.integers(2**31)))

    def epoch_value(self, problem: Problem, sums: StepSums) -> float:
        """Estimate the objective from the epoch's batch losses and the current penalty."""
        penalised = problem.weight_penalty or problem.bias_penalty
        penalty = problem.penalty(self.theta) if penalised else 0.0
        return problem.row_scale * float(sums.losses.sum()) + penalty

    def state(self) -> State:
        vectors = [self.stepper.read(i) for i in range(1 + self.solver.rule.n_moments)]
        return {"vectors": np.stack(vectors), "counts": np.array([self.n_epochs, self.n_steps])}

    def restore(self, state: State) -> None:
        for i, vector in enumerate(state["vectors"]):
            self.stepper.write(i, vector)
        self.n_epochs, self.n_steps = state["counts"].tolist()

    def _run(self, epoch: Epoch, first: int, stop: int) -> StepSums:
        sums = []
        for data, order, bounds, start in epoch.walk(epoch.bounds[first : stop + 1]):
            steps, seed = epoch.steps[first : first + len(bounds) - 1], (epoch.seed + start) % 2**31
            sums.append(self.stepper.run(data, Batches(order, bounds, steps, seed)))
            first += len(steps)
        return _joined(sums)

    def _set_rates(self, steps: NDArray[np.void], done: NDArray[np.float64]) -> None:
        solver = self.solver
        counts = np.arange(self.n_steps + 1.0, self.n_steps + 1 + len(steps))
        rates = step_sizes(solver.learning_rate, counts) * SCHEDULES[solver.schedule](done)
        steps["learning_rate"], steps["shrinkage"] = rates, rates * solver.weight_decay
        steps["dropout"] = solver.dropout
        columns = steps["coefficients"]
        for i, coefficient in enumerate(solver.rule.coefficients(counts)):
            columns[:, i] = coefficient


def _joined(sums: list[StepSums]) -> StepSums:
    return StepSums(*map(np.concatenate, zip(*sums, strict=True)))
