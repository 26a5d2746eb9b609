"""Newton's method with a subsampled Gauss-Newton matrix, after Wang, Tan and Lin."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tightknit.core.problem import Problem, Vector
from tightknit.runtime.diagnostics import InputError, advice, option
from tightknit.solvers.driver import Progress
from tightknit.solvers.full_batch import FullBatchRun, backtrack, dot

_USUAL_FRACTION, _LEAST_ROWS = 0.05, 256
_RESIDUAL = 0.1  # conjugate gradients stop at this residual, relative to the gradient's norm
_MOST_PRODUCTS = 250


@dataclass(frozen=True)
class Newton:
    # The fraction of rows resampled for each iteration's Gauss-Newton matrix.
    sample_fraction: float | None = None
    damping: float = 1.0  # the initial value
    tolerance: float = 1e-8
    seed: int = 0

    def start(self, problem: Problem, theta: Vector) -> "NewtonRun":
        if (loss := problem.backend.loss).piecewise_linear:
            lack = f"needs curvature, and {option('loss', loss.name)} has none"
            remedy = f"Use {advice('solver', 'lbfgs')} or 'adam'."
            raise InputError(f"{option('solver', 'newton')} {lack}. {remedy}")
        return NewtonRun(self, problem, theta)


class NewtonRun(FullBatchRun):
    saved = (*FullBatchRun.saved, "n_steps", "damping")

    def __init__(self, solver: Newton, problem: Problem, theta: Vector) -> None:
        super().__init__(problem, theta, solver.tolerance)
        self.solver, self.n_steps, self.damping = solver, 0, solver.damping

    def iterate(self, problem: Problem, time_used: float) -> Iterator[Progress]:
        """Take one damped Newton step, with a backtracking line search.

        The step solves (G + damping I) step = -gradient by conjugate gradients, where G is the
        Gauss-Newton matrix on a sample of the rows.
        """
        multiply = self._sample(problem).curvature(self.theta, exact=False)
        step, residual, direction = np.zeros_like(self.theta), -self.gradient, -self.gradient
        square = first_square = dot(residual, residual)
        for _ in range(_MOST_PRODUCTS):
            product = multiply(direction) + self.damping * direction
            if not 0 < (curvature := dot(direction, product)) < math.inf:
                break
            step += square / curvature * direction
            residual -= square / curvature * product
            square, last_square = dot(residual, residual), square
            if square <= _RESIDUAL**2 * first_square:
                break
            direction = residual + square / last_square * direction
            yield Progress()

        found = backtrack(problem, self.theta, self.value, self.gradient, step)
        if found is None:
            yield Progress(stop_reason="no_progress")
            return
        slope = dot(self.gradient, step)
        curvature = -slope - dot(step, residual) - self.damping * dot(step, step)  # step' G step
        fall = self.value - found.value
        foreseen = -found.share * (slope + found.share * curvature / 2)
        if fall >= 0.75 * foreseen:
            self.damping *= 2 / 3
        elif fall < 0.25 * foreseen:
            self.damping *= 3 / 2
        self.n_steps += 1
        yield self.move_to(problem, self.theta + found.share * step)

    def _sample(self, problem: Problem) -> Problem:
        n_rows, fraction = len(problem.data), self.solver.sample_fraction
        size = math.ceil(n_rows * (fraction or max(_USUAL_FRACTION, _LEAST_ROWS / n_rows)))
        generator = np.random.default_rng([self.solver.seed, self.n_steps])
        return replace(problem, data=problem.data.sample(size, generator))
