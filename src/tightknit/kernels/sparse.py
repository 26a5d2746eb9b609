"""The first layer's products and its lazy update, on features in compressed sparse rows.

`matrix` is the address of three addresses: of the rows' starts, the entries' columns, and the
entries. The first two hold integers of `index_bits`.
"""

from collections.abc import Iterator

from llvmlite import ir

from tightknit.core.activations import activation_named
from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.update import Updater
from tightknit.kernels.values import I32, I64, Pointer, Value

_FEATURES_AHEAD = 4


class _SparseRows:
    def __init__(self, e: Emitter, matrix: Value, index_bits: int) -> None:
        addresses, index = Pointer(matrix, I64, 1), ir.IntType(index_bits)
        self._starts, self._columns = (Pointer(addresses.scalar(i), index, 1) for i in (0, 1))
        self._e, self._values, self._data_row = e, e.floats(addresses.scalar(2)), e.data_rows()

    def entries(self, row: Value) -> Iterator[tuple[Value, Value]]:
        """Each entry's column and value."""
        start = self._starts + self._data_row(row)
        for k in self._e.range(start.scalar(0), start.scalar(1).to(I64)):
            yield self._columns.scalar(k).to(I64), self._values.scalar(k)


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
                out.row(row).store(j, activation_named(activation).value(xp, total.value))


def sparse_weight_gradient(
    e: Emitter, matrix: Value, deltas: Matrix, out: Matrix, *, index_bits: int
) -> None:
    """out = features' deltas, added to what earlier blocks left there."""
    e.clear_if_fresh(out)
    rows = _SparseRows(e, matrix, index_bits)
    for row in e.range(0, deltas.rows):
        for columns in e.panels(deltas):
            row_deltas = [deltas.row(row).vector(j) for j in columns]
            for feature, entry in rows.entries(row):
                for j, delta in zip(columns, row_deltas, strict=True):
                    out.row(feature).store(j, out.row(feature).vector(j) + entry * delta)


def touched_gradient(
    e: Emitter,
    matrix: Value,
    deltas: Matrix,
    out: Matrix,
    ledger: Matrix,
    rank: Value,
    n_threads: Value,
    *,
    index_bits: int,
) -> None:
    """The rows of features' deltas for this thread's features that the block holds.

    They go into `out` from its row 1, in the order that they are met. The ledger's first row lists
    those features, after their count. Its second gives each feature's row of `out`, or 0.
    """
    listed, places = _ledger_rows(ledger)
    rows, count = _SparseRows(e, matrix, index_bits), Variable(e.integer(0))
    for row in e.range(0, deltas.rows):
        for feature, entry in rows.entries(row):
            slot = feature // n_threads
            with e.when((slot * n_threads + rank).equals(feature) & entry.equals(0).equals(0)):
                is_new = places.scalar(slot).equals(0)
                with e.when(is_new):
                    count.value += 1
                    places.store(slot, count.value)
                    listed.store(count.value, slot)
                sums = out.row(places.scalar(slot).to(I64))
                for j in e.vectors(deltas):
                    before = xp.where(is_new, 0.0, sums.vector(j))
                    sums.store(j, before + entry * deltas.row(row).vector(j))
    listed.store(0, count.value)


def update_touched(
    e: Emitter,
    theta: Matrix,
    gradient: Matrix,
    ledger: Matrix,
    plane: Value,
    rate_factor: Value,
    shrinkage_factor: Value,
    *,
    rule: str,
) -> None:
    """Uses what `touched_gradient` left, and clears its ledger. `theta` is the thread's rows."""
    penalty = e.step_number("weight_penalty")
    updater = Updater(e, rule, plane, penalty, (rate_factor, shrinkage_factor))
    listed, places = _ledger_rows(ledger)
    count, squares = listed.scalar().to(I64), Variable(e.vector(0))
    for place in e.range(1, count + 1):
        slot = listed.scalar(place).to(I64)
        coming = listed.scalar(xp.minimum(place + _FEATURES_AHEAD, count)).to(I64)
        places.store(slot, e.integer(0))
        for j in e.vectors(theta):
            updater.prefetch(theta.row(coming) + j)
            before = updater.apply(theta.row(slot) + j, gradient.row(place).vector(j))
            squares.value += before * before
    e.thread["squares"] += e.sum_of_lanes(squares.value).lane(0)


def _ledger_rows(ledger: Matrix) -> tuple[Pointer, Pointer]:
    integers = ledger.holding(I32)
    return integers.row(0), integers.row(1)
