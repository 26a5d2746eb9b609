"""The three matrix products of a layer."""

from collections.abc import Callable
from typing import Literal

from tightknit.core.activations import activation_named
from tightknit.kernels import bfloat16, skipping, tiles
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.tiles import Product
from tightknit.kernels.values import Operand, Pointer, Value

Method = Literal["tiles", "skipping", "bfloat16", "dots"]  # the last is for input_gradient
_METHODS = {"tiles": tiles.multiply, "skipping": skipping.multiply, "bfloat16": bfloat16.multiply}


def forward_product(
    e: Emitter,
    inputs: Matrix,
    weights: Matrix,
    start: Matrix,
    out: Matrix,
    *,
    activation: str,
    method: Method = "tiles",
) -> None:
    """out = activation(start + inputs weights). A bias is a `start` whose stride is 0."""

    def finish(sums: Value, _: Pointer) -> Value:
        return activation_named(activation).value(xp, sums)

    a = inputs.start, inputs.stride, 1
    absent = start.columns.equals(0)
    product = Product(*a, weights, weights.rows, out, start, absent, finish=finish)
    _METHODS[method](e, product)


def input_gradient(
    e: Emitter,
    deltas: Matrix,
    weights: Matrix,
    kept: Matrix,
    out: Matrix,
    *,
    activation: str | None,
    method: Method = "tiles",
) -> None:
    """out = (deltas weights') * derivative.

    `kept` holds the outputs of a piecewise-linear activation or, with none, its derivatives.
    """

    def finish(sums: Value, cell: Pointer) -> Value:
        z = cell.vector()
        return sums * (
            z if activation is None else activation_named(activation).derivative(xp, z, z)
        )

    if method == "dots":
        _dot_products(e, deltas, weights, out, lambda sums, row, j: finish(sums, kept.row(row) + j))
        return
    a = deltas.start, deltas.stride, 1
    always = e.integer(0).equals(0)
    product = Product(*a, weights, deltas.columns, out, out, always, True, finish, kept)
    _METHODS[method](e, product)


def weight_gradient(
    e: Emitter,
    inputs: Matrix,
    deltas: Matrix,
    out: Matrix,
    add: Value,
    *,
    method: Method = "tiles",
    transposed: bool = False,
) -> None:
    """out = inputs' deltas, added to what earlier blocks left there, or in any case if `add`.

    With `transposed`, the first argument is inputs' already.
    """
    strides: tuple[Operand, Operand] = (inputs.stride, 1) if transposed else (1, inputs.stride)
    a = inputs.start, *strides
    _METHODS[method](e, Product(*a, deltas, deltas.rows, out, out, e.thread["fresh"] > add))


def _dot_products(
    e: Emitter, a: Matrix, b: Matrix, out: Matrix, finish: Callable[[Value, Value, Value], Value]
) -> None:
    """out = finish(a b'), for too few rows to repay transposing b."""
    for j in e.vectors(out):
        for row in e.range(0, out.rows):
            sums = [Variable(e.vector(0)) for _ in range(e.lanes)]
            for k in e.vectors(b):
                entries = xp.where(e.lanes_below(b.columns - k), a.row(row).vector(k), 0.0)
                for i, total in enumerate(sums):
                    total.value += entries * b.row(j + i).vector(k)
            # Neighbouring lanes are added until each sum has one lane left.
            vectors = [total.value for total in sums]
            even, odd = (range(first, 2 * e.lanes, 2) for first in (0, 1))
            while len(vectors) > 1:
                pairs = zip(vectors[::2], vectors[1::2], strict=True)
                vectors = [x.shuffled(even, y) + x.shuffled(odd, y) for x, y in pairs]
            out.row(row).store(j, finish(vectors[0], row, j))
