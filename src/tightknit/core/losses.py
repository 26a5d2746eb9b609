"""Per-row losses. To add one, add a class and list it in `_ALL`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np

from tightknit.core.array_checks import refuse_cells
from tightknit.core.arrays import Array, Floats, Namespace, indicator
from tightknit.core.elementary import sigmoid
from tightknit.core.missing_targets import where_known
from tightknit.runtime.checks import check_number, refuse_setting
from tightknit.runtime.diagnostics import InputError, advice, option


@dataclass(frozen=True)
class Loss:
    """The base class of losses, which gives a loss's value and first two derivatives element-wise.

    In its methods, u is the prediction, and derivatives are with respect to u. It is the last
    layer's pre-activation or, for a loss that accepts any output function, that function's result.
    y is the target. p is the loss's parameter for that output, such as a quantile level. It comes
    from `parameters`, which are repeated cyclically to give one for each output.
    """

    name: ClassVar[str]
    # The inverse link function, or None if any output function is allowed.
    output: ClassVar[str | None] = "identity"
    targets: ClassVar[Literal["real", "counts", "signs", "classes"]] = "real"
    setting: ClassVar[str | None] = None  # the name of the setting that gives its parameter
    has_units: ClassVar[bool] = False  # whether that parameter is given in the targets' units
    metric: ClassVar[str | None] = None  # the name of the extra metric that `error` computes
    piecewise_linear: ClassVar[bool] = False  # the second derivative is zero wherever it exists
    is_least_squares: ClassVar[bool] = False
    is_own: ClassVar[bool] = False  # whether it is a user-defined formula
    # Whether it is a classification log loss; p is then the label smoothing.
    is_log_loss: ClassVar[bool] = False

    parameters: tuple[float, ...] = (0.0,)

    @classmethod
    def checked(cls, given: Any) -> Self:
        """Validate the loss's parameter, such as Huber's delta, and return the loss that uses it.

        `given` is the user's value, or None for the default.
        """
        return cls()

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        raise NotImplementedError

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        raise NotImplementedError

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        if not self.piecewise_linear:
            raise NotImplementedError
        return xp.zeros_like(u)

    @classmethod
    def check_targets(cls, name: str, y: Array) -> None:
        """Raise an error if any real-valued target lies outside the loss's domain."""

    def least(self, y: Floats) -> Floats:
        """Return the lowest loss that any prediction could achieve, for each target in y.

        The deviance is twice the excess of the loss over this minimum.
        """
        return np.zeros_like(y)

    def least_by_row(self, y: Floats) -> Floats:
        """Return the sum of `least` over each row's known targets."""
        return np.asarray(where_known(self.least(y), y).sum(axis=1))

    def linearised(self, y: Floats) -> Floats:
        """Return the targets on the scale that target encodings and linear models should fit."""
        return y

    def error(self, predicted: Floats, y: Floats) -> Floats:
        """Return the loss's own evaluation metric, such as the deviance, for each prediction.

        `predicted` has the shape (rows, targets, outputs per target), in the targets' units.
        """
        raise NotImplementedError

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The quantile levels that the loss estimates, if any. Each gets one output per target."""
        return ()

    @property
    def outputs_per_target(self) -> int:
        return len(self.quantiles) or 1

    def per_output(self, n_outputs: int) -> Floats:
        """Return the loss's parameter, such as its quantile level, for each of the outputs."""
        return np.resize(np.array(self.parameters), n_outputs)

    def check_output(self, output: str) -> None:
        if self.output not in (None, output):
            needed = option("output", self.output)
            raise InputError(f"{option('loss', self.name)} needs {needed}, not {output!r}.")

    def chained_output(self, output: str) -> str:
        """Return the name of the function to apply to the last pre-activations before this loss.

        That is the network's `output` function if the loss accepts any. It is "identity" if the
        loss has its own link function, and so works on the pre-activations directly.
        """
        return output if self.output is None else "identity"


def _positive_part(xp: Namespace, x: Array) -> Array:
    return xp.where(x < 0, 0.0, x)


class Squared(Loss):
    name = "squared"
    is_least_squares = True
    output = None

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return (u - y) * (u - y)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * (u - y)

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * xp.ones_like(u)


class SoftFloored(Loss):
    """The squared loss, for predictions that approach a floor and never reach it.

    The prediction is `soft_floor(u, p)`, whose floor is -p. This is that function's matching loss:
    its derivative is twice the prediction's error, so it estimates the mean. It equals the squared
    loss for u above 0, and the Poisson loss below, where errors count relative to the height above
    the floor. Regression chooses it, and users cannot name it.
    """

    name = "soft_floored"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        below = xp.where(p > 0, xp.where(u < 0, u, 0.0), 0.0)
        error = u - below - y
        return error * error + 2 * (p * soft_floor(xp, below, p) - (p + y) * below)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * (soft_floor(xp, u, p) - y)

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * soft_floor_slope(xp, u, p)

    def least(self, y: Floats) -> Floats:
        return self.value(np, self.linearised(y), y, self.per_output(y.shape[-1]))

    def linearised(self, y: Floats) -> Floats:
        """Return the u at which the prediction is y, or is just above the floor if y is not."""
        p = self.per_output(y.shape[-1])
        heights = np.clip(1 + y / np.where(p > 0, p, 1), 1e-4, 1)
        return np.where((y < 0) & (p > 0), p * np.log(heights), y)


def soft_floor(xp: Namespace, u: Array, p: Array) -> Array:
    """Return u where it is positive, and p (exp(u / p) - 1) elsewhere. If p is 0, return u."""
    return xp.where(p > 0, xp.where(u < 0, p * (soft_floor_slope(xp, u, p) - 1), u), u)


def soft_floor_slope(xp: Namespace, u: Array, p: Array) -> Array:
    return xp.exp(xp.where(p > 0, xp.where(u < 0, u, 0.0), 0.0) / xp.where(p > 0, p, 1.0))


class Logistic(Loss):
    """The binary log loss, with optional label smoothing.

    With smoothing p, the wrong class gets a target probability of p / 2.
    """

    name = "logistic"
    is_log_loss = True
    output = "sigmoid"
    targets = "signs"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return _positive_part(xp, -y * u) + xp.log1p(xp.exp(-xp.abs(-y * u))) + p / 2 * y * u

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return y * (p / 2 - sigmoid(xp, -y * u))

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return sigmoid(xp, u) * sigmoid(xp, -u)


class CrossEntropy(Loss):
    """The multiclass log loss: the cross-entropy between the targets and the softmax of the logits.

    It is not element-wise, so each back end implements it separately.
    """

    name = "cross_entropy"
    is_log_loss = True
    output = "softmax"
    targets = "classes"


class Hinge(Loss):
    name = "hinge"
    piecewise_linear = True
    targets = "signs"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return _positive_part(xp, 1 - y * u)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.where(y * u < 1, -y, 0.0)


class Perceptron(Loss):
    """The perceptron loss, max(0, -y u), for a label y of -1 or +1 and a score u.

    A row on the decision boundary counts as a mistake, so that all-zero weights can learn.
    """

    name = "perceptron"
    piecewise_linear = True
    targets = "signs"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return _positive_part(xp, -y * u)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.where(y * u <= 0, -y, 0.0)


class SquaredHinge(Loss):
    name = "squared_hinge"
    targets = "signs"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        shortfall = _positive_part(xp, 1 - y * u)
        return shortfall * shortfall

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return -2 * y * _positive_part(xp, 1 - y * u)

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * indicator(xp, y * u < 1, u)


class Absolute(Loss):
    name = "absolute"
    piecewise_linear = True

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.abs(u - y)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return indicator(xp, u > y, u) - indicator(xp, u < y, u)


class Huber(Loss):
    name = "huber"
    setting = "delta"
    has_units = True

    @classmethod
    def checked(cls, given: Any) -> Self:
        return cls((check_number("delta", 1.0 if given is None else given),))

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        distance = xp.abs(u - y)
        inner = xp.where(distance > p, p, distance)
        return inner * (2 * distance - inner)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * xp.where(u - y > p, p, xp.where(u - y < -p, -p, u - y))

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 2 * indicator(xp, xp.abs(u - y) <= p, u)


class Quantile(Loss):
    name = "quantile"
    setting = "quantiles"
    metric = "quantile_loss"
    piecewise_linear = True

    @classmethod
    def checked(cls, given: Any) -> Self:
        if not (levels := np.ravel(0.5 if given is None else given).tolist()):
            raise InputError(f"{option('quantiles')} is empty; give at least one, such as 0.5.")
        return cls(tuple(check_number("each of quantiles", level, below=1) for level in levels))

    @property
    def quantiles(self) -> tuple[float, ...]:
        return self.parameters

    def error(self, predicted: Floats, y: Floats) -> Floats:
        return self.value(np, predicted, y, np.array(self.quantiles))

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return (u - y) * self.derivative(xp, u, y, p)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.where(u > y, 1 - p, xp.where(u < y, -p, 0.0))


class _LogLinked(Loss):
    """The base class of the log-link losses: Poisson, gamma and Tweedie.

    Each is a negative log likelihood whose mean is the exponential of the last pre-activation, and
    whose variance is a power of that mean.
    """

    output = "exp"
    targets = "counts"
    metric = "deviance"

    @classmethod
    def check_targets(cls, name: str, y: Array) -> None:
        refuse_cells(name, y, y < 0, f"{option('loss', cls.name)} needs targets of at least 0")

    def error(self, predicted: Floats, y: Floats) -> Floats:
        terms = self.value(np, np.log(np.maximum(predicted, 1e-100)), y, self.parameters[0])
        return np.where(y < 0, np.nan, 2 * (terms - self.least(y)))


class Poisson(_LogLinked):
    name = "poisson"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.exp(u) - y * u

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.exp(u) - y

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.exp(u)

    @classmethod
    def check_targets(cls, name: str, y: Array) -> None:
        refuse_cells(name, y, y < 0, f"{option('loss', cls.name)} needs counts of at least 0")

    def least(self, y: Floats) -> Floats:
        return self.value(np, np.log(np.maximum(y, 1e-30)), y, 0.0)


class Gamma(_LogLinked):
    name = "gamma"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return u + y * xp.exp(-u)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return 1 - y * xp.exp(-u)

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return y * xp.exp(-u)

    @classmethod
    def check_targets(cls, name: str, y: Array) -> None:
        needs = f"{option('loss', cls.name)} needs targets above 0"
        refuse_cells(name, y, y <= 0, f"{needs}. For zeros, use {advice('loss', 'tweedie')}")

    def least(self, y: Floats) -> Floats:
        return 1 + np.log(np.maximum(y, 1e-300))


class Tweedie(_LogLinked):
    """The Tweedie (compound Poisson-gamma) loss, for non-negative targets that are often zero.

    Its parameter is the variance power p: the variance is proportional to mean ** p.
    """

    name = "tweedie"
    setting = "power"

    @classmethod
    def checked(cls, given: Any) -> Self:
        if not 1 < (power := check_number("power", 1.5 if given is None else given)) < 2:
            ends = f" 1 is {option('loss', 'poisson')}, and 2 is {option('loss', 'gamma')}."
            refuse_setting("power", "lie between 1 and 2", given, ends)
        return cls((power,))

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.exp((2 - p) * u) / (2 - p) + y * xp.exp((1 - p) * u) / (p - 1)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.exp((2 - p) * u) - y * xp.exp((1 - p) * u)

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return (2 - p) * xp.exp((2 - p) * u) + (p - 1) * y * xp.exp((1 - p) * u)

    def least(self, y: Floats) -> Floats:
        power = self.parameters[0]
        return np.asarray(np.maximum(y, 0) ** (2 - power) / ((2 - power) * (power - 1)))


class Hazard(Loss):
    """The negative log likelihood of a right-censored duration, in one interval of time.

    u is the log-odds of an event in the interval, for a subject who reaches it. y is positive if
    the event came in the interval. Otherwise, -y is the share of the interval that the subject is
    known to have lasted. Survival chooses this loss, and users cannot name it.
    """

    name = "hazard"

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        s = xp.where(y > 0, -u, u)
        return xp.where(y > 0, 1.0, -y) * (_positive_part(xp, s) + xp.log1p(xp.exp(-xp.abs(s))))

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.where(y > 0, -1.0, -y) * sigmoid(xp, xp.where(y > 0, -u, u))

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return xp.where(y > 0, 1.0, -y) * sigmoid(xp, u) * sigmoid(xp, -u)


_ALL: list[type[Loss]] = [Squared, Logistic, CrossEntropy, Hinge, SquaredHinge, Absolute, Huber]
_ALL += [Quantile, Poisson, Gamma, Tweedie, Perceptron]
LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in _ALL}
# The losses that only a task chooses.
TASK_LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (SoftFloored, Hazard)}
REAL_LOSSES = [name for name, loss in LOSSES.items() if loss.targets in ("real", "counts")]
CLASS_LOSSES = [*(name for name in LOSSES if name not in REAL_LOSSES), Squared.name]
