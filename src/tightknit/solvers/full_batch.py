"""What the solvers that see all rows at each step have in common."""

from typing import ClassVar, NamedTuple

import numpy as np

from tightknit.core.problem import Problem, Vector
from tightknit.solvers.solver import Progress, State

SUFFICIENT_FALL = 1e-4  # the share of the first-order prediction that a step must achieve


def dot(a: Vector, b: Vector) -> float:
    # Not a BLAS call, whose idle threads would spin on the cores that the engine needs.
    return float(np.einsum("i,i", a, b))


class FullBatchRun:
    """A point in float64, whatever the back end's precision, with its value and gradient."""

    saved: ClassVar[tuple[str, ...]] = ("theta", "value", "gradient", "first_norm")

    def __init__(self, problem: Problem, theta: Vector, tolerance: float) -> None:
        self._tolerance, self._problem = tolerance, problem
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
            self._problem = problem
            self.move_to(problem, self.theta)
        if not np.isfinite(self.value):
            return Progress(self.value)
        if self.gradient_norm <= self._tolerance * self.first_norm:
            return Progress(stop_reason="converged")
        with np.errstate(over="ignore", invalid="ignore"):  # the driver reports divergence
            return self.iterate(problem, time_used)

    def iterate(self, problem: Problem, time_used: float) -> Progress:
        raise NotImplementedError

    def state(self) -> State:
        return {name: np.array(getattr(self, name)) for name in self.saved}

    def restore(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, state[name].copy() if state[name].ndim else state[name].item())
        self._problem = None  # type: ignore[assignment]


class Found(NamedTuple):
    share: float  # of the step that was proposed
    value: float


def backtrack(
    problem: Problem, theta: Vector, value: float, gradient: Vector, step: Vector
) -> Found | None:
    """Halves the step until the value falls enough. None: no fall shows in this precision."""
    slope, share = dot(gradient, step), 1.0
    while share > 1e-20:
        trial = problem.value(theta + share * step)
        if trial < value and trial <= value + SUFFICIENT_FALL * share * slope:
            return Found(share, trial)
        share /= 2
    return None
