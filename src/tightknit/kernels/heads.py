"""From the last layer's s to the loss and its derivative.

A loss kernel adds the block's weighted losses to the thread's sum, and writes each row's weighted
derivative to `deltas`, with zeros for padding. Softmax makes several short passes over the block,
since one long chain of dependent instructions a row would leave the CPU waiting.
"""

import math
from collections.abc import Callable

from tightknit.core.activations import activation_named
from tightknit.core.own_losses import loss_named
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.records import MAX_BLOCK_ROWS
from tightknit.kernels.values import I32, Value

_NO_SCORE = -1e4  # stands in the padding: exp makes it 0, and 0 times it is still 0


def pointwise_loss(
    e: Emitter,
    scores: Matrix,
    targets: Matrix,
    weights: Matrix,
    loss_parameters: Matrix,
    deltas: Matrix,
    *,
    loss: str,
    output: str,
) -> None:
    total = Variable(e.vector(0))
    for row in e.range(0, scores.rows):
        weight = weights.row(row).scalar()
        for j in e.vectors(scores):
            s, y = scores.row(row).vector(j), targets.row(row).vector(j)
            value, derivative = _term(loss, output, s, y, loss_parameters.start.vector(j))
            real = e.lanes_below(scores.columns - j)
            total.value += xp.where(real, weight * value, 0.0)
            deltas.row(row).store(j, xp.where(real, weight * derivative, 0.0))
    e.thread["loss"] += e.sum_of_lanes(total.value).lane(0)


def lone_loss(
    e: Emitter,
    scores: Matrix,
    targets: Matrix,
    weights: Matrix,
    loss_parameters: Matrix,
    deltas: Matrix,
    *,
    loss: str,
    output: str,
) -> None:
    """`pointwise_loss` for one output, with a row in each lane."""
    total, p = Variable(e.vector(0)), e.vector(loss_parameters.start.scalar())
    derivatives = e.scratch(MAX_BLOCK_ROWS + e.lanes)
    for row in e.range(0, scores.rows, e.lanes):
        s, y, weight = (e.down_column(matrix, row) for matrix in (scores, targets, weights))
        value, derivative = _term(loss, output, s, y, p)
        total.value += xp.where(e.lanes_below(scores.rows - row), weight * value, 0.0)
        derivatives.store(row, weight * derivative)
    for row in e.range(0, scores.rows):
        deltas.row(row).store(
            0, xp.where(e.lanes_below(e.integer(1)), derivatives.scalar(row), 0.0)
        )
    e.thread["loss"] += e.sum_of_lanes(total.value).lane(0)


def _term(loss: str, output: str, s: Value, y: Value, p: Value) -> tuple[Value, Value]:
    """One output's loss, and its derivative in s. Both are 0 if the target is missing."""
    formula, function = loss_named(loss)(), activation_named(output)
    u = function.value(xp, s)
    value = formula.value(xp, u, y, p)
    derivative = formula.derivative(xp, u, y, p) * function.derivative(xp, s, u)
    return xp.where(y.equals(y), value, 0.0), xp.where(y.equals(y), derivative, 0.0)


def cross_entropy(
    e: Emitter,
    scores: Matrix,
    targets: Matrix,
    weights: Matrix,
    loss_parameters: Matrix,
    deltas: Matrix,
    *,
    indexed: bool,
) -> None:
    """With s shifted so that its largest entry is 0, a row's loss is log(sum exp s) - y's."""
    smoothing = e.vector(loss_parameters.start.scalar())
    floor = smoothing / scores.columns

    def target(row: Value, j: Value) -> Value:
        if indexed:
            is_label = (e.lane_numbers() + j).equals(targets.row(row).scalar().to(I32))
            y = xp.where(is_label, 1 - smoothing + floor, floor)
        else:
            y = (1 - smoothing) * targets.row(row).vector(j) + floor
        return xp.where(e.lanes_below(scores.columns - j), y, 0.0)

    total = Variable(e.vector(0))

    def count_score(row: Value, j: Value, shifted: Value) -> None:
        total.value -= weights.row(row).scalar() * target(row, j) * shifted

    _shift(e, scores, deltas, count_score)
    sums, row_weights = e.scratch(MAX_BLOCK_ROWS + e.lanes), e.scratch(MAX_BLOCK_ROWS + e.lanes)
    _exponentiate(e, deltas, lambda row, row_sum: sums.store(row, row_sum.lane(0)))
    for row in e.range(0, scores.rows):
        weight = weights.row(row).scalar()
        row_weights.store(row, weight)
        scale = weight / sums.scalar(row)
        for j in e.vectors(scores):
            deltas.row(row).store(j, scale * deltas.row(row).vector(j) - weight * target(row, j))
    for row in e.range(0, scores.rows, e.lanes):
        logs = row_weights.vector(row) * xp.log(sums.vector(row))
        total.value += xp.where(e.lanes_below(scores.rows - row), logs, 0.0)
    e.thread["loss"] += e.sum_of_lanes(total.value).lane(0)


def softmax(e: Emitter, values: Matrix) -> None:
    """Turns s into z, in place."""
    _shift(e, values, values, lambda row, j, shifted: None)
    sums = e.scratch(MAX_BLOCK_ROWS)
    _exponentiate(e, values, lambda row, row_sum: sums.store(row, row_sum.lane(0)))
    for row in e.range(0, values.rows):
        for j in e.vectors(values):
            values.row(row).store(j, values.row(row).vector(j) / sums.scalar(row))


def through_softmax(e: Emitter, outputs: Matrix, values: Matrix) -> None:
    """Multiplies each row of `values` by the Jacobian of softmax, diag(z) - z z'."""
    for row in e.range(0, values.rows):
        z, v = outputs.row(row), values.row(row)
        products = Variable(e.vector(0))
        for j in e.vectors(values):
            products.value += z.vector(j) * v.vector(j)
        mean = e.sum_of_lanes(products.value)
        for j in e.vectors(values):
            v.store(j, z.vector(j) * (v.vector(j) - mean))


def _shift(
    e: Emitter, scores: Matrix, out: Matrix, observe: Callable[[Value, Value, Value], None]
) -> None:
    """Takes each row's largest entry away from it."""
    for row in e.range(0, scores.rows):
        largest = Variable(e.vector(-math.inf))
        for j in e.vectors(scores):
            real = e.lanes_below(scores.columns - j)
            s = xp.where(real, scores.row(row).vector(j), -math.inf)
            largest.value = xp.maximum(largest.value, s)
        top = e.across_lanes(largest.value, xp.maximum)
        for j in e.vectors(scores):
            real = e.lanes_below(scores.columns - j)
            shifted = xp.where(real, scores.row(row).vector(j) - top, _NO_SCORE)
            out.row(row).store(j, shifted)
            observe(row, j, shifted)


def _exponentiate(e: Emitter, values: Matrix, keep_sum: Callable[[Value, Value], None]) -> None:
    for row in e.range(0, values.rows):
        total = Variable(e.vector(0))
        for j in e.vectors(values):
            power = xp.exp_of_negative(values.row(row).vector(j))
            values.row(row).store(j, power)
            total.value += power
        keep_sum(row, e.sum_of_lanes(total.value))
