"""The three matrix products of a layer, all built on one register tile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tightknit.core.activations import ACTIVATIONS
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.values import Operand, Pointer, Value

_UNROLL = 4


@dataclass(frozen=True)
class Product:
    """out = finish(start + A B), where A is (out.rows, depth) and B is (depth, out.columns).

    Entries of A are broadcast one at a time, so A may lie at any strides. B is read as vectors.
    Padding columns of `out` are computed like the others.
    """

    a: Pointer
    a_row_stride: Operand
    a_depth_stride: Operand
    b: Matrix
    depth: Value
    out: Matrix
    start: Matrix
    from_zero: Value  # true: `start` is not read
    b_is_transposed: bool = False
    finish: Callable[[Value, Value, Value], Value] | None = None  # of sums, row and column


def forward_product(
    e: Emitter, inputs: Matrix, weights: Matrix, start: Matrix, out: Matrix, *, activation: str
) -> None:
    """out = activation(start + inputs weights). A bias is a `start` whose stride is 0."""

    def finish(sums: Value, row: Value, column: Value) -> Value:
        return ACTIVATIONS[activation].value(xp, sums)

    a = inputs.start, inputs.stride, 1
    absent = start.columns.equals(0)
    _multiply(e, Product(*a, weights, inputs.columns, out, start, absent, finish=finish))


def input_gradient(
    e: Emitter,
    deltas: Matrix,
    weights: Matrix,
    kept: Matrix,
    out: Matrix,
    *,
    activation: str | None,
) -> None:
    """out = (deltas weights') * slope.

    `kept` holds the outputs of a piecewise-linear activation or, with none, the slopes themselves.
    """

    def finish(sums: Value, row: Value, column: Value) -> Value:
        z = kept.row(row).vector(column)
        return sums * (z if activation is None else ACTIVATIONS[activation].slope(xp, z, z))

    a = deltas.start, deltas.stride, 1
    always = e.integer(0).equals(0)
    _multiply(e, Product(*a, weights, deltas.columns, out, out, always, True, finish))


def weight_gradient(e: Emitter, inputs: Matrix, deltas: Matrix, out: Matrix, add: Value) -> None:
    """out = inputs' deltas, added to what earlier blocks left there, or in any case if `add`."""
    a = inputs.start, 1, inputs.stride
    _multiply(e, Product(*a, deltas, deltas.rows, out, out, e.thread["fresh"] > add))


def _multiply(e: Emitter, p: Product) -> None:
    """Passes every row of tiles over one panel of B at a time, while that panel is in cache."""
    widest = len(e.target.tile_rows)
    panel_columns = widest * e.lanes
    most_depth = e.target.panel_bytes // (widest * e.target.vector_bytes)
    packed = e.scratch(most_depth * panel_columns)
    # Equal slices of the depth, in whole vectors, and one slice even if there is no depth.
    total_depth = xp.maximum(p.depth, 1)
    n_slices = (total_depth + (most_depth - 1)) // most_depth
    slice_depth = ((total_depth + n_slices - 1) // n_slices + (e.lanes - 1)) & -e.lanes

    for k in e.range(0, total_depth, slice_depth):
        depth = xp.minimum(p.depth - k, slice_depth)
        for column in e.range(0, p.out.columns, panel_columns):
            n_vectors = xp.minimum((p.out.columns - column + (e.lanes - 1)) // e.lanes, widest)
            if p.b_is_transposed:
                panel = Matrix(packed, e.integer(panel_columns), depth, n_vectors * e.lanes)
                _transpose(e, p.b.row(column) + k, p.b.stride, panel)
            else:
                panel = Matrix(p.b.row(k) + column, p.b.stride, depth, n_vectors * e.lanes)
            for width, tallest in enumerate(e.target.tile_rows, start=1):
                with e.when(n_vectors.equals(width)):
                    for row, height in _row_tiles(e, p.out.rows, tallest):
                        _tile(e, p, panel, k, row, column, height, width)


def _row_tiles(e: Emitter, n_rows: Value, tallest: int) -> Iterator[tuple[Value, int]]:
    """The tallest tiles that fit, and then lower ones for the rows that are left."""
    first = e.integer(0)
    for height in [tallest, *(lower for lower in (4, 2, 1) if lower < tallest)]:
        stop = first + (n_rows - first) // height * height
        for row in e.range(first, stop, height):
            yield row, height
        first = stop


def _tile(
    e: Emitter,
    p: Product,
    panel: Matrix,
    first_k: Value,
    row: Value,
    column: Value,
    height: int,
    width: int,
) -> None:
    """`height` rows by `width` vectors of the product, summed in registers over one panel."""
    offsets = [v * e.lanes for v in range(width)]
    sums = {(r, j): Variable(e.vector(0)) for r in range(height) for j in offsets}

    is_first = first_k.equals(0)
    for source, wanted in ((p.start, is_first & p.from_zero.equals(0)), (p.out, first_k > 0)):
        with e.when(wanted):
            for (r, j), total in sums.items():
                total.value = source.row(row + r).vector(column + j)

    a = p.a + row * p.a_row_stride + first_k * p.a_depth_stride
    # A pointer a row, and several steps a turn, leave the loop with almost no index arithmetic.
    a_rows = [a + r * p.a_row_stride for r in range(height)]
    unroll = _UNROLL if height == e.target.tile_rows[width - 1] else 1
    whole = panel.rows // unroll * unroll
    stretches = [(e.integer(0), whole, unroll), (whole, panel.rows, 1)]
    for first, stop, turn in stretches[: 1 + (unroll > 1)]:
        for base in e.range(first, stop, turn):
            for k in (base + n for n in range(turn)):
                b = {j: panel.row(k).vector(j) for j in offsets}
                for r, a_row in enumerate(a_rows):
                    entry = e.vector(a_row.scalar(k * p.a_depth_stride))
                    for j in offsets:
                        sums[r, j].value = entry.apply("fmuladd", b[j], sums[r, j].value)

    if p.finish is not None:
        with e.when(first_k + panel.rows >= p.depth):
            for (r, j), total in sums.items():
                total.value = p.finish(total.value, row + r, column + j)
    for (r, j), total in sums.items():
        p.out.row(row + r).store(column + j, total.value)


def _transpose(e: Emitter, source: Pointer, stride: Value, out: Matrix) -> None:
    """out[i, j] = source[j, i], with the rows of `out` rounded up to 16 bytes.

    Shuffles are cheap only within 16 bytes. So the loads put pieces of that size in their places,
    and small squares are then transposed side by side.
    """
    side = 16 // e.itemsize
    low = [
        piece + n // 2 + (e.lanes if n % 2 else 0)
        for piece in range(0, e.lanes, side)
        for n in range(side)
    ]
    high = [lane + side // 2 for lane in low]
    for j in e.vectors(out):
        for i in e.range(0, out.rows, side):
            vectors = [
                _joined(
                    [(source + (j + m) * stride).vector(i, side) for m in range(n, e.lanes, side)]
                )
                for n in range(side)
            ]
            for _ in range(side.bit_length() - 1):
                pairs = zip(vectors[: side // 2], vectors[side // 2 :], strict=True)
                vectors = [a.shuffled(lanes, b) for a, b in pairs for lanes in (low, high)]
            for n, vector in enumerate(vectors):
                out.row(i + n).store(j, vector)


def _joined(pieces: list[Value]) -> Value:
    while len(pieces) > 1:
        both = range(2 * pieces[0].type.count)
        pieces = [a.shuffled(both, b) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]
