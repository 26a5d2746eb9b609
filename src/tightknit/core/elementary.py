"""Overflow-safe elementary functions, built from the few that every array namespace has."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from tightknit.core.arrays import Array, Namespace


def exp_of_negative(xp: Namespace, x: Array) -> Array:
    """Return exp(x) for x <= 0. The kernels have a cheaper exp for this case."""
    return getattr(xp, "exp_of_negative", xp.exp)(x)


def expm1_of_negative(xp: Namespace, x: Array) -> Array:
    """Return exp(x) - 1 for x <= 0. The kernels have a cheaper form for this case."""
    return xp.expm1_of_negative(x) if hasattr(xp, "expm1_of_negative") else expm1(xp, x)


def sigmoid(xp: Namespace, s: Array) -> Array:
    small = exp_of_negative(xp, -xp.abs(s))  # at most 1, so nothing overflows
    return xp.where(s < 0, small, 1.0) / (1 + small)


def softplus(xp: Namespace, x: Array) -> Array:
    return xp.where(x < 0, 0.0, x) + xp.log1p(xp.exp(-xp.abs(x)))


def log(xp: Namespace, x: Array) -> Array:
    """Return log(x), which is -inf at 0 and NaN for negative x, as in NumPy.

    The compiled kernels' own log is undefined for those values.
    """
    return xp.where(x > 0, xp.log(x), xp.sqrt(x) - math.inf)


def log1p(xp: Namespace, x: Array) -> Array:
    return xp.where(xp.abs(x) < 0.5, xp.log1p(x), log(xp, 1 + x))


def expm1(xp: Namespace, x: Array) -> Array:
    return xp.tanh(x / 2) * (xp.exp(x) + 1)


def power(xp: Namespace, x: Array, exponent: float) -> Array:
    """Return x ** exponent.

    Integer exponents up to 64 in magnitude use repeated squaring, so x may then be negative.
    """
    if exponent < 0:
        return 1 / power(xp, x, -exponent)
    if exponent == 1:
        return x
    if exponent % 1 or exponent > 64:
        return xp.exp(exponent * log(xp, x))
    root = power(xp, x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def atan(xp: Namespace, x: Array) -> Array:
    """Return the arctangent of x, halving the angle twice so that a short series is enough."""
    size = xp.abs(x)
    t = xp.where(size > 1, 1 / size, size)
    for _ in range(2):
        t = t / (1 + xp.sqrt(1 + t * t))
    angle = 4 * t * polynomial(t * t, [(-1) ** k / (2 * k + 1) for k in range(12)])
    angle = xp.where(size > 1, math.pi / 2 - angle, angle)
    return xp.where(x < 0, -angle, angle)


def erf(xp: Namespace, x: Array) -> Array:
    size = xp.where(xp.abs(x) > 6, 6.0, xp.abs(x))  # beyond 6, erf rounds to 1
    rest = xp.exp(-size * size) * scaled_erfc(size)
    return xp.where(x < 0, rest - 1, 1 - rest)


def scaled_erfc(x: Array) -> Array:
    """Return exp(x^2) erfc(x) for x >= 0.

    It slowly loses digits beyond 6, where erfc(x) is too small for that to matter.
    """
    return polynomial((4 * x - 6) / (2 * x + 6), _erfc_series())


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Evaluate a polynomial by Horner's rule. The constant coefficient comes first."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@cache
def _erfc_series() -> list[float]:
    """Return the coefficients of a polynomial that approximates exp(x^2) erfc(x) on [0, 6].

    The polynomial's variable is t = (4x - 6) / (2x + 6).
    """

    def scaled(t: float) -> float:
        x = 3 * (1 + t) / (2 - t)
        return math.exp(x * x) * math.erfc(x)

    series = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled), 19)
    return list(np.polynomial.chebyshev.cheb2poly(series.coef).tolist())
