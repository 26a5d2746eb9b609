"""One thread's share of a parameter update."""

from llvmlite import ir

from tightknit.core.updates import MAX_COEFFICIENTS, RULES
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.values import Value


def update(
    e: Emitter,
    state: Matrix,
    gradients: Matrix,
    is_bias: Value,
    rate_factor: Value,
    shrinkage_factor: Value,
    *,
    rule: str,
) -> None:
    """The rows of `state` are theta and the moments. Those of `gradients` are the threads' sums."""
    formula = RULES[rule]
    rate = e.vector(e.step_number("learning_rate") * rate_factor.reinterpreted(ir.DoubleType()))
    shrinkage = e.step_number("shrinkage") * shrinkage_factor.reinterpreted(ir.DoubleType())
    kept = e.vector(1 - shrinkage)
    loss_scale = e.vector(e.step_number("loss_scale"))
    penalties = e.step_number("bias_penalty"), e.step_number("weight_penalty")
    penalty = e.vector(xp.where(is_bias > 0, *penalties))
    coefficients = [e.vector(e.step_number("coefficients", i)) for i in range(MAX_COEFFICIENTS)]
    moment_rows = [state.row(1 + i) for i in range(formula.n_moments)]

    squares = Variable(e.vector(0))
    for j in e.vectors(state):
        total = Variable(gradients.start.vector(j))
        for thread in e.range(1, gradients.rows):
            total.value += gradients.row(thread).vector(j)
        theta = state.start.vector(j)
        squares.value += theta * theta
        gradient = loss_scale * total.value + penalty * theta
        moments = [row.vector(j) for row in moment_rows]
        direction, new_moments = formula.direction(xp, gradient, moments, coefficients)
        state.start.store(j, kept * theta - rate * direction)
        for row, moment in zip(moment_rows, new_moments, strict=True):
            row.store(j, moment)
    e.thread["squares"] += xp.where(is_bias > 0, 0.0, e.sum_of_lanes(squares.value).lane(0))
