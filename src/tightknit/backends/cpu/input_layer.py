"""One thread's way from the features to the first layer's inputs, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer, Layout
from tightknit.backends.cpu.program import Program
from tightknit.backends.cpu.team import Programs
from tightknit.core.architecture import Key
from tightknit.core.embeddings import Lookup
from tightknit.kernels import inputs, products, rows


class InputLayer:
    def __init__(self, layout: Layout, programs: Programs, parameters: dict[Key, Buffer]) -> None:
        self._layout, self._architecture = layout, layout.architecture
        self._programs, self._add = programs, programs.each_block.add
        self._parameters = parameters

    def forward(self, features: Buffer, block: Callable[[int], Buffer]) -> Buffer:
        """`block` makes room for so many columns."""
        architecture = self._architecture
        self._features = self._unscaled = features
        if architecture.lookups:
            self._unscaled = block(architecture.widths[0])
        if architecture.lookups and architecture.n_direct:
            direct = self._unscaled.columns(slice(architecture.n_direct))
            self._add(rows.copy, features, direct, bits=8 * self._layout.dtype.itemsize)
        for lookup in architecture.lookups:
            table = self._parameters[lookup.role, 0]
            if lookup.role == "curves":
                terms, table = table, self._curve_table()
                self._multiply(self._programs.before, architecture.embeddings.basis, terms, table)
            positions, out = self._features.columns(lookup.positions), self._unscaled
            arguments = positions, table, out.columns(lookup.inputs), _step(lookup)
            self._add(inputs.interpolate, *arguments, width=lookup.width)
        if not architecture.scaled:
            return self._unscaled
        scaled = block(architecture.widths[0])
        self._add(inputs.scale, self._unscaled, self._parameters["scale", 0], scaled)
        return scaled

    def backward(
        self, deltas: Buffer, gradient: dict[Key, Buffer], block: Callable[[int], Buffer]
    ) -> None:
        """From the derivative in the first layer's s."""
        architecture = self._architecture
        if not (architecture.lookups or architecture.scaled):
            return
        below, weights = block(architecture.widths[0]), self._parameters["weights", 0]
        self._add(products.input_gradient, deltas, weights, below, below, activation="identity")
        if architecture.scaled:
            factors = self._parameters["scale", 0]
            self._add(inputs.scale_gradient, self._unscaled, factors, below, gradient["scale", 0])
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
    return lookup.width if lookup.role == "curves" else 0
