"""First-order update rules, in PyTorch's form. To add one, add a class and list it in `RULES`.

A step is theta <- theta - learning rate * direction. Whatever depends on the step number is
computed beforehand by `coefficients`, so that `direction` is the same arithmetic at every step.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Array, Namespace
from tightknit.runtime.checks import check_flag, check_number

Arrays = Sequence[Array]
Counts = NDArray[np.float64]


@dataclass(frozen=True)
class Rule:
    """The base class of update rules. A subclass's fields are the options that users may set."""

    n_moments: ClassVar[int]
    learning_rate: ClassVar[float] = 1e-3
    weight_decay: ClassVar[float] = 0.0
    steps_like_adam: ClassVar[bool] = False  # if so, the presets' learning rates and decay suit it

    def coefficients(self, t: Counts) -> Arrays:
        """Return the step-dependent scalars of the update, such as Adam's bias corrections.

        `t` holds step numbers, counted from 1. There are at most `MAX_COEFFICIENTS` scalars, and
        `direction` receives them as `c`.
        """
        raise NotImplementedError

    @staticmethod
    def direction(xp: Namespace, g: Array, moments: Arrays, c: Arrays) -> tuple[Array, Arrays]:
        """Return the update direction and the new moments, for gradient g and coefficients c."""
        raise NotImplementedError


@dataclass(frozen=True)
class Sgd(Rule):
    """Stochastic gradient descent with momentum.

    For a gradient g, the velocity is v = momentum * v + g. The update direction is v, or g +
    momentum * v with Nesterov's momentum.
    """

    n_moments = 1
    learning_rate = 1e-2
    momentum: float = 0.0
    nesterov: bool = False

    def __post_init__(self) -> None:
        check_number("momentum", self.momentum, zero=True)
        check_flag("nesterov", self.nesterov)

    def coefficients(self, t: Counts) -> Arrays:
        return (self.momentum, 1.0, self.momentum) if self.nesterov else (self.momentum, 0.0, 1.0)

    @staticmethod
    def direction(xp: Namespace, g: Array, moments: Arrays, c: Arrays) -> tuple[Array, Arrays]:
        momentum, gradient_share, velocity_share = c[:3]
        velocity = momentum * moments[0] + g
        return gradient_share * g + velocity_share * velocity, [velocity]


@dataclass(frozen=True)
class Adagrad(Rule):
    """Adagrad, which scales each gradient by the root of its sum of squares so far.

    For a gradient g, v = v + g^2, and the update direction is g / (sqrt(v) + epsilon).
    """

    n_moments = 1
    learning_rate = 1e-2
    epsilon: float = 1e-10

    def __post_init__(self) -> None:
        check_number("epsilon", self.epsilon)

    def coefficients(self, t: Counts) -> Arrays:
        return 1.0, 1.0, self.epsilon

    @staticmethod
    def direction(xp: Namespace, g: Array, moments: Arrays, c: Arrays) -> tuple[Array, Arrays]:
        kept, added, epsilon = c[:3]
        square = kept * moments[0] + added * g * g
        return g / (xp.sqrt(square) + epsilon), [square]


@dataclass(frozen=True)
class Rmsprop(Adagrad):
    """RMSProp, which is Adagrad with a moving average of the squared gradients.

    For a gradient g, that average is v = alpha * v + (1 - alpha) * g^2.
    """

    learning_rate = 1e-3
    steps_like_adam = True
    epsilon: float = 1e-8
    alpha: float = 0.99

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("alpha", self.alpha, zero=True, below=1)

    def coefficients(self, t: Counts) -> Arrays:
        return self.alpha, 1 - self.alpha, self.epsilon


def _adam_moments(g: Array, moments: Arrays, c: Arrays) -> tuple[Array, Array]:
    mean, square = moments[:2]
    return mean + c[0] * (g - mean), square + c[1] * (g * g - square)


@dataclass(frozen=True)
class Adam(Rule):
    """Adam, whose direction is m / (sqrt(v) + epsilon).

    m and v are the bias-corrected moving averages of the gradient and of its square.
    """

    n_moments = 2
    steps_like_adam = True
    betas: tuple[float, float] = (0.9, 0.999)
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        if np.shape(self.betas) != (2,):
            raise ValueError(f"betas must be two numbers; got {self.betas!r}.")
        for beta in self.betas:
            check_number("each of betas", beta, zero=True, below=1)
        check_number("epsilon", self.epsilon)

    def coefficients(self, t: Counts) -> Arrays:
        first, second = self.betas
        root = np.sqrt(1 - second**t)
        return 1 - first, 1 - second, self.epsilon * root, root / (1 - first**t)

    @staticmethod
    def direction(xp: Namespace, g: Array, moments: Arrays, c: Arrays) -> tuple[Array, Arrays]:
        mean, square = _adam_moments(g, moments, c)
        epsilon, correction = c[2:4]
        return correction * mean / (xp.sqrt(square) + epsilon), [mean, square]


@dataclass(frozen=True)
class AdamW(Adam):
    """Adam with decoupled weight decay on by default.

    The other update rules also support decoupled weight decay, but have it off by default.
    """

    weight_decay = 1e-2


@dataclass(frozen=True)
class Amsgrad(Adam):
    """AMSGrad, a variant of Adam that uses the largest second moment v so far."""

    n_moments = 3

    @staticmethod
    def direction(xp: Namespace, g: Array, moments: Arrays, c: Arrays) -> tuple[Array, Arrays]:
        mean, square = _adam_moments(g, moments, c)
        epsilon, correction = c[2:4]
        largest = xp.maximum(moments[2], square)
        return correction * mean / (xp.sqrt(largest) + epsilon), [mean, square, largest]


@dataclass(frozen=True)
class Nadam(Adam):
    """Adam with Nesterov's momentum, which increases over the steps as in Dozat (2016)."""

    learning_rate = 2e-3

    def coefficients(self, t: Counts) -> Arrays:
        first, second = self.betas

        def momentum(step: Counts) -> Counts:
            return first * (1 - 0.5 * 0.96 ** (0.004 * step))

        # The product of the momenta is far below rounding error after 256 steps.
        products = np.cumprod(momentum(np.arange(1.0, 257.0)))
        product = products[np.minimum(t, 256).astype(int) - 1]
        root = np.sqrt(1 - second**t)
        gradient_share = root * (1 - momentum(t)) / (1 - product)
        mean_share = root * momentum(t + 1) / (1 - product * momentum(t + 1))
        return 1 - first, 1 - second, self.epsilon * root, gradient_share, mean_share

    @staticmethod
    def direction(xp: Namespace, g: Array, moments: Arrays, c: Arrays) -> tuple[Array, Arrays]:
        mean, square = _adam_moments(g, moments, c)
        epsilon, gradient_share, mean_share = c[2:5]
        ahead = gradient_share * g + mean_share * mean
        return ahead / (xp.sqrt(square) + epsilon), [mean, square]


RULES: dict[str, type[Rule]] = {
    "sgd": Sgd,
    "adagrad": Adagrad,
    "rmsprop": Rmsprop,
    "adam": Adam,
    "adamw": AdamW,
    "amsgrad": Amsgrad,
    "nadam": Nadam,
}
MAX_COEFFICIENTS = 5
