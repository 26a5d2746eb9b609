"""What `approximate` returns."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tightknit.core.array_checks import checked_vector, finite_array
from tightknit.core.arrays import Floats
from tightknit.mathematics.network import Network
from tightknit.models import storage
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.pickling import PickledByPublicName


@dataclass(frozen=True, eq=False)
class Approximation(PickledByPublicName):
    """A function of X. It is `network.forward(theta, X)`, in the units of the caller's function.

    `max_error` is the largest error that a search within `bounds` found: measured, not proved.
    `stop_reason` is "converged" if that is within `tolerance`, or else "time_limit" or "max_width".
    """

    network: Network
    theta: Floats = field(repr=False)
    bounds: Floats = field(repr=False)  # (inputs, 2)
    max_error: float
    tolerance: float
    stop_reason: str

    def __call__(self, X: ArrayLike) -> Floats:
        """(rows, inputs) to (rows,). With one input, X may be flat too."""
        points = finite_array("X", np.atleast_1d(X), np.float64)
        if points.ndim == 1 and self.network.widths[0] == 1:
            points = points[:, None]
        return np.asarray(self.network.forward(self.theta, points)[:, 0], np.float64)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, atomically. `tightknit.load` opens it."""
        with replacing(path) as file:
            file.write(self.__getstate__())

    def __getstate__(self) -> bytes:
        network = self.network
        shape = network.widths, network.activation, network.output, network.bias
        return storage.to_bytes({"approximation": vars(self) | {"network": shape}})

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(vars(rebuilt(storage.from_bytes(state, "The pickle"), "The pickle")))


def rebuilt(contents: dict[str, Any], source: str) -> Approximation:
    try:
        stored = contents["approximation"]
        network = Network(*stored["network"])
        theta = checked_vector("theta", stored["theta"], network.n_parameters)
        return Approximation(**stored | {"network": network, "theta": theta})
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{source} is inconsistent: {error}") from None
