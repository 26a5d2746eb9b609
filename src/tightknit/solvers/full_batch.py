"""What the solvers that see all rows at each step have in common."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from tightknit.core.problem import Problem, Vector
from tightknit.solvers.solver import Progress, State


def dot(a: Vector, b: Vector) -> float:
    # Not a BLAS call, whose idle threads would spin on the cores that the engine needs.
    return float(np.einsum("i,i", a, b))


class FullBatchRun:
    """A point in float64, whatever the back end's precision, with its value and gradient."""

    saved: ClassVar[tuple[str, ...]] = ("theta", "value", "gradient", "first_norm")

    def __init__(self, problem: Problem, theta: Vector, tolerance: float) -> None:
        self._tolerance, self._problem = tolerance, problem
        self._iteration: Iterator[Progress] | None = None
        self.move_to(problem, np.array(theta, np.float64))
        self.first_norm = self.gradient_norm

    @property
    def gradient_norm(self) -> float:
        return dot(self.gradient, self.gradient) ** 0.5

    def move_to(self, problem: Problem, theta: Vector) -> Progress:
        value, gradient = problem.value_and_gradient(theta)
        self.theta, self.value, self.gradient = theta, value, np.asarray(gradient, np.float64)
        return Progress(value)

    def step(self, problem: Problem, time_used: float) -> Progress:
        if problem is not self._problem:
            self._problem, self._iteration = problem, None
            self.move_to(problem, self.theta)
        if self._iteration is None:
            if not np.isfinite(self.value + self.gradient_norm):
                return Progress(np.nan)
            if self.gradient_norm <= self._tolerance * self.first_norm:
                return Progress(stop_reason="converged")
            self._iteration = self.iterate(problem, time_used)
        with np.errstate(over="ignore", invalid="ignore"):  # the driver reports divergence
            progress = next(self._iteration)
        if progress != Progress():
            self._iteration = None
        return progress

    def iterate(self, problem: Problem, time_used: float) -> Iterator[Progress]:
        """One iteration. A long one yields an empty Progress now and then, for the time limit."""
        raise NotImplementedError

    def state(self) -> State:
        return {name: np.array(getattr(self, name)) for name in self.saved}

    def restore(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, state[name].copy() if state[name].ndim else state[name].item())
        self._problem = None  # type: ignore[assignment]
