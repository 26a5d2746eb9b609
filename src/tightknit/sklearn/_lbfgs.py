"""solver="lbfgs": SciPy's L-BFGS-B on the engine's gradients."""

import warnings
from typing import Any

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from tightknit.core.problem import Vector
from tightknit.runtime.threads import blas_threads
from tightknit.sklearn._objective import TrainingLoss


def fit_lbfgs(mlp: Any, objective: TrainingLoss, theta: Vector) -> Vector:
    """Sets `loss_` and `n_iter_`, and returns the new weights."""
    problem, offsets = objective.problem, objective.row_offsets
    offset = 0.0 if offsets is None else offsets.sum()

    def value_and_gradient(point: Vector) -> tuple[float, Vector]:
        total, gradient = problem.backend.loss_sum_and_gradient(point, problem.data)
        mean = (objective.shown_scale * total + offset) / problem.data.total_weight
        slope = problem.row_scale * gradient + problem.penalties * point
        return mean + problem.penalty(point), slope

    options = {"maxfun": mlp.max_fun, "maxiter": mlp.max_iter, "gtol": mlp.tol}
    start = theta.astype(np.float64)
    with blas_threads(1):  # idle BLAS threads would spin on the cores that the engine needs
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
