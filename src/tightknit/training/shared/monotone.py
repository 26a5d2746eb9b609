"""Monotone constraints, which are enforced by bounding the signs of the parameters.

Each hidden unit is increasing in the constrained columns, decreasing in them, or independent of
them. The weights out of a unit that depends on them are restricted to the sign that preserves this.
With ReLU, the increasing units add convex parts to a curve and the decreasing ones add concave
parts. Prediction and export need no special handling.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tightknit.core.activations import activation_named
from tightknit.core.architecture import Architecture
from tightknit.core.arrays import Floats
from tightknit.core.problem import Vector
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import Numbers
from tightknit.model.task import Task
from tightknit.tables.roles import ColumnRoles

_UNITS = 1, 0, -1, 0  # the hidden units' signs, repeated across a layer
_FREE = 1e30
_FIRST_SIZE = 0.3  # scales the first weights that have a sign, since they add up and never cancel


@dataclass(frozen=True)
class MonotoneConstraints:
    """The monotone direction of each numeric input, numeric embedding ("curve") and output.

    Each is 1 for increasing, -1 for decreasing, or 0 for unconstrained. The numeric columns come
    first among the encoded inputs and among the embeddings, so these arrays line up with both.
    """

    numbers: Floats
    curves: Floats
    outputs: Floats
    n_direct: int  # the encoded matrix's columns before those of the curves

    @classmethod
    def of(cls, roles: ColumnRoles, encoder: Encoder, task: Task) -> "MonotoneConstraints | None":
        if not (roles.monotone and (block := encoder.block(Numbers))):
            return None
        numbers = np.array([roles.monotone.get(i, 0.0) for i in encoder.schema.numeric])
        return cls(numbers, numbers[list(block.knots)], task.output_signs, encoder.n_direct)

    def without_columns(self, columns: NDArray[np.intp]) -> "MonotoneConstraints":
        """Return the constraints for a fold that lacks some `columns` of the encoded matrix."""
        return replace(
            self, curves=np.delete(self.curves, columns[columns >= self.n_direct] - self.n_direct)
        )

    def are_wrong(self, slopes: Floats) -> np.ndarray:
        """Return a mask of the coefficients of a linear model that violate a constraint.

        `slopes` holds the coefficients, with shape (direct inputs, outputs).
        """
        signs = np.pad(self.numbers, (0, len(slopes) - len(self.numbers)))
        return slopes * np.outer(signs, self.outputs) < 0

    def bounds(self, architecture: Architecture) -> tuple[Vector, Vector]:
        """Return each parameter's lower and upper bound, which a back end clips to after a step."""
        flat = tuple(np.full(architecture.n_parameters, end) for end in (-_FREE, _FREE))
        low, high = map(architecture.views, flat)
        curves = np.repeat(self.curves, architecture.embeddings.curve_width)
        inputs = np.zeros(architecture.widths[0])
        inputs[: len(self.numbers)] = self.numbers
        inputs[architecture.n_direct :][: len(curves)] = curves
        if architecture.scaled:
            low["scale", 0][:, inputs != 0] = 0
        if len(curves):  # A curve's parameters are its rises between knots.
            low["curves", 0][:, np.flatnonzero(curves)] = 0
        signs = [inputs, *(np.resize(_UNITS, n) for n in architecture.widths[1:-1]), self.outputs]
        for layer in range(architecture.n_layers):
            products, is_bound = np.outer(*signs[layer : layer + 2]), signs[layer][:, None] != 0
            low["weights", layer][is_bound & (products >= 0)] = 0
            high["weights", layer][is_bound & (products <= 0)] = 0
            if ("mix", layer) in low:  # so that 1 + mix * (slope - 1) is never negative
                least, most = activation_named(architecture.activations[layer]).slopes
                is_directed = signs[layer + 1] != 0
                high["mix", layer][:, is_directed] = 1 / (1 - least)
                low["mix", layer][:, is_directed] = -1 / (most - 1) if most > 1 else -_FREE
        return flat[0], flat[1]

    def first_theta(self, architecture: Architecture, theta: Vector) -> Vector:
        """Return the initial weights `theta`, changed to satisfy the constraints.

        A weight whose sign is constrained gets that sign, and is also made smaller.
        """
        low, high = self.bounds(architecture)
        is_random = {key: float(key[0] in ("weights", "curves")) for key in architecture.parts}
        signs = ((low == 0) * 1.0 - (high == 0)) * architecture.spread(is_random)
        turned = np.where(signs, _FIRST_SIZE * signs * np.abs(theta), theta)
        return np.asarray(np.clip(turned, low, high), theta.dtype)
