"""Products with the Gauss-Newton matrix and the Hessian, as `reference_curvature.py` has them."""

import os
import threading
from functools import partial
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer
from tightknit.backends.cpu.passes import Pass
from tightknit.backends.cpu.sources import DataBuffers, Form
from tightknit.backends.cpu.team import Programs, Team
from tightknit.core.data import DataSet
from tightknit.core.losses import Loss
from tightknit.kernels import curvature, heads, products

if TYPE_CHECKING:
    from tightknit.backends.cpu.engine import Engine


class _KeptPass(Pass):
    """All that depends on theta alone. Its matrices hold every row, so threads can share them."""

    def __init__(
        self, engine: "Engine", theta: NDArray[Any], data: DataBuffers, n_rows: int, exact: bool
    ) -> None:
        room = partial(engine.layout.kept, n_rows)
        super().__init__(engine.layout, engine.target, n_rows, theta, data, room)
        self.exact = exact
        self.slopes: list[Buffer] = []  # of each hidden layer
        self.bends: list[Buffer] = []  # each times the derivative in that layer's z, if exact
        z = self.first_inputs()
        for layer, activation in enumerate(self.architecture.activations):
            z = self.layer(layer, z, "identity")
            if exact:
                self.bends.append(self.block(self.architecture.widths[layer + 1]))
                self.add(curvature.activation_bends, z, self.bends[-1], activation=activation)
            self.slopes.append(self.activated(z, activation))
        self.last = self.layer(len(self.slopes), z, "identity")  # s or, under softmax, z
        self.deltas = {len(self.slopes): self._head(engine.loss)}
        for layer in reversed(range(len(self.bends))):
            in_z = self.deltas[layer] = self.block(self.architecture.widths[layer + 1])
            arguments = self.deltas[layer + 1], self.parameters["weights", layer + 1], in_z, in_z
            self.add(products.input_gradient, *arguments, activation="identity")
            self.add(curvature.multiply, self.bends[layer], in_z, self.bends[layer])
            self.add(curvature.multiply, self.slopes[layer], in_z, in_z)

    def _head(self, loss: Loss) -> Buffer:
        targets, weights, numbers = known = self.loss_inputs(loss)
        deltas = self.loss(loss, self.last, known)
        self.head_bends = out = self.block(self.architecture.widths[-1])
        if self.architecture.output != "softmax":
            options = {"loss": loss.name, "output": loss.chained_output(self.architecture.output)}
            arguments = self.last, targets, weights, numbers, out
            self.add(curvature.loss_bends, *arguments, exact=self.exact, **options)
            return deltas
        if loss.name == "cross_entropy":  # the squared loss has left z there already
            self.add(heads.softmax, self.last)
        kinds = {"squared": loss.name == "squared", "exact": self.exact}
        self.add(curvature.softmax_bends, self.last, weights, deltas, out, **kinds)
        return deltas


class Curvature:
    def __init__(self, engine: "Engine", theta: NDArray[Any], data: DataSet, exact: bool) -> None:
        self._engine, self._n_rows = engine, len(data)
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one held
        self._row_work = engine.architecture.row_work(data.density)
        layout, n_threads = engine.layout, engine.threads_for(len(data), 4 * self._row_work)
        self._theta, self._direction = layout.planes(2)
        self._products = layout.planes(n_threads)
        self._data = DataBuffers(layout, Form.of(data))
        layout.pack(theta, self._theta)
        self._data.point_at(data)
        self._kept = _KeptPass(engine, self._theta, self._data, len(data), exact)
        programs = [self._plan(plane) for plane in self._products]
        self._team = Team(programs, engine.block_rows)
        keepers = Team([self._kept.programs] * n_threads, engine.block_rows)
        for first, stop in engine.spans(len(data), self._row_work, n_threads):
            keepers.run_rows(first, stop)

    def __call__(self, direction: NDArray[Any]) -> NDArray[Any]:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            self._engine.layout.pack(direction, self._direction)
            return self._engine.summed(self._team, self._n_rows, self._row_work, self._products)[1]

    def _plan(self, plane: NDArray[Any]) -> Programs:
        own, kept = self._engine.new_pass(self._theta, self._data), self._kept
        own.inputs = kept.inputs
        direction, product = own.buffers(self._direction), own.buffers(plane)
        widths, n_layers = own.architecture.widths, own.architecture.n_layers

        moved_z, moved_s = [own.nothing], []
        for layer in range(n_layers):
            moved_s.append(moved := own.affine(layer, direction, "identity"))
            if layer > 0:
                arguments = moved_z[layer], own.parameters["weights", layer], moved, moved
                own.add(products.forward_product, *arguments, activation="identity")
            if layer < n_layers - 1:
                moved_z.append(own.block(widths[layer + 1]) if kept.exact else moved)
                own.add(curvature.multiply, moved, kept.slopes[layer], moved_z[-1])

        if own.architecture.output == "softmax":
            own.add(curvature.bend_softmax, kept.last, kept.head_bends, moved)
        else:
            own.add(curvature.multiply, moved, kept.head_bends, moved)

        def back(layer: int, deltas: Buffer, weights: Buffer) -> Buffer:
            below, slopes = own.block(widths[layer]), kept.slopes[layer - 1]
            own.add(products.input_gradient, deltas, weights, slopes, below, activation=None)
            return below

        for layer in reversed(range(1, n_layers)):
            own.layer_gradient(layer, moved, product)
            moved = back(layer, moved, own.parameters["weights", layer])
            if kept.exact:
                deltas = kept.deltas[layer]
                out = product["weights", layer]
                own.add(products.weight_gradient, moved_z[layer], deltas, out, 1)
                term = back(layer, deltas, direction["weights", layer])
                own.add(curvature.add_terms, term, kept.bends[layer - 1], moved_s[layer - 1], moved)
        own.layer_gradient(0, moved, product)
        return own.programs
