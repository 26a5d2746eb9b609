"""Activations and their derivatives. To add one, add a class and list it in `ACTIVATIONS`."""

import math
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from tightknit.core.arrays import Array, Namespace, indicator
from tightknit.core.calculus import derivative, evaluator
from tightknit.core.elementary import (
    exp_of_negative,
    expm1_of_negative,
    scaled_erfc,
    sigmoid,
    softplus,
)
from tightknit.core.formulas import formula_text, is_formula, parse
from tightknit.core.terms import Term, where
from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.diagnostics import InputError, option, suggestion


class Activation:
    """An activation function z = value(s), with its first and second derivatives.

    s is a unit's pre-activation and z is its output. Derivatives are with respect to s.
    """

    # Whether it is cheap enough to fuse into a matrix product, with a derivative that can be
    # computed from z alone.
    piecewise_linear: ClassVar[bool] = False
    # Whether z and its derivative are 0 for about half of all s.
    switches_off: ClassVar[bool] = False
    slopes: ClassVar[tuple[float, float]] = (0.0, 1.0)  # lower and upper bounds on the derivative

    def value(self, xp: Namespace, s: Array) -> Array:
        raise NotImplementedError

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        raise NotImplementedError

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        raise NotImplementedError


class Identity(Activation):
    piecewise_linear = True

    def value(self, xp: Namespace, s: Array) -> Array:
        return s

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.ones_like(z)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.zeros_like(z)


class Relu(Activation):
    """The rectified linear unit, max(0, s). Its derivative at 0 is taken to be 0."""

    piecewise_linear = switches_off = True

    def value(self, xp: Namespace, s: Array) -> Array:
        return xp.where(s < 0, 0.0, s)  # testing s < 0, not s > 0, lets NaN propagate

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return indicator(xp, z > 0, z)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.zeros_like(z)


class LeakyRelu(Activation):
    """The leaky ReLU: s above 0, and 0.01 s elsewhere. Its derivative at 0 is taken to be 0.01."""

    piecewise_linear = True
    _LEAK = 0.01

    def value(self, xp: Namespace, s: Array) -> Array:
        return xp.where(s < 0, self._LEAK * s, s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.where(z > 0, xp.ones_like(z), self._LEAK)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.zeros_like(z)


class Elu(Activation):
    """The exponential linear unit: s above 0, and exp(s) - 1 elsewhere."""

    def value(self, xp: Namespace, s: Array) -> Array:
        # Both branches are computed, so the unused one gets -|s|, which cannot overflow.
        return xp.where(s < 0, expm1_of_negative(xp, -xp.abs(s)), s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.where(s < 0, exp_of_negative(xp, -xp.abs(s)), 1.0)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return xp.where(s < 0, exp_of_negative(xp, -xp.abs(s)), 0.0)


class Softplus(Activation):
    """The smooth ReLU, log(1 + exp(s))."""

    def value(self, xp: Namespace, s: Array) -> Array:
        return softplus(xp, s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return sigmoid(xp, s)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return sigmoid(xp, s) * sigmoid(xp, -s)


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
    """The sigmoid linear unit (swish), s * sigmoid(s)."""

    slopes = -0.1, 1.1

    def value(self, xp: Namespace, s: Array) -> Array:
        return s * sigmoid(xp, s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        gate = sigmoid(xp, s)
        return gate + z * (1 - gate)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        gate = sigmoid(xp, s)
        return gate * (1 - gate) * (2 + s * (1 - 2 * gate))


class Gelu(Activation):
    """The Gaussian error linear unit in its exact form, s * (1 + erf(s / sqrt(2))) / 2.

    It is computed from the normal distribution's tail, since 1 + erf cancels for negative s.
    """

    slopes = -0.13, 1.13

    def value(self, xp: Namespace, s: Array) -> Array:
        size, _, tail = self._normal(xp, s)
        return xp.where(s < 0, 0.0, s) - size * tail

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        size, density, tail = self._normal(xp, s)
        on_left = tail - size * density
        return xp.where(s < 0, on_left, 1 - on_left)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        size, density, _ = self._normal(xp, s)
        return density * (2 - size * size)

    @staticmethod
    def _normal(xp: Namespace, s: Array) -> tuple[Array, Array, Array]:
        """Return |s|, the standard normal density there, and the probability of exceeding it."""
        # Both are 0 from 40 on, even in float64. Stopping there keeps the square finite.
        size = xp.where(xp.abs(s) > 40, 40.0, xp.abs(s))
        bell = exp_of_negative(xp, -0.5 * size * size)
        return size, bell * (2 * math.pi) ** -0.5, 0.5 * bell * scaled_erfc(size * 0.5**0.5)


class Exp(Activation):
    slopes = 0.0, math.inf

    def value(self, xp: Namespace, s: Array) -> Array:
        return xp.exp(s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return z

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return z


class OwnActivation(Activation):
    """A user-defined activation, parsed from a formula in s and differentiated symbolically."""

    slopes = -math.inf, math.inf

    def __init__(self, text: str) -> None:
        value = parse(text, {"s": (s := Term("s"))})
        first = derivative(value, "s")
        self._value, self._derivatives = evaluator(value), []
        for term in (first, derivative(first, "s")):
            # The engine pads each layer with units whose s is 0, so a derivative that is not finite
            # there is replaced by 0, or it would spread NaN.
            is_finite = np.isfinite(evaluator(term)(np, s=np.zeros(1))).all()
            self._derivatives.append(evaluator(term if is_finite else where(s, term, 0)))

    def value(self, xp: Namespace, s: Array) -> Array:
        return self._value(xp, s=s)

    def derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return self._derivatives[0](xp, s=s)

    def second_derivative(self, xp: Namespace, s: Array, z: Array) -> Array:
        return self._derivatives[1](xp, s=s)


ACTIVATIONS: dict[str, Activation] = {
    "identity": Identity(),
    "relu": Relu(),
    "sigmoid": Sigmoid(),
    "tanh": Tanh(),
    "silu": Silu(),
    "exp": Exp(),
    "gelu": Gelu(),
    "elu": Elu(),
    "leaky_relu": LeakyRelu(),
    "softplus": Softplus(),
}

# Softmax is not element-wise, so each back end implements it separately.
OUTPUTS = (*ACTIVATIONS, "softmax")


@lru_cache(256)
def activation_named(name: str) -> Activation:
    """Return the built-in activation of this name, or else parse the name as a user's formula."""
    return ACTIVATIONS.get(name) or OwnActivation(name)


def check_activation(setting: str, given: Any) -> str:
    """Validate an activation and return its name. A user's formula is named by its text.

    `setting` names the option being checked. Softmax is allowed only if that is "output", the last
    layer's function.
    """
    if not is_formula(given):
        names = list(OUTPUTS if setting == "output" else ACTIVATIONS)
        if not isinstance(given, str) or given not in names:
            rule = f'be one of {", ".join(names)}, or a formula such as "s * tanh(softplus(s))"'
            refuse_setting(setting, rule, given, suggestion(given, names))
        return given
    text, points = formula_text(setting, given, "s"), np.array([0, 1, -1, 0.1, -0.1, 3, -3])
    for s, z in zip(points, activation_named(text).value(np, points), strict=True):
        if not np.isfinite(z):
            raise InputError(f"{option(setting)} gives {z} at s = {s:g}, but it must be finite.")
    return text
