"""The reference behind the interface of `core/backend.py`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.reference.curvature import ReferenceCurvature, jacobian
from tightknit.backends.reference.network import ArrayNetwork
from tightknit.backends.reference.steps import ReferenceStepper
from tightknit.core.architecture import Key
from tightknit.core.arrays import Array
from tightknit.core.backend import WORK_AT_A_TIME, Depth, Stepping
from tightknit.core.data import DataSet


class Reference(ArrayNetwork):
    def predictor(self, theta: Array, depth: Depth) -> "ReferencePredictor":
        return ReferencePredictor(self, self.unpack(self.array(np.array(theta))), depth)

    def loss_sum(self, theta: Array, data: DataSet) -> float:
        p = self.unpack(self.array(theta))
        totals = [
            self._sum(self.forward(p, piece.features), piece)[0] for piece in self.pieces(data)
        ]
        return float(self.on_host(self.xp.stack(totals)).sum(dtype=np.float64))

    def loss_sum_and_gradient(self, theta: Array, data: DataSet) -> tuple[float, Array]:
        theta, totals, gradient = self.array(theta), [], 0.0
        for piece in self.pieces(data):
            total, term = self.sum_and_gradient(theta, piece)
            totals.append(total)
            gradient = gradient + term
        total = self.on_host(self.xp.stack(totals)).sum(dtype=np.float64)
        return float(total), self.on_host(gradient)

    def curvature(self, theta: Array, data: DataSet, exact: bool) -> Callable[[Array], Array]:
        p = self.unpack(self.array(np.array(theta)))
        multiply = ReferenceCurvature(self, p, data.converted(self.array), exact)
        return lambda direction: self.on_host(multiply(self.array(direction)))

    def jacobian(self, theta: Array, features: Array) -> NDArray[Any]:
        return self.on_host(jacobian(self, self.unpack(self.array(theta)), self.array(features)))

    def stepper(self, stepping: Stepping) -> ReferenceStepper:
        return ReferenceStepper(self, stepping)

    def steps_at_a_time(self, work: int) -> int:
        return max(1, WORK_AT_A_TIME // work)


@dataclass(frozen=True)
class ReferencePredictor:
    net: Reference
    parameters: dict[Key, Array]
    depth: Depth

    def __call__(self, features: Array) -> NDArray[Any]:
        rows = DataSet(features, np.empty((features.shape[0], 0)))
        pieces = self.net.pieces(rows, again=False)
        return np.concatenate([self.net.on_host(self._results(piece.features)) for piece in pieces])

    def _results(self, x: Array) -> Array:
        forward = self.net.forward(self.parameters, x)
        if self.depth == "features":
            return forward.inputs[-1]
        output = self.net.architecture.output if self.depth == "outputs" else "identity"
        return self.net.apply_output(output, forward.scores)
