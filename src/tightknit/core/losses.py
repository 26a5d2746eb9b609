"""Per-row losses. To add one, add a class and list it in `LOSSES`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from tightknit.core.activations import sigmoid
from tightknit.core.arrays import Array, Namespace, indicator
from tightknit.core.checks import check_choice, check_number


class Formula:
    """One output's term of a row's loss, with its first and second derivatives in u.

    u is the last layer's s, except under a loss that takes any output function, where it is z.
    y is the target, and p is the loss's own number for that output: see `Loss`.
    """

    output: ClassVar[str | None] = "identity"  # None: any
    targets: ClassVar[Literal["real", "signs", "classes", "counts"]] = "real"
    piecewise_linear: ClassVar[bool] = False  # `bend` is zero wherever it exists
    is_log_loss: ClassVar[bool] = False  # of classes' probabilities; p is the label smoothing

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        raise NotImplementedError

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        raise NotImplementedError

    def bend(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        if not self.piecewise_linear:
            raise NotImplementedError
        return xp.zeros_like(u)


def _positive_part(xp: Namespace, x: Array) -> Array:
    return xp.where(x < 0, 0.0, x)


class Squared(Formula):
    output = None

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return (u - y) * (u - y)

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * (u - y)

    def bend(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * xp.ones_like(u)


class Logistic(Formula):
    """Label smoothing gives the other label the probability p / 2."""

    is_log_loss = True
    output = "sigmoid"
    targets = "signs"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return _positive_part(xp, -y * u) + xp.log1p(xp.exp(-xp.abs(-y * u))) + p / 2 * y * u

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return y * (p / 2 - sigmoid(xp, -y * u))

    def bend(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return sigmoid(xp, u) * sigmoid(xp, -u)


class CrossEntropy(Formula):
    """-y' log softmax(s). It joins a row's outputs, so each back end has its own code for it."""

    is_log_loss = True
    output = "softmax"
    targets = "classes"


class Hinge(Formula):
    piecewise_linear = True
    targets = "signs"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return _positive_part(xp, 1 - y * u)

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.where(y * u < 1, -y, 0.0)


class SquaredHinge(Formula):
    targets = "signs"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        shortfall = _positive_part(xp, 1 - y * u)
        return shortfall * shortfall

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return -2 * y * _positive_part(xp, 1 - y * u)

    def bend(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * indicator(xp, y * u < 1, u)


class Absolute(Formula):
    piecewise_linear = True

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.abs(u - y)

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return indicator(xp, u > y, u) - indicator(xp, u < y, u)


class Huber(Formula):
    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        distance = xp.abs(u - y)
        inner = xp.where(distance > p, p, distance)
        return inner * (2 * distance - inner)

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * xp.where(u - y > p, p, xp.where(u - y < -p, -p, u - y))

    def bend(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * indicator(xp, xp.abs(u - y) <= p, u)


class Quantile(Formula):
    piecewise_linear = True

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return (u - y) * self.slope(xp, u, y, p)

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.where(u > y, 1 - p, xp.where(u < y, -p, 0.0))


class Poisson(Formula):
    output = "exp"
    targets = "counts"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.exp(u) - y * u

    def slope(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.exp(u) - y

    def bend(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.exp(u)


LOSSES: dict[str, Formula] = {
    "squared": Squared(),
    "logistic": Logistic(),
    "cross_entropy": CrossEntropy(),
    "hinge": Hinge(),
    "squared_hinge": SquaredHinge(),
    "absolute": Absolute(),
    "huber": Huber(),
    "quantile": Quantile(),
    "poisson": Poisson(),
}


@dataclass(frozen=True)
class Loss:
    """A loss by name, with its own numbers, which are repeated to give each output one.

    They are Huber's delta, the quantiles, or the label smoothing of a log loss.
    """

    name: str
    numbers: tuple[float, ...] = (0.0,)

    @classmethod
    def checked(cls, name: Any, delta: Any = None, quantiles: Any = None) -> "Loss":
        check_choice("loss", name, LOSSES)
        if delta is not None and name != "huber":
            raise ValueError(f"delta belongs to loss='huber', and the loss is {name!r}.")
        if quantiles is not None and name != "quantile":
            raise ValueError(f"quantiles belong to loss='quantile', and the loss is {name!r}.")
        if name == "huber":
            return cls(name, (check_number("delta", 1.0 if delta is None else delta),))
        if name == "quantile":
            levels = np.ravel(0.5 if quantiles is None else quantiles).tolist()
            if not levels:
                raise ValueError("quantiles is empty; give at least one, such as 0.5.")
            return cls(name, tuple(check_number("each of quantiles", q, below=1) for q in levels))
        return cls(name)

    @property
    def formula(self) -> Formula:
        return LOSSES[self.name]

    def per_output(self, n_outputs: int) -> NDArray[np.float64]:
        return np.resize(np.array(self.numbers), n_outputs)

    def check_output(self, output: str) -> None:
        needed = self.formula.output
        if needed not in (None, output):
            raise ValueError(f"loss={self.name!r} needs output={needed!r}, not {output!r}.")

    def chained_output(self, output: str) -> str:
        """The function that stands between the last layer's s and the formula's u."""
        return output if self.formula.output is None else "identity"
