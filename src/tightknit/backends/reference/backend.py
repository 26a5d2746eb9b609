"""The reference implementation of the back-end interface in `core/backend.py`.

Mini-batch steps copy no result back to the host, so a GPU never has to synchronise between them,
except to exchange gradients under MPI.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.reference.corruption import corrupted
from tightknit.backends.reference.curvature import ReferenceCurvature, jacobian
from tightknit.backends.reference.network import ArrayNetwork
from tightknit.core.architecture import Key
from tightknit.core.arrays import Array
from tightknit.core.backend import WORK_AT_A_TIME, Batches, Depth, Stepping, StepSums
from tightknit.core.data import DataSet
from tightknit.core.dropout import Dropout


class ReferenceStepper:
    def __init__(self, net: ArrayNetwork, stepping: Stepping) -> None:
        factors, self._net, self._stepping = stepping.factors, net, stepping

        def per_parameter(number_of: Callable[[Key], float]) -> Array:
            return net.array(net.architecture.spread({key: number_of(key) for key in factors}))

        self._rate_factors = per_parameter(lambda key: factors[key].learning_rate)
        self._shrinkage_factors = per_parameter(lambda key: factors[key].shrinkage)
        self._is_weight = per_parameter(lambda key: key[0] != "bias")
        n_vectors = 1 + stepping.rule.n_moments
        self._state = [net.xp.zeros_like(self._is_weight) for _ in range(n_vectors)]
        self._state += [self._is_weight] * 2 * stepping.bounded

    def run(self, data: DataSet, batches: Batches) -> StepSums:
        net, sums = self._net, []
        all_rows = net.batches(data, batches.order, batches.bounds)
        if corruption := self._stepping.corruption:
            spans = starmap(range, pairwise(batches.bounds.tolist()))
            each = (corrupted(corruption, data, batches.order, s, batches.seed) for s in spans)
            all_rows = (rows.converted(net.array) for rows in each)
        for rows, step, first in zip(all_rows, batches.steps, batches.bounds[:-1], strict=True):
            dropout = Dropout(float(step["dropout"]), batches.seed, int(first))
            total, gradient = net.sum_and_gradient(
                self._state[0], rows, dropout if self._stepping.dropout else None
            )
            if exchange := self._stepping.exchange:
                exchange(summed := net.on_host(gradient).copy())
                gradient = net.array(summed)
            sums += [total, self._update(gradient, step, rows)]
        return StepSums(*net.on_host(net.xp.stack(sums)).astype(np.float64).reshape(-1, 2).T.copy())

    def read(self, index: int) -> NDArray[Any]:
        return self._net.on_host(self._state[index]).copy()

    def write(self, index: int, values: NDArray[Any]) -> None:
        self._state[index] = self._net.array(values.copy())

    def _update(self, gradient: Array, step: Any, rows: DataSet) -> Array:
        """Apply one update, and return the sum of the squared weights from before it."""
        loss_scale, weight_penalty, bias_penalty, rate, shrinkage, _, coefficients = step.item()
        xp, n_vectors = self._net.xp, 1 + self._stepping.rule.n_moments
        (theta, *moments), bounds = self._state[:n_vectors], self._state[n_vectors:]
        weights = self._is_weight * theta
        gradient = loss_scale * gradient
        if weight_penalty or bias_penalty:
            gradient = gradient + weight_penalty * weights + bias_penalty * (theta - weights)
        rule = self._stepping.rule
        direction, new_moments = rule.direction(xp, gradient, moments, coefficients.tolist())
        shrunk = theta * (1 - shrinkage * self._shrinkage_factors) if shrinkage else theta
        state = [shrunk - rate * self._rate_factors * direction, *new_moments, *bounds]
        if bounds:
            state[0] = xp.minimum(xp.maximum(state[0], bounds[0]), bounds[1])
        if self._stepping.lazy:
            moves = self._touched(rows.features)
            state = [xp.where(moves, *pair) for pair in zip(state, self._state, strict=True)]
            weights = xp.where(moves, weights, 0.0)
        self._state = state
        return xp.sum(weights * weights)

    def _touched(self, features: Array) -> Array:
        """Return a mask of the parameters that a lazy (sparse) update changes for this batch.

        It excludes the first-layer weights of features that are zero throughout the batch.
        """
        net, xp = self._net, self._net.xp
        masks = net.unpack(xp.ones_like(self._is_weight, dtype=xp.bool))
        masks["weights", 0] = masks["weights", 0] & xp.any(features != 0, axis=0)[:, None]
        return net.pack(masks)


class Reference(ArrayNetwork):
    def predictor(self, theta: Array, depth: Depth) -> "ReferencePredictor":
        return ReferencePredictor(self, self.unpack(self.array(np.array(theta))), depth)

    def loss_sum(self, theta: Array, data: DataSet) -> float:
        p = self.unpack(self.array(theta))
        totals = [self._sum(self.forward(p, rows.features), rows)[0] for rows in self.pieces(data)]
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
