"""Levenberg-Marquardt with geodesic acceleration, after Transtrum and Sethna.

The acceleration is a second-order correction that lets a step follow a curved valley. With it, and
with damping that changes more gently than the tenfold steps of MATLAB's trainlm, the same number of
iterations gives about one more digit of accuracy on smooth functions.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy

from tightknit.core.problem import Problem, Vector
from tightknit.runtime.diagnostics import InputError, advice, option
from tightknit.solvers.driver import Progress
from tightknit.solvers.full_batch import FullBatchRun

MOST_PARAMETERS = 5000  # the Gauss-Newton matrix and its Cholesky factor then take 400 MB
_LEAST_DAMPING, _MOST_DAMPING = 1e-20, 1e10  # times the matrix's largest entry


@dataclass(frozen=True)
class Marquardt:
    damping: float = 1e-3  # the initial value
    tolerance: float = 1e-12

    def start(self, problem: Problem, theta: Vector) -> "MarquardtRun":
        self.check(problem, theta)
        return MarquardtRun(self, problem, theta)

    def check(self, problem: Problem, theta: Vector) -> None:
        loss = problem.backend.loss
        if not (loss.is_least_squares or loss.is_own) or loss.piecewise_linear:
            other = advice("solver", "lbfgs" if loss.piecewise_linear else "newton")
            raise InputError(
                f"{option('solver', 'lm')} needs {option('loss', 'squared')}. "
                f"For {option('loss', loss.name)}, use {other}."
            )
        if len(theta) > MOST_PARAMETERS:
            raise InputError(
                f"{option('solver', 'lm')} takes at most {MOST_PARAMETERS:,} parameters, and the "
                f"network has {len(theta):,}. Use {advice('solver', 'newton')}, or narrower layers."
            )


class MarquardtRun(FullBatchRun):
    saved = (*FullBatchRun.saved, "damping")

    def __init__(self, solver: Marquardt, problem: Problem, theta: Vector) -> None:
        super().__init__(problem, theta, solver.tolerance)
        self.damping = solver.damping

    def iterate(self, problem: Problem, time_used: float) -> Iterator[Progress]:
        matrix = yield from problem.gauss_newton_matrix(self.theta, pause=Progress())
        yield from self.descend(problem, matrix)

    def descend(self, problem: Problem, matrix: Vector) -> Iterator[Progress]:
        """Take one Levenberg-Marquardt step, raising the damping until the objective falls.

        The step solves (G + damping I) step = -gradient, where G is the Gauss-Newton `matrix` plus
        the L2 penalties. Under the squared loss, the geodesic acceleration is then added to it. An
        empty `Progress` is yielded after each failed attempt.
        """
        diagonal = matrix.diagonal() + problem.penalties
        size = max(float(diagonal.max()), 1e-100)
        self.damping = min(max(self.damping, _LEAST_DAMPING * size), _MOST_DAMPING * size)
        growth = 2
        while self.damping <= _MOST_DAMPING * size < np.inf:
            np.fill_diagonal(matrix, diagonal + self.damping)
            theta = self._proposal(problem, matrix)
            if theta is not None and problem.value(theta) < self.value:
                self.damping /= 3
                yield self.move_to(problem, theta)
                return
            self.damping, growth = self.damping * growth, 2 * growth
            yield Progress()
        yield Progress(stop_reason="no_progress")

    def _proposal(self, problem: Problem, matrix: Vector) -> Vector | None:
        """Return the next theta to try, or None if the damped matrix cannot be factorised."""
        try:
            factor = scipy.linalg.cho_factor(matrix, check_finite=False)
        except scipy.linalg.LinAlgError:  # rounding error outweighed the damping
            return None
        step = -scipy.linalg.cho_solve(factor, self.gradient, check_finite=False)
        if not problem.backend.loss.is_least_squares:
            return self.theta + step
        # These two would be equal if the outputs were linear in theta.
        foreseen = -self.gradient - (self.damping + problem.penalties) * step
        actual = problem.pull_of_outputs(self.theta, self.theta + step)
        bend = scipy.linalg.cho_solve(factor, foreseen - actual, check_finite=False)
        return self.theta + step + bend
