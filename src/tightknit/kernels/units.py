"""Passes over a layer's units: activations, dropout and the biases' gradient."""

from collections.abc import Callable

from tightknit.core.activations import activation_named
from tightknit.core.dropout import N_LEVELS, row_keys, unit_draws
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.values import I64, Value

_INTERLEAVED = 4  # vectors


def activate(e: Emitter, values: Matrix, mixes: Matrix, *, activation: str, mixed: bool) -> None:
    """Turns s into z, in place."""
    for row in e.range(0, values.rows):
        for j, lanes in e.stretches(values, _INTERLEAVED):
            s = values.row(row).vector(j, lanes)
            z = activation_named(activation).value(xp, s)
            values.row(row).store(j, s + mixes.start.vector(j, lanes) * (z - s) if mixed else z)


def activate_for_training(
    e: Emitter,
    values: Matrix,
    derivatives: Matrix,
    mixes: Matrix,
    gaps: Matrix,
    layer: Value,
    *,
    activation: str,
    dropout: bool,
    mixed: bool,
) -> None:
    """Turns s into z, in place. It keeps dz/ds in `derivatives`, and dz/d(mix) in `gaps`."""
    formula = activation_named(activation)
    masks_of_row = _dropout_masks(e, layer) if dropout else None
    for row in e.range(0, values.rows):
        mask_at = masks_of_row(row) if masks_of_row else None
        for j, lanes in e.stretches(values, _INTERLEAVED):
            s = values.row(row).vector(j, lanes)
            z = formula.value(xp, s)
            derivative = formula.derivative(xp, s, z)
            if mixed:
                mix = mixes.start.vector(j, lanes)
                gaps.row(row).store(j, (z - s) * mask_at(j, lanes) if mask_at else z - s)
                z, derivative = s + mix * (z - s), 1 + mix * (derivative - 1)
            if mask_at:
                mask = mask_at(j, lanes)
                z, derivative = z * mask, derivative * mask
            values.row(row).store(j, z)
            derivatives.row(row).store(j, derivative)


def _dropout_masks(e: Emitter, layer: Value) -> Callable[[Value], Callable[[Value, int], Value]]:
    rate = e.step_number("dropout")
    threshold, scale = (rate * N_LEVELS).to(I64), (1 / (1 - rate)).to(e.scalar_type)
    seed, first = e.thread["seed"], e.thread["first"]

    def masks_of_row(row: Value) -> Callable[[Value, int], Value]:
        key = row_keys(seed, layer, first + row)
        return lambda j, lanes: xp.where(
            unit_draws(key, e.lane_numbers(lanes) + j) >= threshold, scale, 0.0
        )

    return masks_of_row


def column_sums(e: Emitter, values: Matrix, out: Matrix) -> None:
    _sum_rows(e, values, lambda row, j: values.row(row).vector(j), out)


def mix_gradient(
    e: Emitter, derivatives: Matrix, gaps: Matrix, deltas: Matrix, out: Matrix
) -> None:
    """The mixes' gradient goes into `out`, and `deltas` goes back through the activation."""

    def term(row: Value, j: Value) -> Value:
        delta = deltas.row(row).vector(j)
        deltas.row(row).store(j, delta * derivatives.row(row).vector(j))
        return delta * gaps.row(row).vector(j)

    _sum_rows(e, deltas, term, out)


def _sum_rows(
    e: Emitter, values: Matrix, term: Callable[[Value, Value], Value], out: Matrix
) -> None:
    """Sums term(row, column) over the rows, and adds what earlier blocks left in `out`."""
    is_fresh = e.thread["fresh"] > 0
    for columns in e.panels(values):
        sums = [Variable(xp.where(is_fresh, 0.0, out.start.vector(j))) for j in columns]
        for row in e.range(0, values.rows):
            for j, total in zip(columns, sums, strict=True):
                total.value += term(row, j)
        for j, total in zip(columns, sums, strict=True):
            out.start.store(j, total.value)
