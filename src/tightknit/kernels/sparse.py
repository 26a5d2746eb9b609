"""The first layer's two products, on features in compressed sparse rows.

`matrix` is the address of three addresses: of the rows' starts, the entries' columns, and the
entries. The first two hold integers of `index_bits`.
"""

from collections.abc import Iterator

from llvmlite import ir

from tightknit.core.activations import ACTIVATIONS
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.values import I64, Pointer, Value


class _SparseRows:
    def __init__(self, e: Emitter, matrix: Value, index_bits: int) -> None:
        addresses, index = Pointer(matrix, I64, 1), ir.IntType(index_bits)
        self._starts, self._columns = (Pointer(addresses.scalar(i), index, 1) for i in (0, 1))
        self._e, self._values, self._data_row = e, e.floats(addresses.scalar(2)), e.data_rows()

    def entries(self, row: Value) -> Iterator[tuple[Value, Value]]:
        """Each entry's column, and its value in every lane."""
        start = self._starts + self._data_row(row)
        for k in self._e.range(start.scalar(0), start.scalar(1).to(I64)):
            yield self._columns.scalar(k).to(I64), self._e.vector(self._values.scalar(k))


def sparse_product(
    e: Emitter,
    matrix: Value,
    weights: Matrix,
    bias: Matrix,
    out: Matrix,
    *,
    activation: str,
    index_bits: int,
) -> None:
    """out = activation(bias + features weights)."""
    rows = _SparseRows(e, matrix, index_bits)
    for row in e.range(0, out.rows):
        for columns in e.panels(out):
            sums = [Variable(e.vector(0)) for _ in columns]
            with e.when(bias.columns > 0):
                for j, total in zip(columns, sums, strict=True):
                    total.value = bias.start.vector(j)
            for feature, entry in rows.entries(row):
                for j, total in zip(columns, sums, strict=True):
                    total.value += entry * weights.row(feature).vector(j)
            for j, total in zip(columns, sums, strict=True):
                out.row(row).store(j, ACTIVATIONS[activation].value(xp, total.value))


def sparse_weight_gradient(
    e: Emitter, matrix: Value, deltas: Matrix, out: Matrix, *, index_bits: int
) -> None:
    """out = features' deltas, added to what earlier blocks left there."""
    e.clear_if_fresh(out)
    rows = _SparseRows(e, matrix, index_bits)
    for row in e.range(0, deltas.rows):
        for columns in e.panels(deltas):
            own = [deltas.row(row).vector(j) for j in columns]
            for feature, entry in rows.entries(row):
                for j, delta in zip(columns, own, strict=True):
                    out.row(feature).store(j, out.row(feature).vector(j) + entry * delta)
