"""The state and the line searches that the full-batch solvers share."""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from tightknit.core.problem import Problem, Vector
from tightknit.solvers.driver import Progress, State

_SUFFICIENT_FALL = 1e-4  # Armijo's constant: the fraction of the predicted decrease required
_FLAT_ENOUGH = 0.9  # Wolfe's curvature constant, as a fraction of the initial slope
_MOST_TRIALS = 30


def dot(a: Vector, b: Vector) -> float:
    # Avoid BLAS, whose idle threads would spin on the cores that the engine needs.
    return float(np.einsum("i,i", a, b))


class FullBatchRun:
    """The base class of full-batch runs: the current theta, with its value and gradient.

    These are held in float64, whatever the back end's precision.
    """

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
        """Run one iteration, yielding its `Progress` at the end.

        A long iteration also yields an empty `Progress` now and then, so that the driver can check
        the time limit.
        """
        raise NotImplementedError

    def state(self) -> State:
        return {name: np.array(getattr(self, name)) for name in self.saved}

    def restore(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, state[name].copy() if state[name].ndim else state[name].item())
        self._problem = None  # type: ignore[assignment]


class Found(NamedTuple):
    """The result of a backtracking line search."""

    share: float  # the step length, as a fraction of the proposed step
    value: float


def backtrack(
    problem: Problem, theta: Vector, value: float, gradient: Vector, step: Vector
) -> Found | None:
    """Halve the step until it meets Armijo's condition of sufficient decrease.

    Return None if no decrease is detectable in this precision.
    """
    slope, share = dot(gradient, step), 1.0
    while share > 1e-20:
        trial = problem.value(theta + share * step)
        if trial < value and trial <= value + _SUFFICIENT_FALL * share * slope:
            return Found(share, trial)
        share /= 2
    return None


class LinePoint(NamedTuple):
    """A trial point of a line search, at `share` times the proposed step."""

    share: float
    value: float
    slope: float
    gradient: Vector


def strong_wolfe(
    problem: Problem, theta: Vector, value: float, gradient: Vector, step: Vector
) -> LinePoint | None:
    """Search along `step` for a point that meets the strong Wolfe conditions.

    At a kink there may be no such point, and the lowest one found is returned. Return None if no
    trial point decreases the value enough.
    """
    start = low = LinePoint(0.0, value, dot(gradient, step), gradient)
    other: LinePoint | None = None  # a minimum lies between `low` and this
    share = 1.0
    for _ in range(_MOST_TRIALS):
        new_value, new_gradient = problem.value_and_gradient(theta + share * step)
        slope = dot(new_gradient, step)
        trial = LinePoint(share, new_value, slope, new_gradient.astype(np.float64))
        has_fallen = trial.value <= value + _SUFFICIENT_FALL * share * start.slope
        if not (has_fallen and trial.value < low.value and math.isfinite(trial.slope)):
            other = trial
        elif abs(trial.slope) <= -_FLAT_ENOUGH * start.slope:
            return trial
        else:
            if trial.slope * (trial.share - low.share) > 0:
                other = low
            low = trial
        share = 4 * share if other is None else _between(low, other)
    return None if low is start else low


def _between(low: LinePoint, other: LinePoint) -> float:
    """Return the next step length by cubic interpolation, kept away from the bracket's ends."""
    width, rise = other.share - low.share, other.value - low.value
    first, last = low.slope * width, other.slope * width
    # With t from 0 to 1, the cubic is low.value + first t + b t^2 + c t^3.
    b, c = 3 * rise - 2 * first - last, first + last - 2 * rise
    discriminant = b * b - 3 * c * first
    divisor = b + math.sqrt(discriminant) if discriminant >= 0 else math.nan
    t = -first / divisor if divisor > 0 else 0.1
    return low.share + width * min(max(t, 0.1), 0.9)
