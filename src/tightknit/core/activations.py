"""Activations and their derivatives. To add one, add a class and list it in `ACTIVATIONS`."""

import math
from typing import ClassVar

from tightknit.core.arrays import Array, Namespace, indicator


class Activation:
    """z = value(s), with its first and second derivatives in s."""

    # Cheap enough to apply inside a matrix product, and its derivative follows from z alone.
    piecewise_linear: ClassVar[bool] = False
    switches_off: ClassVar[bool] = False  # 0, with its derivative, for about half of all s
    slopes: ClassVar[tuple[float, float]] = (0.0, 1.0)  # its derivative lies between these

    def value(self, xp: Namespace, s: Array) -> Array:
        raise NotImplementedError

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        raise NotImplementedError

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        raise NotImplementedError


def sigmoid(xp: Namespace, s: Array) -> Array:
    # At most 1, so that nothing overflows. Kernels have a cheaper exp for that.
    small = getattr(xp, "exp_of_negative", xp.exp)(-xp.abs(s))
    return xp.where(s < 0, small, 1.0) / (1 + small)


class Identity(Activation):
    piecewise_linear = True

    def value(self, xp: Namespace, s: Array) -> Array:
        return s

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.ones_like(z)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.zeros_like(z)


class Relu(Activation):
    """max(0, s), with derivative 0 at 0."""

    piecewise_linear = switches_off = True

    def value(self, xp: Namespace, s: Array) -> Array:
        return xp.where(s < 0, 0.0, s)  # this way round, NaN stays NaN

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return indicator(xp, z > 0, z)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.zeros_like(z)


class Sigmoid(Activation):
    def value(self, xp: Namespace, s: Array) -> Array:
        return sigmoid(xp, s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return z * (1 - z)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return z * (1 - z) * (1 - 2 * z)


class Tanh(Activation):
    def value(self, xp: Namespace, s: Array) -> Array:
        return xp.tanh(s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return 1 - z * z

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return -2 * z * (1 - z * z)


class Silu(Activation):
    """s sigmoid(s)."""

    slopes = -0.1, 1.1

    def value(self, xp: Namespace, s: Array) -> Array:
        return s * sigmoid(xp, s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        gate = sigmoid(xp, s)
        return gate + z * (1 - gate)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        gate = sigmoid(xp, s)
        return gate * (1 - gate) * (2 + s * (1 - 2 * gate))


class Exp(Activation):
    slopes = 0.0, math.inf

    def value(self, xp: Namespace, s: Array) -> Array:
        return xp.exp(s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return z

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return z


ACTIVATIONS: dict[str, Activation] = {
    "identity": Identity(),
    "relu": Relu(),
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "silu": Silu(),
    "exp": Exp(),
}

# Softmax joins a row's entries, so each back end has its own code for it.
OUTPUTS = (*ACTIVATIONS, "softmax")
