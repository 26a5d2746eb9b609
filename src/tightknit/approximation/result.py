"""The fitted `Approximation` that `approximate` returns, and its stored form."""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tightknit.core.array_checks import checked_vector, finite_array
from tightknit.core.arrays import Floats
from tightknit.mathematics.network import Network
from tightknit.runtime.stored_names import PickledByPublicName
from tightknit.storage import format as storage

_STORED = "network", "theta", "bounds", "max_error", "tolerance", "stop_reason"


@dataclass(frozen=True, eq=False)
class Approximation(PickledByPublicName):
    """A network that approximates a function, and that can be called like one.

    Calling it on X evaluates `network.forward(theta, X)`, in the original function's units.

    Attributes
    ----------
    network : Network
    theta : ndarray of shape (n_parameters,)
    bounds : ndarray of shape (inputs, 2)
    max_error : float
        The largest error that a search within `bounds` found. It is not a proven bound.
    tolerance : float
    stop_reason : str
        "converged" if `max_error` is within `tolerance`, or else the limit that was reached.

    Examples
    --------
    >>> import numpy as np
    >>> from tightknit import approximate
    >>> fit = approximate(lambda X: np.sin(X[:, 0]), [(0, 3)], tolerance=1e-3)
    >>> fit([1.0, 2.0]).round(2).tolist()
    [0.84, 0.91]
    """

    network: Network
    theta: Floats = field(repr=False)
    bounds: Floats = field(repr=False)  # (inputs, 2)
    max_error: float
    tolerance: float
    stop_reason: str

    def __call__(self, X: ArrayLike) -> Floats:
        """Evaluate the network at X, mapping the shape (rows, inputs) to (rows,).

        With one input, X may also be one-dimensional.
        """
        return np.asarray(self.network.forward(self.theta, self._points(X))[:, 0], np.float64)

    def jacobian(self, X: ArrayLike) -> Floats:
        """Return the network's exact derivatives at X, of shape (rows, 1, inputs).

        `tolerance` does not bound their difference from the original function's derivatives.

        Parameters
        ----------
        X : array-like of shape (rows, inputs)
        """
        return self.network.jacobian(self.theta, self._points(X))

    def save(self, path: storage.PathOrFile) -> None:
        """Save the approximation to one file, which `tightknit.load` opens.

        Parameters
        ----------
        path : path or binary file object
            A write to a path is atomic.
        """
        storage.write(self._contents(), path)

    def __getstate__(self) -> bytes:
        return storage.to_bytes(self._contents())

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(vars(rebuilt(storage.from_bytes(state, "The pickle"), "The pickle")))

    def _points(self, X: ArrayLike) -> ArrayLike:
        points = finite_array("X", np.atleast_1d(X), np.float64)
        return points[:, None] if points.ndim == 1 and self.network.widths[0] == 1 else points

    def _contents(self) -> dict[str, Any]:
        values = self.network.__getstate__(), *(getattr(self, f.name) for f in fields(self)[1:])
        return {"approximation": dict(zip(_STORED, values, strict=True))}


def rebuilt(contents: dict[str, Any], source: str) -> Approximation:
    """Return the `Approximation` in a file's contents. Errors refer to the file as `source`."""
    try:
        stored = contents["approximation"]
        network = Network(*stored["network"])
        theta = checked_vector("theta", stored["theta"], network.n_parameters)
        return Approximation(network, theta, *(stored[name] for name in _STORED[2:]))
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{source} is inconsistent: {error}") from None
