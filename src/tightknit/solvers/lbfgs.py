"""Limited-memory BFGS."""

from collections.abc import Iterator
from dataclasses import dataclass

from tightknit.core.problem import Problem, Vector
from tightknit.solvers.driver import Progress
from tightknit.solvers.full_batch import FullBatchRun, dot, strong_wolfe


@dataclass(frozen=True)
class Lbfgs:
    memory: int = 20  # the number of recent steps from which the inverse Hessian is estimated
    tolerance: float = 1e-8

    def start(self, problem: Problem, theta: Vector) -> "LbfgsRun":
        return LbfgsRun(self, problem, theta)


class LbfgsRun(FullBatchRun):
    saved = (*FullBatchRun.saved, "pairs")

    def __init__(self, solver: Lbfgs, problem: Problem, theta: Vector) -> None:
        super().__init__(problem, theta, solver.tolerance)
        self.solver = solver
        self.pairs: list[tuple[Vector, Vector]] = []  # a step, and the change in the gradient

    def iterate(self, problem: Problem, time_used: float) -> Iterator[Progress]:
        step = self._proposed_step()
        found = strong_wolfe(problem, self.theta, self.value, self.gradient, step)
        if found is None:
            had_memory, self.pairs = len(self.pairs) > 0, []
            if had_memory:
                yield from self.iterate(problem, time_used)
            yield Progress(stop_reason="no_progress")
            return
        move, change = found.share * step, found.gradient - self.gradient
        if dot(move, change) > 1e-10 * (dot(move, move) * dot(change, change)) ** 0.5 > 0:
            self.pairs = [*self.pairs, (move, change)][-self.solver.memory :]
        self.theta, self.value, self.gradient = self.theta + move, found.value, found.gradient
        yield Progress(self.value)

    def _proposed_step(self) -> Vector:
        """Return the search direction, by Nocedal's two-loop recursion.

        With no stored pairs, return the steepest-descent step of length 1.
        """
        if not len(self.pairs):
            return -self.gradient / self.gradient_norm
        step, passed = -self.gradient, []
        for move, change in reversed(self.pairs):
            curvature = dot(move, change)
            share = dot(move, step) / curvature
            step -= share * change
            passed.append((move, change, curvature, share))
        _, change, curvature, _ = passed[0]
        step *= curvature / dot(change, change)
        for move, change, curvature, share in reversed(passed):
            step += (share - dot(change, step) / curvature) * move
        return step
