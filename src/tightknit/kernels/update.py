"""One thread's share of a parameter update."""

from collections.abc import Callable

from llvmlite import ir

from tightknit.core.updates import MAX_COEFFICIENTS, RULES
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.values import Pointer, Value

_ROWS_AHEAD = 2


class Updater:
    """Applies a rule to one vector of theta at a time.

    Its moments, and then any lower and upper bounds, lie a `plane` apart after it.
    """

    def __init__(
        self,
        e: Emitter,
        rule: str,
        plane: Value,
        penalty: Value,
        factors: tuple[Value, Value],
        bounded: bool = False,
    ) -> None:
        rate_factor, shrinkage_factor = (bits.reinterpreted(ir.DoubleType()) for bits in factors)
        self._formula, self._penalty = RULES[rule], e.vector(penalty)
        self._rate = e.vector(e.step_number("learning_rate") * rate_factor)
        self._kept = e.vector(1 - e.step_number("shrinkage") * shrinkage_factor)
        self._loss_scale = e.vector(e.step_number("loss_scale"))
        self._coefficients = [
            e.vector(e.step_number("coefficients", i)) for i in range(MAX_COEFFICIENTS)
        ]
        self._offsets = [plane * (1 + i) for i in range(self._formula.n_moments)]
        self._bounds = [plane * (1 + len(self._offsets) + i) for i in range(2 * bounded)]

    def apply(self, place: Pointer, loss_gradient: Value) -> Value:
        """Returns theta as it was."""
        theta, moments = place.vector(), [place.vector(offset) for offset in self._offsets]
        gradient = self._loss_scale * loss_gradient + self._penalty * theta
        direction, new_moments = self._formula.direction(xp, gradient, moments, self._coefficients)
        moved = self._kept * theta - self._rate * direction
        if self._bounds:
            low, high = map(place.vector, self._bounds)
            moved = xp.where(moved < low, low, xp.where(moved > high, high, moved))
        place.store(0, moved)
        for offset, moment in zip(self._offsets, new_moments, strict=True):
            place.store(offset, moment)
        return theta

    def prefetch(self, place: Pointer) -> None:
        place.prefetch(0)
        for offset in self._offsets:
            place.prefetch(offset)


def update(
    e: Emitter,
    theta: Matrix,
    gradient: Matrix,
    plane: Value,
    n_gradients: Value,
    is_bias: Value,
    rate_factor: Value,
    shrinkage_factor: Value,
    *,
    rule: str,
    bounded: bool,
) -> None:
    """The gradient is the sum of the threads' own, which also lie a `plane` apart."""

    def gradient_at(row: Value, j: Value) -> Value:
        total = Variable(gradient.row(row).vector(j))
        for thread in e.range(1, n_gradients):
            total.value += gradient.row(row).vector(thread * plane + j)
        return total.value

    penalty = xp.where(is_bias > 0, e.step_number("bias_penalty"), e.step_number("weight_penalty"))
    updater = Updater(e, rule, plane, penalty, (rate_factor, shrinkage_factor), bounded)
    e.thread["squares"] += xp.where(is_bias > 0, 0.0, _sweep(e, updater, theta, gradient_at))


def update_from_rows(
    e: Emitter,
    theta: Matrix,
    inputs: Matrix,
    deltas: Matrix,
    plane: Value,
    rate_factor: Value,
    shrinkage_factor: Value,
    *,
    rule: str,
    bounded: bool,
) -> None:
    """For a batch of a few rows, whose gradient costs nothing while the CPU waits to divide."""

    def gradient_at(i: Value, j: Value) -> Value:
        total = Variable(inputs.start.scalar(i) * deltas.start.vector(j))
        for row in e.range(1, inputs.rows):
            total.value += inputs.row(row).scalar(i) * deltas.row(row).vector(j)
        return total.value

    penalty = e.step_number("weight_penalty")
    updater = Updater(e, rule, plane, penalty, (rate_factor, shrinkage_factor), bounded)
    e.thread["squares"] += _sweep(e, updater, theta, gradient_at)


def _sweep(
    e: Emitter, updater: Updater, theta: Matrix, gradient_at: Callable[[Value, Value], Value]
) -> Value:
    """Returns the sum of the squares of theta as it was."""
    ahead = xp.where(theta.rows > 1, _ROWS_AHEAD * theta.stride, 0)
    squares = Variable(e.vector(0))
    for row in e.range(0, theta.rows):
        for j in e.vectors(theta):
            updater.prefetch(theta.row(row) + (ahead + j))
            before = updater.apply(theta.row(row) + j, gradient_at(row, j))
            squares.value += before * before
    return e.sum_of_lanes(squares.value).lane(0)
