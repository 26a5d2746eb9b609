"""A layer's weight gradient, planned in pieces that fit in the L2 cache."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tightknit.backends.cpu.memory import Buffer, Layout, round_up
from tightknit.backends.cpu.team import Program
from tightknit.kernels import products, transposing
from tightknit.kernels.products import Method
from tightknit.kernels.skipping import WIDEST

_LEAST_ROWS_TO_SKIP = 24  # with fewer, skipping zeros does not repay transposing the result


class Piece(NamedTuple):
    """A rectangular part of a layer's weight matrix."""

    inputs: slice
    outputs: slice


def skipping_pays(layout: Layout, depth: int, columns: int) -> bool:
    """Return whether a matrix product is large enough to gain from the kernel that skips zeros.

    `depth` is the product's inner dimension, and `columns` is the width of its result.
    """
    n_vectors = -(-columns // layout.lanes)
    return depth >= 16 and n_vectors >= 0.75 * round_up(n_vectors, WIDEST)


def share_of(layout: Layout, layer: int, rank: int, n_threads: int) -> Piece:
    """Return the block of a layer's weight matrix that thread number `rank` is responsible for.

    The matrix is cut into a grid of `n_threads` blocks. The grid's shape is chosen to minimise the
    arithmetic and the memory reads of its largest block.
    """
    sizes = layout.architecture.widths[layer : layer + 2]
    units = WIDEST * layout.lanes, layout.line

    def cost(grid: tuple[int, int]) -> int:
        height, width = (
            min(size, round_up(-(-size // n), unit))
            for size, n, unit in zip(sizes, grid, units, strict=True)
        )
        return height * width + 16 * (height + width)

    grids = [(n, n_threads // n) for n in range(1, n_threads + 1) if n_threads % n == 0]
    grid = min(grids, key=cost)
    return Piece(*map(even_share, sizes, units, divmod(rank, grid[1]), grid))


def even_share(size: int, unit: int, rank: int, n_shares: int) -> slice:
    """Split `range(size)` into `n_shares` nearly equal slices, and return slice number `rank`.

    The cuts fall on multiples of `unit`.
    """
    n_units = -(-size // unit)
    return slice(*(min(size, n_units * edge // n_shares * unit) for edge in (rank, rank + 1)))


class WeightGradient:
    """A builder of the kernel calls that compute a layer's weight gradient, `inputs.T @ deltas`.

    `deltas` are the loss's derivatives with respect to the layer's pre-activations. The kernel can
    skip zeros only in its left operand. To skip those in the deltas, the gradient is computed as
    `(deltas.T @ inputs).T`. `has_zero_inputs` says that most of the inputs are zeros.
    """

    def __init__(
        self,
        layout: Layout,
        inputs: Buffer,
        deltas: Buffer,
        most_rows: int,
        method: Method,
        has_zero_inputs: bool,
    ) -> None:
        self._layout, self._inputs, self._deltas = layout, inputs, deltas
        self._most_rows = most_rows
        is_deep = most_rows >= _LEAST_ROWS_TO_SKIP
        pays = is_deep and skipping_pays(layout, most_rows, inputs.array.shape[1])
        self._method = "tiles" if method == "skipping" and not pays else method
        self._is_flipped = self._method == "skipping"
        is_wide = min(inputs.array.shape[1], deltas.array.shape[1]) > 16 * layout.line
        self._compacts = is_deep and is_wide and self._method == "tiles"
        skips_inputs = has_zero_inputs and skipping_pays(layout, most_rows, deltas.array.shape[1])
        if skips_inputs and is_deep and self._method == "tiles":
            self._method, self._compacts = "skipping", True
        if self._is_flipped:
            self._size = 2 * WIDEST * layout.lanes, 128
        elif is_deep:  # whole register tiles, with long rows to repay fetching the strided inputs
            self._size = 96, 32 * layout.line
        else:  # so that memory is read in order
            self._size = max(1, 8192 // deltas.array.shape[1]), deltas.array.shape[1]

    def add_to(self, program: Program, out: Buffer) -> None:
        """Add the kernel calls that compute the whole weight gradient to `program`.

        They accumulate into `out`, which holds the gradient from earlier blocks of rows.
        """
        whole = Piece(*map(slice, (0, 0), out.array.shape))
        if self._is_flipped:
            for piece, flipped in self._flipped(program, whole):
                program.add(transposing.transposed_gradient, flipped, Buffer(out.array[piece]))
        elif self._compacts:
            for piece, factors in self._factors(program, whole):
                self._multiply(program, factors, Buffer(out.array[piece]))
        else:
            self._multiply(program, (self._inputs, self._deltas), out)

    def in_pieces(self, program: Program, share: Piece) -> Iterator[tuple[Piece, Buffer]]:
        """Add the kernel calls for the gradient of `share`, a block of the weights, in pieces.

        Yield each piece with the buffer that will hold its gradient. The pieces reuse one buffer,
        so the caller must add the calls that read each piece before taking the next.
        """
        room = self._layout.matrix(*self._size)
        if self._is_flipped:
            for piece, flipped in self._flipped(program, share):
                out = Buffer(room[: _length(piece.inputs), : _length(piece.outputs)])
                program.add(transposing.transposed_gradient, flipped, out)
                yield piece, out
            return
        for piece, factors in self._factors(program, share):
            out = Buffer(room[: _length(piece.inputs), : _length(piece.outputs)])
            self._multiply(program, factors, out)
            yield piece, out

    def _multiply(self, program: Program, factors: tuple[Buffer, Buffer], out: Buffer) -> None:
        options = {"method": self._method, "transposed": self._compacts}
        program.add(products.weight_gradient, *factors, out, 0, **options)

    def _factors(
        self, program: Program, share: Piece
    ) -> Iterator[tuple[Piece, tuple[Buffer, Buffer]]]:
        """Split `share`, a block of the weight matrix, into cache-sized pieces.

        Yield each piece with the two operands whose product is its gradient.
        """
        # Read down a column, each entry takes a whole cache line and evicts the deltas, so wide
        # inputs are first transposed into a compact copy.
        compact = self._layout.matrix(self._size[0], self._most_rows)
        for inputs in _cut(share.inputs, self._size[0]):
            first = self._inputs.columns(inputs)
            if self._compacts:
                source, first = first, Buffer(compact)
                program.add(transposing.transposed, source, first)
            for outputs in _cut(share.outputs, self._size[1]):
                yield Piece(inputs, outputs), (first, self._deltas.columns(outputs))

    def _flipped(self, program: Program, share: Piece) -> Iterator[tuple[Piece, Buffer]]:
        """Add the kernel calls for the transposed gradient of `share`, a block of the weights.

        The transposed form lets the kernel skip zero deltas. Yield each cache-sized piece of the
        block, with the buffer that will hold its transposed gradient.
        """
        columns = Buffer(self._layout.matrix(self._size[1], self._most_rows))
        room, no_start = self._layout.matrix(*self._size[::-1]), columns.columns(slice(0))
        for outputs in _cut(share.outputs, self._size[1]):
            program.add(transposing.transposed, self._deltas.columns(outputs), columns)
            for inputs in _cut(share.inputs, self._size[0]):
                out = Buffer(room[: _length(outputs), : _length(inputs)])
                arguments = columns, self._inputs.columns(inputs), no_start, out
                options = {"activation": "identity", "method": "skipping"}
                program.add(products.forward_product, *arguments, **options)
                yield Piece(inputs, outputs), out


def _length(span: slice) -> int:
    return int(span.stop - span.start)


def _cut(span: slice, length: int) -> Iterator[slice]:
    return (slice(*pair) for pair in pairwise([*range(span.start, span.stop, length), span.stop]))
