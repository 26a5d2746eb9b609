"""The mathematics in plain array code: the page to read, and the oracle for every kernel.

It uses the array API alone. Rows are rows here, so a layer computes s = z W + b with W shaped
(inputs, outputs).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.reference_curvature import ReferenceCurvature, jacobian
from tightknit.core.activations import ACTIVATIONS
from tightknit.core.architecture import Architecture, Key
from tightknit.core.arrays import Array, Namespace
from tightknit.core.backend import Batches, Depth, Stepping, StepSums
from tightknit.core.data import DataSet, dense
from tightknit.core.dropout import N_LEVELS, row_keys, unit_draws
from tightknit.core.embeddings import Lookup
from tightknit.core.losses import Loss


class Dropout(NamedTuple):
    rate: float
    seed: int
    first_position: int


class Forward(NamedTuple):
    """What the way back needs from the way forward."""

    features: Array
    unscaled: Array  # the first layer's inputs, before their learned scale
    inputs: list[Array]  # z, for each layer
    sums: list[Array]  # s, for each hidden layer
    slopes: list[Array]  # dz/ds, for each hidden layer
    gaps: list[Array]  # dz/d(mix), for each hidden layer that has a mix
    scores: Array  # the last layer's s


@dataclass(frozen=True)
class Reference:
    architecture: Architecture
    loss: Loss
    dtype: np.dtype[Any]
    xp: Namespace = np

    def forward(self, p: dict[Key, Array], x: Array, dropout: Dropout | None = None) -> Forward:
        xp = self.xp
        unscaled = self._embed(p, x)
        z = unscaled * p["scale", 0] if self.architecture.scaled else unscaled
        inputs, sums, slopes, gaps = [z], [], [], []
        for layer, name in enumerate(self.architecture.activations):
            s = z @ p["weights", layer] + p.get(("bias", layer), 0.0)
            z = ACTIVATIONS[name].value(xp, s)
            slope = ACTIVATIONS[name].slope(xp, s, z)
            mask = 1.0 if dropout is None else self._dropout_mask(dropout, layer, z)
            if self.architecture.mixed:
                gaps.append((z - s) * mask)
                z, slope = s + p["mix", layer] * (z - s), 1 + p["mix", layer] * (slope - 1)
            z = z * mask
            inputs.append(z)
            sums.append(s)
            slopes.append(slope * mask)
        last = self.architecture.n_layers - 1
        scores = z @ p["weights", last] + p.get(("bias", last), 0.0)
        return Forward(x, unscaled, inputs, sums, slopes, gaps, scores)

    def backward(self, p: dict[Key, Array], forward: Forward, delta: Array) -> Array:
        """Backpropagation: from the derivative in the last layer's s to the one in theta."""
        xp = self.xp
        gradient: dict[Key, Array] = {}
        for layer in reversed(range(self.architecture.n_layers)):
            gradient["weights", layer] = forward.inputs[layer].T @ delta
            gradient["bias", layer] = xp.sum(delta, axis=0)
            if layer > 0:
                delta = delta @ p["weights", layer].T
                if self.architecture.mixed:
                    gradient["mix", layer - 1] = xp.sum(delta * forward.gaps[layer - 1], axis=0)
                delta = delta * forward.slopes[layer - 1]
        if self.architecture.scaled or self.architecture.lookups:
            gradient |= self._input_gradients(p, forward, delta @ p["weights", 0].T)
        return self.pack(gradient)

    def losses(self, s: Array, y: Array) -> tuple[Array, Array]:
        """Each output's term of each row's loss, and the loss's derivative in s."""
        xp = self.xp
        numbers = self.array(self.loss.per_output(s.shape[1]))
        if self.loss.name == "cross_entropy":
            if y.shape[1] == 1:
                y = xp.astype(y == xp.arange(s.shape[1], dtype=s.dtype), s.dtype)
            y = (1 - numbers) * y + numbers / s.shape[1]
            log_z = self._log_softmax(s)
            return -y * log_z, xp.exp(log_z) - y
        output = self.loss.chained_output(self.architecture.output)
        u = self.apply_output(output, s)
        terms = self.loss.formula.value(xp, u, y, numbers)
        slope = self.loss.formula.slope(xp, u, y, numbers)
        if output == "softmax":
            return terms, u * (slope - xp.sum(u * slope, axis=1, keepdims=True))
        return terms, slope * ACTIVATIONS[output].slope(xp, s, u)

    def apply_output(self, output: str, s: Array) -> Array:
        if output == "softmax":
            return self.xp.exp(self._log_softmax(s))
        return ACTIVATIONS[output].value(self.xp, s)

    def sum_and_gradient(
        self, theta: Array, data: DataSet, dropout: Dropout | None = None
    ) -> tuple[Array, Array]:
        """The weighted sum of the rows' losses, and its gradient."""
        p = self.unpack(theta)
        forward = self.forward(p, self.array(data.features), dropout)
        terms, delta = self.losses(forward.scores, self.array(data.targets))
        weights = 1.0 if data.weights is None else self.array(data.weights)[:, None]
        return self.xp.sum(weights * terms), self.backward(p, forward, weights * delta)

    def unpack(self, theta: Array) -> dict[Key, Array]:
        return {
            key: self.xp.reshape(theta[part.span], (part.rows, part.columns))
            for key, part in self.architecture.parts.items()
        }

    def pack(self, p: dict[Key, Array]) -> Array:
        return self.xp.concat([self.xp.reshape(p[key], (-1,)) for key in self.architecture.parts])

    def array(self, values: Any) -> Array:
        return self.xp.asarray(dense(values), dtype=getattr(self.xp, self.dtype.name))

    def _embed(self, p: dict[Key, Array], x: Array) -> Array:
        """The direct features, and then what each position stands for."""
        xp, lookups = self.xp, self.architecture.lookups
        pieces = []
        for lookup in lookups:
            shares, tables = self._shares(lookup, x), p[lookup.role, 0]
            if lookup.role == "curves":  # (positions, terms, width): a table for each position
                tables = _swapped(xp, xp.reshape(tables, (tables.shape[0], -1, lookup.width)))
            pieces.append(xp.reshape(_swapped(xp, shares @ tables), (x.shape[0], -1)))
        return xp.concat([x[:, : self.architecture.n_direct], *pieces], axis=1) if lookups else x

    def _input_gradients(
        self, p: dict[Key, Array], forward: Forward, delta: Array
    ) -> dict[Key, Array]:
        """From the derivative in the first layer's inputs."""
        xp = self.xp
        gradient: dict[Key, Array] = {}
        if self.architecture.scaled:
            gradient["scale", 0] = xp.sum(delta * forward.unscaled, axis=0)
            delta = delta * p["scale", 0]
        for lookup in self.architecture.lookups:
            own = xp.reshape(delta[:, lookup.inputs], (delta.shape[0], -1, lookup.width))
            each = self._shares(lookup, forward.features).mT @ _swapped(xp, own)
            is_shared = lookup.role == "levels"
            gradient[lookup.role, 0] = xp.sum(each, axis=0) if is_shared else _swapped(xp, each)
        return gradient

    def _shares(self, lookup: Lookup, x: Array) -> Array:
        """(positions, rows, rows of the parameters): how much of each a position takes."""
        xp, embeddings = self.xp, self.architecture.embeddings
        n_rows = embeddings.n_knots if lookup.role == "curves" else embeddings.n_levels
        distances = xp.abs(x[:, lookup.positions].T[:, :, None] - self.array(np.arange(n_rows)))
        shares = xp.where(distances < 1, 1 - distances, 0.0)
        return shares @ self.array(embeddings.basis) if lookup.role == "curves" else shares

    def _log_softmax(self, s: Array) -> Array:
        shifted = s - self.xp.max(s, axis=1, keepdims=True)
        return shifted - self.xp.log(self.xp.sum(self.xp.exp(shifted), axis=1, keepdims=True))

    def _dropout_mask(self, dropout: Dropout, layer: int, z: Array) -> Array:
        xp = self.xp
        positions = dropout.first_position + xp.arange(z.shape[0], dtype=xp.int64)
        keys = row_keys(dropout.seed, layer, positions)
        draws = unit_draws(keys[:, None], xp.arange(z.shape[1], dtype=xp.int64))
        return xp.astype(draws >= int(dropout.rate * N_LEVELS), z.dtype) / (1 - dropout.rate)

    # The rest is the interface of core/backend.py.

    def predictor(self, theta: Array, depth: Depth) -> "ReferencePredictor":
        return ReferencePredictor(self, self.unpack(self.array(np.array(theta))), depth)

    def loss_sum(self, theta: Array, data: DataSet) -> float:
        return self.loss_sum_and_gradient(theta, data)[0]

    def loss_sum_and_gradient(self, theta: Array, data: DataSet) -> tuple[float, Array]:
        total, gradient = self.sum_and_gradient(self.array(theta), data)
        return float(total), np.from_dlpack(gradient)

    def curvature(self, theta: Array, data: DataSet, exact: bool) -> ReferenceCurvature:
        return ReferenceCurvature(self, theta, data, exact)

    def jacobian(self, theta: Array, features: Array) -> NDArray[Any]:
        return jacobian(self, theta, features)

    def stepper(self, stepping: Stepping) -> "ReferenceStepper":
        return ReferenceStepper(self, stepping)


def _swapped(xp: Namespace, values: Array) -> Array:
    return xp.permute_dims(values, (1, 0, 2))


@dataclass(frozen=True)
class ReferencePredictor:
    net: Reference
    parameters: dict[Key, Array]
    depth: Depth

    def __call__(self, features: Array) -> NDArray[Any]:
        forward = self.net.forward(self.parameters, self.net.array(features))
        if self.depth == "features":
            return np.from_dlpack(forward.inputs[-1])
        output = self.net.architecture.output if self.depth == "outputs" else "identity"
        return np.from_dlpack(self.net.apply_output(output, forward.scores))


class ReferenceStepper:
    def __init__(self, net: Reference, stepping: Stepping) -> None:
        rule, factors, self._dropout, self._lazy, _, self._exchange = stepping

        def per_parameter(number_of: Callable[[Key], float]) -> Array:
            return net.array(net.architecture.spread({key: number_of(key) for key in factors}))

        self._net, self._rule = net, rule
        self._rate_factors = per_parameter(lambda key: factors[key].learning_rate)
        self._shrinkage_factors = per_parameter(lambda key: factors[key].shrinkage)
        self._is_bias = per_parameter(lambda key: key[0] == "bias")
        self._state = [per_parameter(lambda key: 0.0) for _ in range(1 + rule.n_moments)]

    def run(self, data: DataSet, batches: Batches) -> StepSums:
        xp, is_bias = self._net.xp, self._is_bias
        sums = np.empty((2, len(batches.steps)))
        for i, step in enumerate(batches.steps.tolist()):
            loss_scale, weight_penalty, bias_penalty, rate, shrinkage, dropout_rate, c = step
            first, stop = batches.bounds[i : i + 2].tolist()
            dropout = Dropout(dropout_rate, batches.seed, first) if self._dropout else None
            theta, *moments = self._state

            batch = data.take(batches.order[first:stop])
            total, gradient = self._net.sum_and_gradient(theta, batch, dropout)
            if self._exchange:
                self._exchange(on_host := np.from_dlpack(gradient).copy())
                gradient = self._net.array(on_host)
            penalty = is_bias * bias_penalty + (1 - is_bias) * weight_penalty
            gradient = loss_scale * gradient + penalty * theta
            direction, new_moments = self._rule.direction(xp, gradient, moments, c.tolist())
            shrunk = theta * (1 - shrinkage * self._shrinkage_factors)

            new_state = [shrunk - rate * self._rate_factors * direction, *new_moments]
            squares = (1 - is_bias) * theta * theta
            if self._lazy:
                moves = self._touched(batch.features)
                pairs = zip(new_state, self._state, strict=True)
                new_state = [xp.where(moves, new, old) for new, old in pairs]
                squares = xp.where(moves, squares, 0.0)
            self._state, sums[:, i] = new_state, (float(total), float(xp.sum(squares)))
        return StepSums(*sums)

    def _touched(self, features: Array) -> Array:
        net, xp = self._net, self._net.xp
        masks = net.unpack(xp.ones_like(self._is_bias) > 0)
        masks["weights", 0] = (
            masks["weights", 0] & xp.any(net.array(features) != 0, axis=0)[:, None]
        )
        return net.pack(masks)

    def read(self, index: int) -> NDArray[Any]:
        return np.from_dlpack(self._state[index]).copy()

    def write(self, index: int, values: NDArray[Any]) -> None:
        self._state[index] = self._net.array(values.copy())
