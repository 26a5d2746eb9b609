"""Gauss-Newton products, Hessian products and Jacobians on the CPU engine.

`backends/reference/curvature.py` has the same mathematics in array code.
"""

import os
import threading
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer, DataBuffers, Form
from tightknit.backends.cpu.passes import Pass
from tightknit.backends.cpu.planner import Planner
from tightknit.backends.cpu.team import Programs, Team
from tightknit.core.data import DataSet
from tightknit.core.losses import Loss
from tightknit.kernels import curvature, heads, products


class _KeptPass(Pass):
    """The cached forward pass that Hessian-vector and Gauss-Newton products reuse.

    It holds everything that depends on the parameters but not on the vector, and is computed once.
    Its matrices hold every row, so that threads can share them.
    """

    def __init__(
        self, engine: Planner, theta: NDArray[Any], data: DataBuffers, n_rows: int, exact: bool
    ) -> None:
        room = partial(engine.layout.kept, n_rows)
        super().__init__(engine.layout, engine.target, n_rows, theta, data, room)
        if self.architecture.lookups or self.architecture.scaled or self.architecture.mixed:
            raise NotImplementedError("Curvature products need plain layers.")
        self.exact = exact
        self.derivatives: list[Buffer] = []  # dz/ds, for each hidden layer
        self.curvatures: list[Buffer] = []  # d2z/ds2 times dloss/dz, only if exact
        z = self.first_inputs()
        for layer, activation in enumerate(self.architecture.activations):
            z = self.layer(layer, z, "identity")
            if exact:
                self.curvatures.append(out := self.block(self.architecture.widths[layer + 1]))
                self.add(curvature.activation_curvatures, z, out, activation=activation)
            self.derivatives.append(self.activated(z, activation))
        self.last = self.layer(len(self.derivatives), z, "identity")  # s, or z under softmax
        self.deltas = {len(self.derivatives): self._head(engine.loss)}
        for layer in reversed(range(len(self.curvatures))):
            in_z = self.deltas[layer] = self.block(self.architecture.widths[layer + 1])
            arguments = self.deltas[layer + 1], self.parameters["weights", layer + 1], in_z, in_z
            self.add(products.input_gradient, *arguments, activation="identity")
            self.add(curvature.multiply, self.curvatures[layer], in_z, self.curvatures[layer])
            self.add(curvature.multiply, self.derivatives[layer], in_z, in_z)

    def _head(self, loss: Loss) -> Buffer:
        """Add the kernel calls that compute the loss's curvature at the last layer.

        Return the buffer of the loss's derivatives with respect to that layer's pre-activations.
        """
        targets, weights, loss_parameters = known = self.loss_inputs(loss)
        deltas = self.loss(loss, self.last, known)
        self.head_curvatures = out = self.block(self.architecture.widths[-1])
        if self.architecture.output != "softmax":
            options = {"loss": loss.name, "output": loss.chained_output(self.architecture.output)}
            arguments = self.last, targets, weights, loss_parameters, out
            self.add(curvature.loss_curvatures, *arguments, exact=self.exact, **options)
            return deltas
        if loss.targets == "classes":  # the squared loss has applied softmax already
            self.add(heads.softmax, self.last)
        kinds = {"squared": loss.is_least_squares, "exact": self.exact}
        self.add(curvature.softmax_curvatures, self.last, targets, weights, deltas, out, **kinds)
        return deltas


class Curvature:
    """An operator that multiplies a vector by the Hessian or the Gauss-Newton matrix."""

    def __init__(self, engine: Planner, theta: NDArray[Any], data: DataSet, exact: bool) -> None:
        self._engine, self._n_rows = engine, len(data)
        # There is one lock for each process, since a fork may copy a lock that is held.
        self._locks: dict[int, threading.Lock] = {}
        self._row_work = engine.architecture.row_work(data.density)
        layout, n_threads = engine.layout, engine.threads_for(len(data), 4 * self._row_work)
        self._theta, self._direction = layout.planes(2)
        self._products = layout.planes(n_threads)
        self._data = DataBuffers(layout, Form.of(data, layout.architecture))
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
        pass_, kept = self._engine.new_pass(self._theta, self._data), self._kept
        pass_.inputs = kept.inputs
        direction, product = pass_.buffers(self._direction), pass_.buffers(plane)
        widths, n_layers = pass_.architecture.widths, pass_.architecture.n_layers

        moved_z, moved_s = [pass_.nothing], []
        for layer in range(n_layers):
            moved_s.append(moved := pass_.affine(layer, direction, "identity"))
            if layer > 0:
                arguments = moved_z[layer], pass_.parameters["weights", layer], moved, moved
                pass_.add(products.forward_product, *arguments, activation="identity")
            if layer < n_layers - 1:
                moved_z.append(pass_.block(widths[layer + 1]) if kept.exact else moved)
                pass_.add(curvature.multiply, moved, kept.derivatives[layer], moved_z[-1])

        if pass_.architecture.output == "softmax":
            pass_.add(curvature.multiply_softmax_hessian, kept.last, kept.head_curvatures, moved)
        else:
            pass_.add(curvature.multiply, moved, kept.head_curvatures, moved)

        def back(layer: int, deltas: Buffer, weights: Buffer) -> Buffer:
            below, derivatives = pass_.block(widths[layer]), kept.derivatives[layer - 1]
            pass_.add(products.input_gradient, deltas, weights, derivatives, below, activation=None)
            return below

        for layer in reversed(range(1, n_layers)):
            pass_.layer_gradient(layer, moved, product)
            moved = back(layer, moved, pass_.parameters["weights", layer])
            if kept.exact:
                deltas = kept.deltas[layer]
                out = product["weights", layer]
                pass_.add(products.weight_gradient, moved_z[layer], deltas, out, 1)
                term = back(layer, deltas, direction["weights", layer])
                curvatures = kept.curvatures[layer - 1]
                pass_.add(curvature.add_terms, term, curvatures, moved_s[layer - 1], moved)
        pass_.layer_gradient(0, moved, product)
        return pass_.programs


class Jacobian:
    """A compiled program for the Jacobian of the network's outputs with respect to its parameters.

    It runs on one thread, since the linear algebra that uses a Jacobian costs far more.
    """

    def __init__(self, engine: Planner) -> None:
        architecture, layout = engine.architecture, engine.layout
        self._layout, self._shape = layout, (architecture.widths[-1], architecture.n_parameters)
        self._theta, self._data = layout.planes(1)[0], DataBuffers(layout, Form(0))
        no_rows = np.empty((0, np.prod(self._shape)), layout.dtype)
        self._out = Buffer(no_rows, advance=no_rows.shape[1])

        pass_ = engine.new_pass(self._theta, self._data)
        kept, is_softmax = pass_.scores(training=True), architecture.output == "softmax"
        if is_softmax:
            pass_.add(heads.softmax, kept)
        else:
            kept = pass_.activated(kept, architecture.output)
        deltas = [pass_.block(width) for width in architecture.widths[1:]]
        for k in range(architecture.widths[-1]):
            pass_.add(curvature.output_derivatives, kept, k, deltas[-1], softmax=is_softmax)
            for layer in reversed(range(1, architecture.n_layers)):
                pass_.step_back(layer, deltas[layer], deltas[layer - 1])
            for (role, layer), part in architecture.parts.items():
                inputs = pass_.inputs[layer] if role == "weights" else self._data.ones
                first = k * architecture.n_parameters + part.start
                pass_.add(curvature.outer_products, inputs, deltas[layer], self._out, first)
        self._team = Team([pass_.programs], pass_.block_rows)

    def compute(self, theta: NDArray[Any], features: NDArray[Any]) -> NDArray[Any]:
        results = np.empty((len(features), *self._shape), self._layout.dtype)
        self._layout.pack(theta, self._theta)
        self._data.point_at_features(features)
        self._out.point_at(results.reshape(len(features), -1))
        self._team.run_rows(0, len(features))
        self._out.release()
        return results
