"""The passes that second derivatives need besides a layer's three products.

A curvature is a second derivative. `backends/reference/curvature.py` puts them together.
"""

from tightknit.core.activations import activation_named
from tightknit.core.own_losses import loss_named
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.values import Value


def multiply(e: Emitter, first: Matrix, second: Matrix, out: Matrix) -> None:
    for row in e.range(0, out.rows):
        for j in e.vectors(out):
            out.row(row).store(j, first.row(row).vector(j) * second.row(row).vector(j))


def add_terms(e: Emitter, term: Matrix, first: Matrix, second: Matrix, out: Matrix) -> None:
    """out += term + first * second."""
    for row in e.range(0, out.rows):
        for j in e.vectors(out):
            product = first.row(row).vector(j) * second.row(row).vector(j)
            out.row(row).store(j, out.row(row).vector(j) + term.row(row).vector(j) + product)


def activation_curvatures(e: Emitter, sums: Matrix, out: Matrix, *, activation: str) -> None:
    formula = activation_named(activation)
    for row in e.range(0, out.rows):
        for j in e.vectors(out):
            s = sums.row(row).vector(j)
            out.row(row).store(j, formula.second_derivative(xp, s, formula.value(xp, s)))


def loss_curvatures(
    e: Emitter,
    scores: Matrix,
    targets: Matrix,
    weights: Matrix,
    loss_parameters: Matrix,
    out: Matrix,
    *,
    loss: str,
    output: str,
    exact: bool,
) -> None:
    """Of each output's weighted loss, in its s. Unless `exact`, the output function has none."""
    formula, function = loss_named(loss)(), activation_named(output)
    for row in e.range(0, out.rows):
        weight = weights.row(row).scalar()
        for j in e.vectors(out):
            s, y = scores.row(row).vector(j), targets.row(row).vector(j)
            p = loss_parameters.start.vector(j)
            u = function.value(xp, s)
            derivative = function.derivative(xp, s, u)
            curvature = formula.second_derivative(xp, u, y, p) * derivative * derivative
            if exact:
                curvature += formula.derivative(xp, u, y, p) * function.second_derivative(xp, s, u)
            else:  # A user's loss may not be convex.
                curvature = xp.maximum(curvature, 0.0)
            curvature = xp.where(y.equals(y), curvature, 0.0)
            out.row(row).store(j, xp.where(e.lanes_below(out.columns - j), weight * curvature, 0.0))


def softmax_curvatures(
    e: Emitter,
    outputs: Matrix,
    targets: Matrix,
    weights: Matrix,
    deltas: Matrix,
    out: Matrix,
    *,
    squared: bool,
    exact: bool,
) -> None:
    """The diagonal d for `multiply_softmax_hessian`, under the squared loss or cross-entropy."""
    for row in e.range(0, out.rows):
        weight = weights.row(row).scalar()
        for j in e.vectors(out):
            z = outputs.row(row).vector(j)
            curvature = weight * (2 * z * z if squared else z)
            if squared:
                y = targets.row(row).vector(j)
                curvature = xp.where(y.equals(y), curvature, 0.0)
            out.row(row).store(
                j, curvature + deltas.row(row).vector(j) if squared and exact else curvature
            )


def multiply_softmax_hessian(
    e: Emitter, outputs: Matrix, curvatures: Matrix, values: Matrix
) -> None:
    """Multiplies each row of `values` by (I - z 1') diag(d) (I - 1 z')."""
    for row in e.range(0, values.rows):
        z, d, v = outputs.row(row), curvatures.row(row), values.row(row)
        products, terms = Variable(e.vector(0)), Variable(e.vector(0))
        for j in e.vectors(values):
            products.value += z.vector(j) * v.vector(j)
        mean = e.sum_of_lanes(products.value)
        for j in e.vectors(values):
            v.store(j, term := d.vector(j) * (v.vector(j) - mean))
            terms.value += term
        total = e.sum_of_lanes(terms.value)
        for j in e.vectors(values):
            v.store(j, v.vector(j) - z.vector(j) * total)


def output_derivatives(e: Emitter, kept: Matrix, k: Value, out: Matrix, *, softmax: bool) -> None:
    """The derivative of output k in s. `kept` holds z under softmax, and otherwise dz/ds."""
    for row in e.range(0, out.rows):
        output = e.vector(kept.row(row).scalar(k))
        for j in e.vectors(out):
            unit = xp.where((e.lane_numbers() + j).equals(k), output, 0.0)
            out.row(row).store(j, unit - output * kept.row(row).vector(j) if softmax else unit)


def outer_products(e: Emitter, inputs: Matrix, deltas: Matrix, out: Matrix, first: Value) -> None:
    """Each row's own weight gradient, flat and unpadded, into `out` from the column `first`."""
    whole = deltas.columns & -e.lanes
    for row in e.range(0, deltas.rows):
        for i in e.range(0, inputs.columns):
            entry, place = inputs.row(row).scalar(i), out.row(row) + (first + i * deltas.columns)
            for j in e.range(0, whole, e.lanes):
                place.store(j, entry * deltas.row(row).vector(j))
            for j in e.range(whole, deltas.columns):
                place.store(j, entry * deltas.row(row).scalar(j))
