"""A matrix product that spends no time on the zeros of A. After a ReLU, half or more are zero.

A tile is one row tall, and a mask of bits lists that row's other entries. Each multiply-add then
needs a load of its own, which a CPU with two of each a cycle can just keep up with.
"""

from llvmlite import ir

from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter
from tightknit.kernels.records import MAX_BLOCK_ROWS
from tightknit.kernels.tiles import Product, panels, slices, summing
from tightknit.kernels.values import I64, Pointer, Value

WIDEST = 8  # vectors: enough sums to hide a multiply-add's latency


def multiply(e: Emitter, p: Product) -> None:
    """The rows of A must be contiguous, and no more than a block has."""
    most_depth = e.target.skipping_depth
    masks = e.scratch(MAX_BLOCK_ROWS, I64)
    for k, depth in slices(e, p, most_depth):
        for row in e.range(0, p.out.rows):
            masks.store(row, _nonzeros(e, p.a + row * p.a_row_stride + k, depth, most_depth))
        for panel in panels(e, p, k, depth, most_depth, WIDEST):
            for row in e.range(0, p.out.rows):
                a = p.a + row * p.a_row_stride + k
                with summing(e, p, panel, row, 1) as (sums,):
                    for i in e.set_bits(masks.scalar(row)):
                        # With an index in its address, a load costs Intel's cores another slot.
                        entry, b = e.vector(a.scalar(i)), panel.b.row(i).opaque()
                        for v, total in enumerate(sums):
                            total.value = entry.apply("fmuladd", b.vector(v * e.lanes), total.value)


def _nonzeros(e: Emitter, entries: Pointer, count: Value, most: int) -> Value:
    """A bit for each entry that is not zero. It reads `most` entries, whatever the count."""
    zeros = entries.vector(0, most).equals(0).reinterpreted(ir.IntType(most)).to(I64)
    return (zeros ^ -1) & xp.where(count > 0, e.integer(-1) >> (64 - count), 0)
