"""scikit-learn's MLP training loss, computed by our engine, and its L-BFGS fit through SciPy."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import xlogy
from sklearn.exceptions import ConvergenceWarning

from tightknit.core.backend import Backend
from tightknit.core.data import DataSet
from tightknit.core.problem import Problem, Vector
from tightknit.runtime.caching import cached_property
from tightknit.runtime.threads import thread_limit


@dataclass(frozen=True)
class TrainingLoss:
    """scikit-learn's regularised loss, with the adjustments that match its reported values."""

    backend: Backend
    data: DataSet
    alpha: float

    @cached_property
    def problem(self) -> Problem:
        """The full-batch `Problem` whose gradient equals scikit-learn's."""
        loss_scale = 0.5 if self.backend.loss.is_least_squares else 1.0
        weight_penalty = self.alpha / self.data.total_weight
        return Problem(self.backend, self.data, weight_penalty, 0.0, loss_scale)

    @property
    def shown_scale(self) -> float:
        """The factor that converts the engine's loss into the one that scikit-learn reports.

        scikit-learn reports the squared error as a mean over the outputs, but takes the gradient of
        their sum.
        """
        is_squared = self.backend.loss.is_least_squares
        return 0.5 / self.data.targets.shape[1] if is_squared else 1.0

    @cached_property
    def row_offsets(self) -> NDArray[np.float64] | None:
        """The constants that turn each row's weighted Poisson loss into half its deviance.

        This is None for other losses.
        """
        if self.backend.loss.targets != "counts":
            return None
        counts = self.data.targets.astype(np.float64)
        return np.asarray(np.sum(xlogy(counts, counts) - counts, axis=1) * self.data.row_weights)


def fit_lbfgs(mlp: Any, objective: TrainingLoss, theta: Vector) -> Vector:
    """Fit with SciPy's L-BFGS-B, set `loss_` and `n_iter_`, and return the new parameters."""
    problem, offsets = objective.problem, objective.row_offsets
    offset = 0.0 if offsets is None else offsets.sum()

    def value_and_gradient(point: Vector) -> tuple[float, Vector]:
        total, gradient = problem.backend.loss_sum_and_gradient(point, problem.data)
        mean = (objective.shown_scale * total + offset) / problem.data.total_weight
        slope = problem.row_scale * gradient + problem.penalties * point
        return mean + problem.penalty(point), slope

    options = {"maxfun": mlp.max_fun, "maxiter": mlp.max_iter, "gtol": mlp.tol}
    start = theta.astype(np.float64)
    with thread_limit(1):  # idle BLAS threads would spin on the cores that the engine needs
        result = minimize(value_and_gradient, start, method="L-BFGS-B", jac=True, options=options)
    mlp.loss_, mlp.n_iter_ = result.fun, min(result.nit, mlp.max_iter)
    if result.status != 0:
        warnings.warn(
            f"lbfgs failed to converge after {mlp.n_iter_} iteration(s) (status={result.status}):\n"
            f"{result.message}\nRaise max_iter or max_fun, or scale the data.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return result.x
