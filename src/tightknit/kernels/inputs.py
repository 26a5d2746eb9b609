"""What comes before the first layer: embeddings, and a learned scale for each input."""

from collections.abc import Iterator

from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.values import I64, Pointer, Value


def interpolate(
    e: Emitter, positions: Matrix, table: Matrix, out: Matrix, step: Value, *, width: int
) -> None:
    """Column j of `positions` reads `width` columns of the table, from column j * step."""
    for row, j, lower, share in _places(e, positions, table, step):
        below, above = lower.vector(0, width), lower.vector(table.stride, width)
        out.row(row).store(j * width, below + share * (above - below))


def table_gradient(
    e: Emitter, positions: Matrix, deltas: Matrix, out: Matrix, step: Value, *, width: int
) -> None:
    """The transpose of `interpolate`, added to what earlier blocks left in `out`."""
    e.clear_if_fresh(out)
    for row, j, lower, share in _places(e, positions, out, step):
        delta = deltas.row(row).vector(j * width, width)
        lower.store(0, lower.vector(0, width) + (1 - share) * delta)
        lower.store(out.stride, lower.vector(out.stride, width) + share * delta)


def _places(
    e: Emitter, positions: Matrix, table: Matrix, step: Value
) -> Iterator[tuple[Value, Value, Pointer, Value]]:
    """Each position's row and column, the table's entries below it, and its way to the next."""
    for row in e.range(0, positions.rows):
        for j in e.range(0, positions.columns):
            position = positions.row(row).scalar(j)
            index = xp.maximum(xp.minimum(position.to(I64), table.rows - 2), 0)
            yield row, j, table.row(index) + j * step, position - index


def scale(e: Emitter, values: Matrix, factors: Matrix, out: Matrix) -> None:
    for row in e.range(0, values.rows):
        for j in e.vectors(values):
            out.row(row).store(j, values.row(row).vector(j) * factors.start.vector(j))


def scale_gradient(
    e: Emitter, weights: Matrix, factors: Matrix, gradient: Matrix, out: Matrix
) -> None:
    """Turns `gradient`, that of the factors times the weights, into the weights' own.

    The factors' gradient goes into `out`. This spares a product with every row of the batch.
    """
    for i in e.range(0, weights.rows):
        total, factor = Variable(e.vector(0)), factors.start.scalar(i)
        for j in e.vectors(weights):
            of_product = gradient.row(i).vector(j)
            total.value += of_product * weights.row(i).vector(j)
            gradient.row(i).store(j, factor * of_product)
        out.start.store(i, e.sum_of_lanes(total.value).lane(0))
