"""A matrix product, one tile of registers at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.targets import CACHE_LINE
from tightknit.kernels.transposing import transpose
from tightknit.kernels.values import Operand, Pointer, Value

_UNROLL = 4
_ROWS_TO_PACK = 48
_LINES_A_ROW = 3  # of the next panel, that each row of A asks for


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
    finish: Callable[[Value, Pointer], Value] | None = None  # of sums, and their place in `beside`
    beside: Matrix | None = None


class Panel(NamedTuple):
    """A piece of B that stays in the first-level cache while every row of A passes over it."""

    b: Matrix
    first_k: Value
    column: Value
    width: int  # in vectors
    is_far: Value  # B is too large to be in that cache already
    coming: Pointer  # where the next panel lies in B
    coming_stride: Value
    coming_rows: int
    coming_columns: int


def multiply(e: Emitter, p: Product) -> None:
    widest = len(e.target.tile_rows)
    most_depth = e.target.panel_bytes // (widest * e.target.vector_bytes)
    for k, depth in slices(e, p, most_depth):
        for panel in panels(e, p, k, depth, most_depth, widest, packs=True):
            for row, height in row_tiles(e, p.out.rows, e.target.tile_rows[panel.width - 1]):
                with summing(e, p, panel, row, height) as sums:
                    a = p.a + row * p.a_row_stride + k * p.a_depth_stride
                    add_terms(e, a, (p.a_row_stride, p.a_depth_stride), panel.b, sums)


def slices(e: Emitter, p: Product, most_depth: int) -> Iterator[tuple[Value, Value]]:
    """Equal slices of the depth, in whole vectors, and one slice even if there is no depth."""
    total_depth = xp.maximum(p.depth, 1)
    n_slices = (total_depth + (most_depth - 1)) // most_depth
    slice_depth = ((total_depth + n_slices - 1) // n_slices + (e.lanes - 1)) & -e.lanes
    for k in e.range(0, xp.where(p.out.rows > 0, total_depth, 0), slice_depth):
        yield k, xp.minimum(p.depth - k, slice_depth)


def panels(
    e: Emitter,
    p: Product,
    k: Value,
    depth: Value,
    most_depth: int,
    widest: int,
    packs: bool = False,
) -> Iterator[Panel]:
    """The panels of one slice. The caller's code is emitted once for each width.

    With `packs`, those of a large B are first copied together, if enough rows will repay that.
    """
    packed = e.scratch(most_depth * widest * e.lanes)
    step = widest * e.lanes
    is_far = p.b.rows * p.b.stride * e.itemsize > 4 * e.target.panel_bytes
    for column in e.range(0, p.out.columns, step):
        n_vectors = xp.minimum((p.out.columns - column + (e.lanes - 1)) // e.lanes, widest)
        is_last = column + step >= p.out.columns
        next_k, next_column = xp.where(is_last, k + depth, k), xp.where(is_last, 0, column + step)
        if p.b_is_transposed:
            b = Matrix(packed, e.integer(step), depth, n_vectors * e.lanes)
            transpose(e, p.b.row(column) + k, p.b.stride, b)
            coming = p.b.row(next_column) + next_k, p.b.stride, step, most_depth
        else:
            b = Matrix(p.b.row(k) + column, p.b.stride, depth, n_vectors * e.lanes)
            if packs:
                b = _packed_if(e, is_far & (p.out.rows >= _ROWS_TO_PACK), b, packed, step)
            coming = p.b.row(next_k) + next_column, p.b.stride, most_depth, step
        for width in range(1, widest + 1):
            with e.when(n_vectors.equals(width)):
                yield Panel(b, k, column, width, is_far, *coming)


def _packed_if(e: Emitter, is_wanted: Value, b: Matrix, room: Pointer, stride: int) -> Matrix:
    """The panel, or a copy in `room`. In B, each of its rows may lie on a page of its own."""
    with e.when(is_wanted):
        for k in e.range(0, b.rows):
            for j in range(0, stride, e.lanes):
                room.store(k * stride + j, b.row(k).vector(j))
    address = xp.where(is_wanted, room.address, b.start.address)
    return replace(b, start=e.floats(address), stride=xp.where(is_wanted, stride, b.stride))


@contextmanager
def summing(
    e: Emitter, p: Product, panel: Panel, row: Value, height: int
) -> Iterator[list[list[Variable]]]:
    """A tile's sums, by row and vector: loaded before the caller adds to them, and stored after."""
    sums = [[Variable(e.vector(0)) for _ in range(panel.width)] for _ in range(height)]

    def cells(matrix: Matrix) -> Iterator[tuple[Pointer, Variable]]:
        start = (matrix.row(row) + panel.column).opaque()
        for r, row_sums in enumerate(sums):
            for v, total in enumerate(row_sums):
                yield start + r * matrix.stride + v * e.lanes, total

    is_first = panel.first_k.equals(0)
    for source, wanted in ((p.start, is_first & p.from_zero.equals(0)), (p.out, panel.first_k > 0)):
        with e.when(wanted):
            for cell, total in cells(source):
                total.value = cell.vector()
    _prefetch(e, p, panel, row, height)
    yield sums
    if p.finish is not None:
        with e.when(panel.first_k + panel.b.rows >= p.depth):
            for cell, total in cells(p.beside or p.out):
                total.value = p.finish(total.value, cell)
    for cell, total in cells(p.out):
        cell.store(0, total.value)


def add_terms(
    e: Emitter,
    a: Pointer,
    strides: tuple[Operand, Operand],
    b: Matrix,
    sums: list[list[Variable]],
    multiply_add: Callable[[Value, Value, Value], Value] = lambda a, b, c: a.apply("fmuladd", b, c),
) -> None:
    """The tile's rows of A start at `a`. Its strides are between rows, and along the depth."""
    # A pointer a row, and several steps a turn, leave the loop with almost no index arithmetic.
    a_rows, width = [a + r * strides[0] for r in range(len(sums))], len(sums[0])
    if not isinstance(strides[0], int):
        # Or LLVM derives each pointer from the last on every turn, which can halve the speed.
        a_rows = [a_row.opaque() for a_row in a_rows]
    unroll = _UNROLL if len(sums) == e.target.tile_rows[width - 1] else 1
    whole = b.rows // unroll * unroll
    stretches = [(e.integer(0), whole, unroll), (whole, b.rows, 1)]
    for first, stop, turn in stretches[: 1 + (unroll > 1)]:
        for base in e.range(first, stop, turn):
            for k in (base + n for n in range(turn)):
                vectors = [b.row(k).vector(v * e.lanes) for v in range(width)]
                for a_row, row_sums in zip(a_rows, sums, strict=True):
                    entry = e.vector(a_row.scalar(k * strides[1]))
                    for vector, total in zip(vectors, row_sums, strict=True):
                        total.value = multiply_add(entry, vector, total.value)


def row_tiles(e: Emitter, n_rows: Value, tallest: int) -> Iterator[tuple[Value, int]]:
    """The tallest tiles that fit, and then lower ones for the rows that are left."""
    first = e.integer(0)
    for height in [tallest, *(lower for lower in (4, 2, 1) if lower < tallest)]:
        stop = first + (n_rows - first) // height * height
        if height == 6:  # Two tiles of 4 are quicker than a 6 and a 2, which has too few sums.
            stop = xp.where((n_rows - stop).equals(2) & (stop > 0), stop - height, stop)
        for row in e.range(first, stop, height):
            yield row, height
        first = stop


def _prefetch(e: Emitter, p: Product, panel: Panel, row: Value, height: int) -> None:
    """What lies at strides that no CPU foresees: more of the next panel, and the next tile."""
    line = CACHE_LINE // e.itemsize
    n_lines = max(1, panel.coming_columns // line)
    with e.when(panel.is_far):
        stop = xp.minimum(_LINES_A_ROW * (row + height), n_lines * panel.coming_rows)
        for place in e.range(_LINES_A_ROW * row, stop):
            start = panel.coming + place // n_lines * panel.coming_stride
            start.prefetch((place - place // n_lines * n_lines) * line, 2)
        for matrix in filter(None, (p.out, p.beside) if height > 1 else ()):
            for r, j in product(range(height, 2 * height), range(0, panel.width * e.lanes, line)):
                matrix.row(row + r).prefetch(panel.column + j)
