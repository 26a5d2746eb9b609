"""The encoder's work on a table's numbers, whose floats have `bits`. `encoding` has it in NumPy.

Centring is done in float64, since a column may vary only in its last digits.
"""

import math

from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.values import FLOATS, I64, Value, with_element

_F64 = FLOATS[64]


def scale_numbers(
    e: Emitter, numbers: Matrix, maps: Matrix, out: Matrix, knee: Value, reach: Value, *, bits: int
) -> None:
    """`maps` holds the centres, the factors, the least and the most that is usual once scaled, and
    1 where a gap is unusual. The thread's loss counts unusual numbers, and an infinite one makes
    it infinite.
    """
    numbers, maps, data_row = numbers.holding(FLOATS[bits]), maps.holding(_F64), e.data_rows()
    knee = e.vector(knee.reinterpreted(_F64))
    inverse_reach = e.vector(1 / reach.reinterpreted(_F64))
    unusual = Variable(e.vector(0))
    whole = (out.columns - 1) & -e.lanes
    tail = e.lanes_below(out.columns - whole)

    def scaled(x: Value, j: Value) -> Value:
        unusual.value += xp.where(xp.abs(x).equals(math.inf), e.vector(math.inf), 0.0)
        u = (x.to(with_element(x.type, _F64)) - maps.row(0).vector(j)) * maps.row(1).vector(j)
        u = e.vector(u)
        low, high, gap = (e.vector(maps.row(i).vector(j)) for i in (2, 3, 4))
        unusual.value += xp.where(
            u.equals(u), xp.where((u < low) | (u > high), e.vector(1), 0.0), gap
        )
        return softly_clipped(u, knee, inverse_reach)

    for row in e.range(0, out.rows):
        source = numbers.row(data_row(row))
        for j in e.range(0, whole, e.lanes):
            out.row(row).store(j, scaled(source.vector(j), j))
        out.row(row).store(whole, scaled(source.masked_vector(whole, tail), whole))
    e.thread["loss"] += e.sum_of_lanes(unusual.value).lane(0)


def flag_missing(e: Emitter, numbers: Matrix, columns: Matrix, out: Matrix, *, bits: int) -> None:
    numbers, columns, data_row = numbers.holding(FLOATS[bits]), columns.holding(I64), e.data_rows()
    for row in e.range(0, out.rows):
        source = numbers.row(data_row(row))
        for j in e.range(0, out.columns):
            x = source.scalar(columns.start.scalar(j))
            out.row(row).store(j, xp.where(x.equals(x), xp.zeros_like(x), 1.0))


def find_positions(
    e: Emitter,
    numbers: Matrix,
    facts: Matrix,
    starts: Matrix,
    widths: Matrix,
    out: Matrix,
    *,
    bits: int,
) -> None:
    """A curve's row of `facts` gives its column, its centre and its stretch: see `gap_tables`."""
    numbers, data_row = numbers.holding(FLOATS[bits]), e.data_rows()
    facts, starts, widths = (matrix.holding(_F64) for matrix in (facts, starts, widths))
    for j in e.range(0, out.columns):
        column, centre, stretch = (facts.row(j).scalar(i) for i in range(3))
        for row in e.range(0, out.rows):
            x = numbers.row(data_row(row)).scalar(column.to(I64)).to(_F64)
            x, gap = xp.where(x.equals(x), x, centre), Variable(e.integer(0))
            for step in e.loop(starts.columns >> 1, lambda n: n > 0, lambda n: n >> 1):
                # The sign bit, since LLVM would turn a choice into a branch that nobody foresees.
                is_past = (starts.row(j).scalar(gap.value + step) - x).reinterpreted(I64) >> 63
                gap.value += step * is_past
            share = (x - starts.row(j).scalar(gap.value)) / widths.row(j).scalar(gap.value)
            out.row(row).store(j, (xp.minimum(xp.maximum(share, 0), 1) + gap.value) * stretch)


def clear(e: Emitter, out: Matrix) -> None:
    for row in e.range(0, out.rows):
        for j in e.vectors(out):
            out.row(row).store(j, e.vector(0))


def spread(e: Emitter, compact: Matrix, places: Matrix, out: Matrix, stop: Value) -> None:
    """The first columns of `compact` go to their `places`. The rest, to `stop`, say where 1s go."""
    places, data_row = places.holding(I64), e.data_rows()
    for row in e.range(0, out.rows):
        source = compact.row(data_row(row))
        for j in e.range(0, places.columns):
            out.row(row).store(places.start.scalar(j), source.scalar(j))
        for j in e.range(places.columns, stop):
            place = source.scalar(j)
            out.row(row).store(place.to(I64), place.like(1))


def softly_clipped(u: Value, knee: Value, inverse_reach: Value) -> Value:
    u = xp.where(u.equals(u), _clipped(u, 1e9), 0.0)
    excess = u - (inner := _clipped(u, knee))
    return inner + excess / xp.sqrt(1 + (excess * inverse_reach) * (excess * inverse_reach))


def _clipped(x: Value, bound: Value | float) -> Value:
    return xp.maximum(xp.minimum(x, bound), -bound)
