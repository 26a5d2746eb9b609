"""Each output's own gradient, for each row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer
from tightknit.backends.cpu.planner import Planner
from tightknit.backends.cpu.sources import DataBuffers, Form
from tightknit.backends.cpu.team import Team
from tightknit.kernels import curvature, heads


class Jacobian:
    """It runs on one thread, since what is done with a Jacobian costs far more."""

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
