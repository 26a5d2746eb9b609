"""A network bound to data: the function that training minimises."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.linalg import LinearOperator

from tightknit.backends.choice import make_backend
from tightknit.backends.cpu.threads import resolve_threads
from tightknit.core.checks import check_number
from tightknit.core.data import (
    DataSet,
    checked_features,
    checked_targets,
    checked_vector,
    checked_weights,
)
from tightknit.core.losses import Loss
from tightknit.core.problem import Problem
from tightknit.mathematics.network import Network


class Objective:
    """f(theta) = theta'theta / 2 + C * (the sum of the rows' losses) or, with no C, their mean.

    It computes in float32 if X is float32, and otherwise in float64. X is not copied where it can
    be used as it lies. Values and derivatives come back in float64, as SciPy's optimisers expect.

    Args:
        X: (rows, features), dense or sparse.
        Y: (rows, outputs), or (rows,) for one output or for class indices.
        loss: a name from docs/mathematics.md.
        sample_weight: multiplies each row's loss. The mean divides by the weights' sum.
        delta: where Huber's loss turns from a square into a line. 1 if unset.
        quantiles: one for all outputs, or one for each. 0.5 if unset.
        backend: "cpu", the compiled engine, or "reference", plain NumPy.
        n_jobs: the most threads to use. None is every core that the process may use.
    """

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        loss: str = "squared",
        C: float | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        delta: float | None = None,
        quantiles: float | Sequence[float] | None = None,
        backend: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        if not isinstance(network, Network):
            raise TypeError(f"network must be a tightknit.Network; got {type(network).__name__}.")
        architecture, n_outputs = network._architecture, network.widths[-1]
        checked_loss = Loss.checked(loss, delta, quantiles)
        checked_loss.check_output(network.output)
        if n_outputs % len(checked_loss.numbers):
            raise ValueError(
                f"quantiles must be one number, or one for each of {n_outputs} outputs."
            )
        C = None if C is None else check_number("C", C)
        features = checked_features(X, architecture.n_features)
        n_rows, dtype = features.shape[0], features.dtype
        if n_rows == 0:
            raise ValueError("X has no rows.")
        targets = checked_targets(Y, checked_loss, (n_rows, n_outputs), dtype)
        data = DataSet(features, targets, checked_weights(sample_weight, n_rows, dtype))

        self._network, self._n_threads = network, resolve_threads(n_jobs)
        engine = make_backend(architecture, checked_loss, dtype, n_jobs, backend)
        self._problem = Problem.penalised(engine, data.without_absent_rows(), C)
        self._scale = 1.0 if C is None else C * data.total_weight  # from the mean form to f

    @property
    def network(self) -> Network:
        return self._network

    def value(self, theta: ArrayLike) -> float:
        return self._scale * self._problem.value(self._checked(theta))

    def gradient(self, theta: ArrayLike) -> NDArray[np.float64]:
        return self.value_and_gradient(theta)[1]

    def value_and_gradient(self, theta: ArrayLike) -> tuple[float, NDArray[np.float64]]:
        """Both for the cost of the gradient. It suits `scipy.optimize.minimize(jac=True)`."""
        value, gradient = self._problem.value_and_gradient(self._checked(theta))
        return self._scale * value, self._scale * gradient

    def gauss_newton(self, theta: ArrayLike) -> LinearOperator:
        """I + C sum J'BJ or, with no C, the mean of J'BJ. docs/mathematics.md defines J and B.

        The matrix is never formed. The operator keeps the forward pass for all its products, so
        it holds two numbers for each row and hidden unit.
        """
        return self._operator(theta, exact=False)

    def hessian(self, theta: ArrayLike) -> LinearOperator:
        """The exact second derivative, as an operator like `gauss_newton`'s, of twice the size."""
        return self._operator(theta, exact=True)

    def _operator(self, theta: ArrayLike, exact: bool) -> LinearOperator:
        multiply, size = (
            self._problem.curvature(self._checked(theta), exact),
            self._network.n_parameters,
        )

        def product(vector: NDArray[np.floating]) -> NDArray[np.float64]:
            return self._scale * multiply(checked_vector("The vector", np.ravel(vector), size))

        return LinearOperator((size, size), product, product, dtype=np.float64)

    def _checked(self, theta: ArrayLike) -> NDArray[np.float64]:
        return checked_vector("theta", theta, self._network.n_parameters)
