"""Transposing a matrix, in squares that fit in registers."""

from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix
from tightknit.kernels.values import Pointer, Value


def transposed(e: Emitter, values: Matrix, out: Matrix) -> None:
    """out = values'. Both need room for their rows, rounded up to a whole vector."""
    wanted = Matrix(out.start, out.stride, values.columns, values.rows)
    transpose(e, values.start, values.stride, wanted)


def transposed_gradient(e: Emitter, values: Matrix, out: Matrix) -> None:
    """out = values', added to what earlier blocks left there, with zeros for padding."""
    transpose(e, values.start, values.stride, out, e.thread["fresh"] > 0)


def transpose(
    e: Emitter, source: Pointer, stride: Value, out: Matrix, from_zero: Value | None = None
) -> None:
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
                if from_zero is not None:
                    vector = xp.where(e.lanes_below(out.columns - j), vector, 0.0)
                    vector += xp.where(from_zero, 0.0, out.row(i + n).vector(j))
                out.row(i + n).store(j, vector)


def _joined(pieces: list[Value]) -> Value:
    while len(pieces) > 1:
        both = range(2 * pieces[0].type.count)
        pieces = [a.shuffled(both, b) for a, b in zip(pieces[::2], pieces[1::2], strict=True)]
    return pieces[0]
