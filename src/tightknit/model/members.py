"""The trained parts of a model: the ensemble's networks, and the calibration of their mean."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture, Embeddings
from tightknit.core.array_checks import is_finite
from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse
from tightknit.encoding.encoder import Encoder
from tightknit.runtime.checks import check_count
from tightknit.runtime.stored_names import stored
from tightknit.solvers.driver import State


@stored("member", "architecture theta share solver_state target")
@dataclass(frozen=True)
class Member:
    """One network of an ensemble."""

    architecture: Architecture
    theta: NDArray[np.floating]
    share: float = 1.0  # its weight in the members' mean
    solver_state: State = field(default_factory=dict)  # kept by `partial_fit`
    target: int | None = None  # the one target that it predicts. A target's shares add up to 1.

    def widened(self, n_outputs: int, gain: float) -> "Member":
        """Return a copy of a single-target member with its last layer padded to `n_outputs`.

        The output for its own target is multiplied by `gain`, and the other outputs are 0.
        """
        narrow = self.architecture
        wide = replace(narrow, widths=(*narrow.widths[:-1], n_outputs))
        views = wide.views(theta := np.zeros(wide.n_parameters, self.theta.dtype))
        for (role, layer), view in narrow.views(self.theta).items():
            if layer == narrow.n_layers - 1 and role in ("weights", "bias"):
                views[role, layer][:, self.target] = view[:, 0] * gain
            else:
                views[role, layer][:] = view
        return Member(wide, theta, self.share)

    def check(self, encoder: Encoder, n_outputs: int, dtype: np.dtype[Any]) -> None:
        """Raise a ValueError unless the member's shapes match the encoder and the outputs.

        This must be checked on loading, because the compiled kernels do no bounds checking.
        """
        architecture = self.architecture
        widths, embeddings = architecture.widths, architecture.embeddings
        self._check_layers()
        if architecture.scaled and encoder.is_sparse:
            raise ValueError("a member scales its inputs, which are sparse.")
        sizes = [
            check_count("width", n) for n in (embeddings.curve_width, embeddings.category_width)
        ]
        n_own = n_outputs if self.target is None else 1
        expected = encoder.embeddings(*sizes), encoder.n_direct, n_own
        has_target = self.target is None or 0 <= self.target < n_outputs
        if (embeddings, architecture.n_direct, widths[-1]) != expected or not has_target:
            raise ValueError("a member's architecture does not match its encoder and targets.")
        self._check_weights(dtype)

    def check_plain(self, n_outputs: int, dtype: np.dtype[Any]) -> None:
        """Raise a ValueError unless the member has no embeddings, and so many outputs."""
        self._check_layers()
        shape = self.architecture.embeddings, self.architecture.widths[-1], self.target
        if shape != (Embeddings(), n_outputs, None):
            raise ValueError("a member's architecture does not match its task.")
        self._check_weights(dtype)

    def _check_layers(self) -> None:
        own = self.architecture
        layers = own.widths, own.activations, own.output, own.bias
        if Architecture.checked(*layers).activations != own.activations:
            raise ValueError("a member does not list its activations.")

    def _check_weights(self, dtype: np.dtype[Any]) -> None:
        architecture, theta = self.architecture, self.theta
        if theta.shape != (shape := (architecture.n_parameters,)) or theta.dtype != dtype:
            raise ValueError(f"its weights have shape {theta.shape}, and it needs {shape}.")
        if theta.dtype.char not in "fd" or not (is_finite(theta) and 0 < self.share < np.inf):
            raise ValueError("its weights are not finite float32 or float64 numbers.")


@stored("readout", "gain shifts linear")
@dataclass(frozen=True)
class Readout:
    """The calibration of the ensemble's mean output, with an optional linear model blended in.

    It computes gain * scores + shifts + inputs @ linear, where the inputs are the encoded columns
    that enter the first layer without an embedding.
    """

    gain: float
    shifts: Floats
    linear: Floats | None = None

    def apply(self, scores: Floats, features: NDArray[Any]) -> Floats:
        adjusted = self.gain * scores + self.shifts
        if self.linear is not None and is_sparse(features):
            adjusted += features @ self.linear
        elif self.linear is not None:
            # Not a BLAS call, whose threads `n_jobs` would not bound.
            adjusted += np.einsum("ij,jk", features[:, : len(self.linear)], self.linear)
        return adjusted

    def towards(self, other: "Readout", share: float) -> "Readout":
        """Return the weighted mean of two readouts, in which `other` has the weight `share`."""
        pairs = (1 - share, self), (share, other)
        parts = [
            weight * each.linear for weight, each in pairs if weight and each.linear is not None
        ]
        gain, shifts = (
            self.gain + share * (other.gain - self.gain),
            self.shifts + share * (other.shifts - self.shifts),
        )
        return Readout(gain, shifts, np.sum(parts, axis=0) if parts else None)

    def check(self, n_direct: int, n_outputs: int) -> None:
        fits = self.linear is None or self.linear.shape == (n_direct, n_outputs)
        if not (fits and self.shifts.shape == (n_outputs,)):
            raise ValueError("its readout does not match its network.")
