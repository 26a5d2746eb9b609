"""Activations and their derivatives. To add one, add a class and list it in `ACTIVATIONS`."""

import math
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from tightknit.core.arrays import Array, Namespace, indicator
from tightknit.core.calculus import derivative, evaluator
from tightknit.core.elementary import sigmoid
from tightknit.core.formulas import formula_text, is_formula, parse
from tightknit.core.terms import Term, where
from tightknit.runtime.checks import check_choice
from tightknit.runtime.diagnostics import InputError, option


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
        return check_choice(setting, given, OUTPUTS if setting == "output" else ACTIVATIONS)
    text, points = formula_text(setting, given, "s"), np.array([0, 1, -1, 0.1, -0.1, 3, -3])
    for s, z in zip(points, activation_named(text).value(np, points), strict=True):
        if not np.isfinite(z):
            raise InputError(f"{option(setting)} gives {z} at s = {s:g}, but it must be finite.")
    return text
