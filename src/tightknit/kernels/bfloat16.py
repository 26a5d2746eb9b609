"""A matrix product whose factors are rounded to bfloat16, and whose sums are float32.

One instruction multiplies and adds two steps of the depth. So both factors are first copied into
pairs, each of which takes the place of one float32, and the usual tiles then pass over those.
"""

from dataclasses import replace

from llvmlite import ir

from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix
from tightknit.kernels.targets import has_bfloat16
from tightknit.kernels.tiles import Product, add_terms, panels, row_tiles, slices, summing
from tightknit.kernels.values import I32, Pointer, Value, call_intrinsic, with_element

_MOST_ROWS = 192  # of A at a time
_HIGH = 0xFFFF0000


class _BFloat(ir.Type):
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat)

    def __hash__(self) -> int:
        return hash(_BFloat)


def multiply(e: Emitter, whole: Product) -> None:
    """A must be one of the engine's own matrices, or the transpose of one."""
    widest = len(e.target.tile_rows)
    most_pairs = e.target.panel_bytes // (widest * e.target.vector_bytes)
    a_pairs, b_pairs = (e.scratch(most_pairs * n) for n in (_MOST_ROWS, widest * e.lanes))
    multiply_add = _dot_pairs if has_bfloat16(e.target) else _dot_pairs_in_float32
    for first in e.range(0, whole.out.rows, _MOST_ROWS):
        p = _some_rows(whole, first)
        for k, depth in slices(e, p, 2 * most_pairs):
            a = p.a + k * p.a_depth_stride
            if isinstance(p.a_depth_stride, Value):
                _pair_rows(e, Matrix(a, p.a_depth_stride, depth, p.out.rows), a_pairs, _MOST_ROWS)
                strides = 1, _MOST_ROWS
            else:
                a_rows = Matrix(a, e.integer(p.a_row_stride), p.out.rows, depth)
                _pair_columns(e, a_rows, a_pairs, most_pairs)
                strides = most_pairs, 1
            for panel in panels(e, p, k, depth, 2 * most_pairs, widest):
                b = _pair_rows(e, panel.b, b_pairs, widest * e.lanes)
                for row, height in row_tiles(e, p.out.rows, e.target.tile_rows[panel.width - 1]):
                    with summing(e, p, panel, row, height) as sums:
                        add_terms(e, a_pairs + row * strides[0], strides, b, sums, multiply_add)


def _some_rows(p: Product, first: Value) -> Product:
    def part(matrix: Matrix) -> Matrix:
        n_rows = xp.minimum(p.out.rows - first, _MOST_ROWS)
        return replace(matrix, start=matrix.row(first), rows=n_rows)

    a, beside = p.a + first * p.a_row_stride, p.beside and part(p.beside)
    return replace(p, a=a, out=part(p.out), start=part(p.start), beside=beside)


def _rounded(x: Value) -> Value:
    """Bits whose high half is the nearest bfloat16. Ties go away from zero."""
    return x.reinterpreted(with_element(x.type, I32)) + 0x8000


def _pair_rows(e: Emitter, values: Matrix, out: Pointer, stride: int) -> Matrix:
    pairs = Matrix(out, e.integer(stride), (values.rows + 1) // 2, values.columns)
    for i in e.range(0, pairs.rows):
        is_whole = 2 * i + 1 < values.rows
        low, high = values.row(2 * i), values.row(xp.where(is_whole, 2 * i + 1, 2 * i))
        kept = xp.where(is_whole, e.integer(_HIGH), 0)
        for j in e.vectors(values):
            both = (_rounded(low.vector(j)) >> 16) | (_rounded(high.vector(j)) & kept)
            pairs.row(i).store(j, both.reinterpreted(e.vector_type))
    return pairs


def _pair_columns(e: Emitter, values: Matrix, out: Pointer, stride: int) -> None:
    for i in e.range(0, values.rows):
        halves = (out + i * stride).to(ir.IntType(16))
        for j in e.vectors(values):
            x = xp.where(e.lanes_below(values.columns - j), values.row(i).vector(j), 0.0)
            halves.store(j, _rounded(x) >> 16)


def _dot_pairs(a: Value, b: Value, total: Value) -> Value:
    halves = (a.builder.bitcast(pairs.ir, ir.VectorType(_BFloat(), 32)) for pairs in (a, b))
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return total.wrap(call_intrinsic(a.builder, name, total.type, total.ir, *halves))


def _dot_pairs_in_float32(a: Value, b: Value, total: Value) -> Value:
    """What that instruction does, so that any CPU can test the rest."""
    bits = [pairs.reinterpreted(with_element(a.type, I32)) for pairs in (a, b)]
    for first, second in ([x & _HIGH for x in bits], [x << 16 for x in bits]):
        total = first.reinterpreted(a.type).apply("fmuladd", second.reinterpreted(a.type), total)
    return total
