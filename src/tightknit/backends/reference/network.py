"""A network's forward pass, loss and backpropagation, in plain array code.

It uses only the array API. Each sample is a row, so a layer computes its pre-activations as s = z W
+ b, where z is the previous layer's output and W has the shape (inputs, outputs).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.activations import activation_named
from tightknit.core.architecture import Architecture, Key
from tightknit.core.arrays import Array, Namespace
from tightknit.core.data import DataSet, dense
from tightknit.core.dropout import N_LEVELS, Dropout, row_keys, unit_draws
from tightknit.core.losses import Loss
from tightknit.core.missing_targets import where_known
from tightknit.runtime.caching import cached_property

Indices = NDArray[np.int64]


class Forward(NamedTuple):
    """The intermediate values of a forward pass, which backpropagation needs."""

    features: Array
    unscaled: Array  # the first layer's inputs, before their learned scale
    inputs: list[Array]  # each layer's input z
    sums: list[Array]  # each hidden layer's pre-activation s
    derivatives: list[Array]  # dz/ds, for each hidden layer
    gaps: list[Array]  # dz/d(mix), for each hidden layer that has a mix
    scores: Array  # the last layer's pre-activation s


@dataclass(frozen=True)
class ArrayNetwork:
    """A network and a loss, computed in the array namespace `xp`."""

    architecture: Architecture
    loss: Loss
    dtype: np.dtype[Any]
    xp: Namespace = np
    device: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle everything but `xp`, since a module cannot be pickled."""
        return partial(type(self), device=self.device), (self.architecture, self.loss, self.dtype)

    def forward(self, p: dict[Key, Array], x: Array, dropout: Dropout | None = None) -> Forward:
        xp = self.xp
        unscaled = self._embed(p, x)
        z = unscaled * p["scale", 0] if self.architecture.scaled else unscaled
        inputs, sums, derivatives, gaps = [z], [], [], []
        for layer, name in enumerate(self.architecture.activations):
            s = z @ p["weights", layer] + p.get(("bias", layer), 0.0)
            z = activation_named(name).value(xp, s)
            derivative = activation_named(name).derivative(xp, s, z)
            if self.architecture.mixed:
                gaps.append(z - s)
                z = s + p["mix", layer] * gaps[-1]
                derivative = 1 + p["mix", layer] * (derivative - 1)
            if dropout:
                mask = self._dropout_mask(dropout, layer, z)
                z, derivative = z * mask, derivative * mask
                gaps[layer:] = [gap * mask for gap in gaps[layer:]]
            inputs.append(z)
            sums.append(s)
            derivatives.append(derivative)
        last = self.architecture.n_layers - 1
        scores = z @ p["weights", last] + p.get(("bias", last), 0.0)
        return Forward(x, unscaled, inputs, sums, derivatives, gaps, scores)

    def backward(self, p: dict[Key, Array], forward: Forward, delta: Array) -> Array:
        """Backpropagate, and return the gradient as a flat parameter vector.

        `delta` is the loss's derivative with respect to the last layer's pre-activations, `p` holds
        the parameter arrays, and `forward` holds the values from the forward pass.
        """
        xp = self.xp
        gradient: dict[Key, Array] = {}
        for layer in reversed(range(self.architecture.n_layers)):
            gradient["weights", layer] = forward.inputs[layer].T @ delta
            gradient["bias", layer] = xp.sum(delta, axis=0)
            if layer > 0:
                delta = delta @ p["weights", layer].T
                if self.architecture.mixed:
                    gradient["mix", layer - 1] = xp.sum(delta * forward.gaps[layer - 1], axis=0)
                delta = delta * forward.derivatives[layer - 1]
        if self.architecture.scaled or self.architecture.lookups:
            gradient |= self._input_gradients(p, forward, delta @ p["weights", 0].T)
        return self.pack(gradient)

    def losses(self, s: Array, y: Array) -> tuple[Array, Array]:
        """Return the loss of each row and output, and its derivative with respect to s.

        s holds the last layer's pre-activations, and y the targets. Both results are 0 where a
        target is missing.
        """
        xp, p = self.xp, self.loss_parameters
        if self.loss.targets == "classes":
            if y.shape[1] == 1:
                y = xp.astype(xp.astype(y, xp.int64) == self._count_to(s.shape[1]), s.dtype)
            y = (1 - p) * y + p / s.shape[1]
            log_z = self._log_softmax(s)
            return -y * log_z, xp.exp(log_z) - y
        output = self.loss.chained_output(self.architecture.output)
        u = self.apply_output(output, s)
        terms = where_known(self.loss.value(xp, u, y, p), y, xp)
        derivative = where_known(self.loss.derivative(xp, u, y, p), y, xp)
        if output == "softmax":
            return terms, u * (derivative - xp.sum(u * derivative, axis=1, keepdims=True))
        return terms, derivative * activation_named(output).derivative(xp, s, u)

    def apply_output(self, output: str, s: Array) -> Array:
        if output == "softmax":
            return self.xp.exp(self._log_softmax(s))
        return activation_named(output).value(self.xp, s)

    def sum_and_gradient(
        self, theta: Array, rows: DataSet, dropout: Dropout | None = None
    ) -> tuple[Array, Array]:
        """Return the weighted sum of the rows' losses, and its gradient."""
        p = self.unpack(theta)
        forward = self.forward(p, rows.features, dropout)
        total, delta = self._sum(forward, rows)
        return total, self.backward(p, forward, delta)

    def unpack(self, theta: Array) -> dict[Key, Array]:
        return {
            key: self.xp.reshape(theta[part.span], (part.rows, part.columns))
            for key, part in self.architecture.parts.items()
        }

    def pack(self, p: dict[Key, Array]) -> Array:
        return self.xp.concat([self.xp.reshape(p[key], (-1,)) for key in self.architecture.parts])

    def _sum(self, forward: Forward, rows: DataSet) -> tuple[Array, Array]:
        """Return the weighted sum of the losses, and its derivative with respect to the scores."""
        terms, delta = self.losses(forward.scores, rows.targets)
        if rows.weights is not None:
            terms, delta = rows.weights[:, None] * terms, rows.weights[:, None] * delta
        return self.xp.sum(terms), delta

    def _embed(self, p: dict[Key, Array], x: Array) -> Array:
        """Return the unembedded features, followed by the embedding of each other feature."""
        xp, pieces = self.xp, [x[:, : self.architecture.n_direct]]
        for role, positions, inputs, width in self.architecture.lookups:
            if role == "levels":
                values = xp.take(p[role, 0], self._levels(x[:, positions]), axis=0)
            else:  # (curves, terms, width): a table for each curve
                tables = _swapped(xp, xp.reshape(p[role, 0], (p[role, 0].shape[0], -1, width)))
                values = _swapped(xp, self._shares(x[:, positions]) @ tables)
            pieces.append(xp.reshape(values, (x.shape[0], inputs.stop - inputs.start)))
        return xp.concat(pieces, axis=1) if len(pieces) > 1 else x

    def _input_gradients(
        self, p: dict[Key, Array], forward: Forward, delta: Array
    ) -> dict[Key, Array]:
        """Return the gradients of the input scales and the embedding tables.

        `delta` is the loss's derivative with respect to the first layer's inputs.
        """
        xp = self.xp
        gradient: dict[Key, Array] = {}
        if self.architecture.scaled:
            gradient["scale", 0] = xp.sum(delta * forward.unscaled, axis=0)
            delta = delta * p["scale", 0]
        for role, positions, inputs, width in self.architecture.lookups:
            x = forward.features[:, positions]
            if role == "levels":
                deltas = xp.reshape(delta[:, inputs], (x.shape[0] * x.shape[1], width))
                gradient[role, 0] = self.sums_by_index(deltas, self._levels(x), p[role, 0].shape[0])
            else:
                deltas = _swapped(xp, xp.reshape(delta[:, inputs], (*x.shape, width)))
                gradient[role, 0] = _swapped(xp, self._shares(x).mT @ deltas)
        return gradient

    def _levels(self, positions: Array) -> Array:
        return self.xp.astype(self.xp.reshape(positions, (-1,)), self.xp.int64)

    def _shares(self, positions: Array) -> Array:
        """Return the coefficients that turn numeric embeddings' parameters into embeddings.

        `positions` holds each value's fractional knot index, and the basis is interpolated linearly
        there. The result has the shape (features, rows, basis functions).
        """
        xp, knots = self.xp, self._count_to(self._basis.shape[0])
        distances = xp.abs(positions.T[:, :, None] - xp.astype(knots, positions.dtype))
        return xp.where(distances < 1, 1 - distances, 0.0) @ self._basis

    def _log_softmax(self, s: Array) -> Array:
        shifted = s - self.xp.max(s, axis=1, keepdims=True)
        return shifted - self.xp.log(self.xp.sum(self.xp.exp(shifted), axis=1, keepdims=True))

    def _dropout_mask(self, dropout: Dropout, layer: int, z: Array) -> Array:
        keys = row_keys(dropout.seed, layer, dropout.first_position + self._count_to(z.shape[0]))
        draws = unit_draws(keys[:, None], self._count_to(z.shape[1]))
        return self.xp.astype(draws >= int(dropout.rate * N_LEVELS), z.dtype) / (1 - dropout.rate)

    def _count_to(self, stop: int) -> Array:
        return self.xp.arange(stop, dtype=self.xp.int64, device=self.device)

    # Constants are cached, since a step that sent one to a GPU would have to wait for it.

    @cached_property
    def loss_parameters(self) -> Array:
        return self.array(self.loss.per_output(self.architecture.widths[-1]))

    @cached_property
    def _basis(self) -> Array:
        return self.array(self.architecture.embeddings.basis)

    # The methods below move data to `xp` and back. The GPU back end overrides them.

    def array(self, values: Any) -> Array:
        return self.xp.asarray(dense(values), dtype=getattr(self.xp, self.dtype.name))

    def on_host(self, values: Array) -> NDArray[Any]:
        return np.from_dlpack(values)

    def pieces(self, data: DataSet, again: bool = True) -> Iterator[DataSet]:
        """Yield all the rows in order, in chunks of the back end's own array type.

        `again` hints that the rows will be read again, and so are worth caching.
        """
        yield data.converted(self.array)

    def batches(self, data: DataSet, order: Indices, bounds: Indices) -> Iterator[DataSet]:
        for first, stop in pairwise(bounds.tolist()):
            yield data.take(order[first:stop]).converted(self.array)

    def sums_by_index(self, values: Array, indices: Array, n_sums: int) -> Array:
        """Return `n_sums` rows, of which row i sums the rows of `values` whose index is i."""
        chosen = self._count_to(n_sums)[:, None] == indices
        return self.xp.astype(chosen, values.dtype) @ values


def _swapped(xp: Namespace, values: Array) -> Array:
    return xp.permute_dims(values, (1, 0, 2))
