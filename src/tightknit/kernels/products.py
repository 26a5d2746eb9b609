"""The three matrix products of a layer. With `skips`, the first factor is mostly zeros."""

from tightknit.core.activations import ACTIVATIONS
from tightknit.kernels import skipping, tiles
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix
from tightknit.kernels.tiles import Product
from tightknit.kernels.values import Pointer, Value


def forward_product(
    e: Emitter,
    inputs: Matrix,
    weights: Matrix,
    start: Matrix,
    out: Matrix,
    *,
    activation: str,
    skips: bool = False,
) -> None:
    """out = activation(start + inputs weights). A bias is a `start` whose stride is 0."""

    def finish(sums: Value, _: Pointer) -> Value:
        return ACTIVATIONS[activation].value(xp, sums)

    a = inputs.start, inputs.stride, 1
    absent = start.columns.equals(0)
    product = Product(*a, weights, weights.rows, out, start, absent, finish=finish)
    (skipping if skips else tiles).multiply(e, product)


def input_gradient(
    e: Emitter,
    deltas: Matrix,
    weights: Matrix,
    kept: Matrix,
    out: Matrix,
    *,
    activation: str | None,
    skips: bool = False,
) -> None:
    """out = (deltas weights') * slope.

    `kept` holds the outputs of a piecewise-linear activation or, with none, the slopes themselves.
    """

    def finish(sums: Value, cell: Pointer) -> Value:
        z = cell.vector()
        return sums * (z if activation is None else ACTIVATIONS[activation].slope(xp, z, z))

    a = deltas.start, deltas.stride, 1
    always = e.integer(0).equals(0)
    product = Product(*a, weights, deltas.columns, out, out, always, True, finish, kept)
    (skipping if skips else tiles).multiply(e, product)


def weight_gradient(e: Emitter, inputs: Matrix, deltas: Matrix, out: Matrix, add: Value) -> None:
    """out = inputs' deltas, added to what earlier blocks left there, or in any case if `add`."""
    a = inputs.start, 1, inputs.stride
    tiles.multiply(e, Product(*a, deltas, deltas.rows, out, out, e.thread["fresh"] > add))
