"""The kernel calls for what comes before the first layer: embeddings and input scales."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer, Layout
from tightknit.backends.cpu.team import Program, Programs
from tightknit.core.architecture import Key, Lookup
from tightknit.kernels import inputs, products, rows


class InputLayer:
    """A builder of the kernel calls for the embeddings and input scales before the first layer."""

    unscaled: Buffer  # the first layer's inputs, before their scales

    def __init__(self, layout: Layout, programs: Programs, parameters: dict[Key, Buffer]) -> None:
        self._layout, self._architecture = layout, layout.architecture
        self._programs, self._add = programs, programs.each_block.add
        self._parameters = parameters

    def forward(self, features: Buffer, block: Callable[[int], Buffer]) -> Buffer:
        """Add the kernel calls that embed and scale the features.

        Return the buffer of the first layer's inputs. `block` allocates a buffer with a given
        number of columns.
        """
        architecture = self._architecture
        self._features = self.unscaled = features
        if architecture.lookups:
            self.unscaled = block(architecture.widths[0])
        if architecture.lookups and architecture.n_direct:
            direct = self.unscaled.columns(slice(architecture.n_direct))
            self._add(rows.copy, features, direct, bits=8 * self._layout.dtype.itemsize)
        for lookup in architecture.lookups:
            table = self._parameters[lookup.role, 0]
            if lookup.role == "curves":
                terms, table = table, self._curve_table()
                self._multiply(self._programs.before, architecture.embeddings.basis, terms, table)
            positions, out = self._features.columns(lookup.positions), self.unscaled
            arguments = positions, table, out.columns(lookup.inputs), _step(lookup)
            self._add(inputs.interpolate, *arguments, width=lookup.width)
        if not architecture.scaled:
            return self.unscaled
        scaled = block(architecture.widths[0])
        self._add(inputs.scale, self.unscaled, self._parameters["scale", 0], scaled)
        return scaled

    def backward(
        self, deltas: Buffer, gradient: dict[Key, Buffer], block: Callable[[int], Buffer]
    ) -> None:
        """Add the kernel calls for the gradients of the embeddings and the input scales.

        `deltas` are the loss's derivatives with respect to the first layer's pre-activations. The
        first layer's gradient must have been taken against the `unscaled` inputs.
        """
        architecture, weights = self._architecture, self._parameters["weights", 0]
        factors = self._layout.ones(architecture.widths[0])
        if architecture.scaled:
            factors = self._parameters["scale", 0].repeated()
            both = gradient["weights", 0], gradient["scale", 0]
            self._programs.after.add(inputs.scale_gradient, weights, factors, *both)
        if not architecture.lookups:
            return
        # Only the embeddings need their inputs' gradient, and they come last.
        span = slice(architecture.n_direct // self._layout.lanes * self._layout.lanes, None)
        below = block(architecture.widths[0])
        operands = deltas, Buffer(weights.array[span]), factors.columns(span), below.columns(span)
        self._add(products.input_gradient, *operands, activation=None)
        for lookup in architecture.lookups:
            table = gradient[lookup.role, 0]
            if lookup.role == "curves":
                terms, table = table, self._curve_table()
                self._multiply(self._programs.after, architecture.embeddings.basis.T, table, terms)
            positions = self._features.columns(lookup.positions)
            arguments = positions, below.columns(lookup.inputs), table, _step(lookup)
            self._add(inputs.table_gradient, *arguments, width=lookup.width)

    def _curve_table(self) -> Buffer:
        columns = self._architecture.parts["curves", 0].columns
        return Buffer(self._layout.matrix(self._architecture.embeddings.n_knots, columns))

    def _multiply(self, program: Program, fixed: NDArray[Any], values: Buffer, out: Buffer) -> None:
        left = Buffer(np.ascontiguousarray(fixed, self._layout.dtype))
        no_start = left.columns(slice(0))
        program.add(products.forward_product, left, values, no_start, out, activation="identity")


def _step(lookup: Lookup) -> int:
    """Return how many columns apart successive features lie in their embedding table.

    Each numeric feature has its own columns. Categorical features share theirs, so this is 0.
    """
    return lookup.width if lookup.role == "curves" else 0
