"""Full-batch gradient descent."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tightknit.core.problem import Problem, Vector
from tightknit.core.schedules import SCHEDULES, LearningRate, hurried, step_sizes
from tightknit.solvers.driver import Progress
from tightknit.solvers.full_batch import FullBatchRun, backtrack, dot


@dataclass(frozen=True)
class Descent:
    """The settings of gradient descent. With no learning rate, it uses a backtracking search."""

    learning_rate: LearningRate | None = None
    n_epochs: int = 1
    schedule: str = "constant"
    weight_decay: float = 0.0
    tolerance: float = 1e-8

    def start(self, problem: Problem, theta: Vector) -> "DescentRun":
        return DescentRun(self, problem, theta)


class DescentRun(FullBatchRun):
    saved = (*FullBatchRun.saved, "n_steps", "length")

    def __init__(self, solver: Descent, problem: Problem, theta: Vector) -> None:
        super().__init__(problem, theta, solver.tolerance)
        self.solver, self.n_steps, self.length = solver, 0, 1.0

    def iterate(self, problem: Problem, time_used: float) -> Iterator[Progress]:
        solver, theta, gradient = self.solver, self.theta, self.gradient
        if solver.learning_rate is not None:
            done = hurried(np.array([self.n_steps / solver.n_epochs]), time_used)
            self.n_steps += 1
            size = step_sizes(solver.learning_rate, np.array([self.n_steps]))
            rate = (size * SCHEDULES[solver.schedule](done)).item()
            yield self.move_to(problem, theta * (1 - rate * solver.weight_decay) - rate * gradient)
            return

        found = backtrack(problem, theta, self.value, gradient, -self.length * gradient)
        if found is None:
            yield Progress(stop_reason="no_progress")
            return
        progress = self.move_to(problem, theta - found.share * self.length * gradient)
        # Barzilai and Borwein's estimate of the inverse curvature is the next length to try.
        change = self.gradient - gradient
        curvature = dot(self.theta - theta, change)
        self.length = curvature / dot(change, change) if curvature > 0 else 2 * self.length
        yield progress
