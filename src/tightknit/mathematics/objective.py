"""A network bound to data: the function that training minimises."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.linalg import LinearOperator

from tightknit.backends.choice import make_backend, ranks_of, unpickled_device
from tightknit.core import array_checks as checks
from tightknit.core.own_losses import check_loss, make_loss
from tightknit.core.problem import Problem
from tightknit.mathematics.data import checked_data
from tightknit.mathematics.network import Network
from tightknit.runtime.checks import check_number
from tightknit.runtime.stored_names import PickledByPublicName


class Objective(PickledByPublicName):
    """The training objective f(theta) of a network on a data set, with its derivatives.

    f(theta) = theta'theta / 2 + C * (the sum of the rows' losses). With no C, f is the mean loss.

    It computes in float32 if X is float32, and otherwise in float64. X is not copied if it can be
    used as it is. Values and derivatives are returned in float64, as SciPy's optimisers expect.

    Parameters
    ----------
    network : Network
    X : array-like or sparse matrix of shape (rows, features)
    Y : array-like of shape (rows, outputs)
        The targets. The shape may also be (rows,), for one output or for class indices. With
        several targets, NaN marks a missing one, which adds nothing.
    loss : str or callable, default="squared"
        squared, logistic, cross_entropy, hinge, squared_hinge, perceptron, absolute, huber,
        quantile, poisson, gamma or tweedie. Or your own `g(xp, z, y)`, applied to each output.
    C : float, optional
        The inverse of the L2 regularisation strength. If unset, there is no penalty.
    sample_weight : array-like of shape (rows,), optional
        Multiplies each row's loss. The mean divides by the weights' sum.
    delta : float, optional
        The residual at which the Huber loss changes from quadratic to linear. 1 if unset.
    quantiles : float or sequence of float, optional
        The quantile loss's level: one for all outputs, or one for each. 0.5 if unset.
    power : float, optional
        The Tweedie loss's variance power, between 1 and 2. 1.5 if unset.
    backend : {"cpu", "reference"}, optional
        "cpu" is the compiled engine, and the default on the CPU. "reference" is plain array code,
        and the default on a GPU.
    device : str, default="cpu"
        "cpu", or "cuda" for an NVIDIA GPU, which gets a copy of X.
    n_jobs : int, optional
        The maximum number of threads. None means every core that the process may use.
    comm : mpi4py communicator, optional
        The MPI ranks that share the data. X and Y are then this rank's rows, and f covers the rows
        of all ranks. Every rank must make each call, with the same vectors.

    Attributes
    ----------
    network : Network

    Examples
    --------
    >>> from tightknit import Network, Objective
    >>> net = Network([1, 4, 1], "tanh")
    >>> f = Objective(net, [[0.0], [1.0], [2.0]], [0.0, 1.0, 4.0])
    >>> value, gradient = f.value_and_gradient(theta := net.init(0))
    >>> (f.hessian(theta) @ gradient).shape
    (13,)
    """

    def __init__(
        self,
        network: Network,
        X: ArrayLike,
        Y: ArrayLike,
        loss: str | Callable[..., Any] = "squared",
        C: float | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        delta: float | None = None,
        quantiles: float | Sequence[float] | None = None,
        power: float | None = None,
        backend: str | None = None,
        device: str = "cpu",
        n_jobs: int | None = None,
        comm: Any = None,
    ) -> None:
        self._ranks = ranks = ranks_of(comm)
        with ranks.together():
            if not isinstance(network, Network):
                kind = type(network).__name__
                raise TypeError(f"network must be a tightknit.Network; got {kind}.")
            loss = check_loss("loss", loss)
            settings = {"delta": delta, "quantiles": quantiles, "power": power}
            checked_loss = make_loss(loss, settings | {"output": network.output})
            C = None if C is None else check_number("C", C)
            local = checked_data(network._architecture, checked_loss, X, Y, sample_weight)
            architecture, dtype = network._architecture, local.features.dtype
            alike: dict[str, Any] = {"network": architecture, "loss": checked_loss, "C": C}
            alike |= {"X's precision": dtype.name, "backend": backend}
            ranks.require_same(alike | {"whether device is the CPU": device == "cpu"})
            self._network, self._n_threads = network, ranks.threads(n_jobs)
            engine = make_backend(
                architecture, checked_loss, dtype, self._n_threads, device, backend
            )
            local = local.without_absent_rows()
            data = ranks.with_others(local)
        self._arguments: dict[str, Any] = {"network": network, "loss": loss, "C": C, **settings}
        self._arguments |= {"X": local.features, "Y": local.targets, "sample_weight": local.weights}
        self._arguments |= {"backend": backend, "device": device, "n_jobs": n_jobs, "comm": comm}
        self._problem = Problem.penalised(engine, data, C)
        self._scale = 1.0 if C is None else C * data.total_weight  # f / the problem's value

    def __getstate__(self) -> dict[str, Any]:
        return dict(self._arguments)

    def __setstate__(self, state: dict[str, Any]) -> None:
        device = unpickled_device(state.pop("device"))
        Objective.__init__(self, **state, device=device)

    @property
    def network(self) -> Network:
        return self._network

    def value(self, theta: ArrayLike) -> float:
        """Return the objective's value, f(theta).

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        """
        with self._ranks.together():
            return self._scale * self._problem.value(self._checked(theta))

    def gradient(self, theta: ArrayLike) -> NDArray[np.float64]:
        """Return the exact gradient of f at theta.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        """
        return self.value_and_gradient(theta)[1]

    def value_and_gradient(self, theta: ArrayLike) -> tuple[float, NDArray[np.float64]]:
        """Return f(theta) and its gradient, for the cost of the gradient alone.

        This method suits `scipy.optimize.minimize(jac=True)`.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        """
        with self._ranks.together():
            value, gradient = self._problem.value_and_gradient(self._checked(theta))
        return self._scale * value, self._scale * gradient

    def gauss_newton(self, theta: ArrayLike) -> LinearOperator:
        """Return the Gauss-Newton matrix at theta, as a linear operator.

        The matrix is I + C sum J'BJ or, with no C, the mean of J'BJ. J is the Jacobian of a row's
        last pre-activations s (under the squared loss, of its outputs z), and B is the loss's
        second derivative with respect to them. Under your own loss, J is that of z too, unless the
        output is sigmoid, and a negative entry of B counts as 0. The matrix is never formed. The
        operator caches the forward pass, so it holds two numbers for each row and hidden unit.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        """
        return self._operator(theta, exact=False)

    def hessian(self, theta: ArrayLike) -> LinearOperator:
        """Return the exact Hessian at theta, as a linear operator.

        It takes twice the memory of the operator from `gauss_newton`.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        """
        return self._operator(theta, exact=True)

    def _operator(self, theta: ArrayLike, exact: bool) -> LinearOperator:
        with self._ranks.together():
            multiply = self._problem.curvature(self._checked(theta), exact)

        def product(vector: NDArray[np.floating]) -> NDArray[np.float64]:
            with self._ranks.together():
                return self._scale * multiply(self._checked(np.ravel(vector), "The vector"))

        shape = (self._network.n_parameters,) * 2
        return LinearOperator(shape, product, product, dtype=np.float64)

    def _checked(self, vector: ArrayLike, name: str = "theta") -> NDArray[np.float64]:
        checked = checks.checked_vector(name, vector, self._network.n_parameters)
        if self._ranks.size > 1:
            self._ranks.require_same({f"the checksum of {name.lower()}": zlib.crc32(checked.data)})
        return checked
