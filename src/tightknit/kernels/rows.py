"""Moving a block's rows between users' arrays and the engine's padded matrices."""

from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix
from tightknit.kernels.values import FLOATS

_ROWS_AHEAD = 6
_SHORT_ROW_BYTES = 256


def gather(e: Emitter, data: Matrix, out: Matrix) -> None:
    """Copies the block's rows of `data`, with zeros for padding."""
    data_row = e.data_rows()
    whole = (out.columns - 1) & -e.lanes
    tail = e.lanes_below(out.columns - whole)
    # Shuffled rows follow no pattern that the CPU could foresee. Short ones are asked for a whole
    # block ahead, which long ones would not outlast in the cache.
    first, is_short = e.thread["first"], out.columns * e.itemsize <= _SHORT_ROW_BYTES
    ahead = xp.where(is_short, e.thread["coming"] - first, _ROWS_AHEAD)
    last = e.thread["last"] - first
    for row in e.range(0, out.rows):
        source = data.row(data_row(row))
        coming = data.row(data_row(xp.minimum(row + ahead, last)))
        for j in e.range(0, whole, e.lanes):
            coming.prefetch(j)
            out.row(row).store(j, source.vector(j))
        coming.prefetch(whole)
        out.row(row).store(whole, source.masked_vector(whole, tail))


def copy(e: Emitter, values: Matrix, out: Matrix, *, bits: int) -> None:
    """In whole vectors, to floats of that size."""
    out = out.holding(FLOATS[bits])
    for row in e.range(0, out.rows):
        for j in e.vectors(out):
            out.row(row).store(j, values.row(row).vector(j))


def scatter(e: Emitter, values: Matrix, data: Matrix) -> None:
    """Copies `values` to the block's rows of `data`."""
    data_row = e.data_rows()
    whole = values.columns & -e.lanes
    for row in e.range(0, values.rows):
        out = data.row(data_row(row))
        for j in e.range(0, whole, e.lanes):
            out.store(j, values.row(row).vector(j))
        for j in e.range(whole, values.columns):
            out.store(j, values.row(row).scalar(j))
