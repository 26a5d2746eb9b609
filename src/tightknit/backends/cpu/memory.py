"""The memory that kernels work on: the engine's aligned, padded buffers, and callers' arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tightknit.core.architecture import Architecture, Key
from tightknit.core.data import DataSet, is_sparse
from tightknit.kernels.records import BLOCK_ROWS, MATRIX
from tightknit.kernels.targets import CACHE_LINE
from tightknit.runtime.caching import cached_property

_ZEROS_TO_SKIP = 0.5  # the share of the inputs from which skipping their zeros pays
_MOST_TO_INDEX = 20_000  # parameters
_READ_PAST_THE_END = 512  # the most bytes that a kernel may read, and ignore, past an array


def address_of(array: NDArray[Any]) -> int:
    return array.ctypes.data


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(n_bytes + CACHE_LINE + _READ_PAST_THE_END, np.uint8)
    start = -address_of(raw) % CACHE_LINE
    return raw[start : start + n_bytes].view(dtype).reshape(shape)


class Buffer:
    """A matrix argument of a kernel.

    It holds the array's address, stride and shape in the `MATRIX` record that kernels read, and a
    reference that keeps the array alive.
    """

    def __init__(self, array: NDArray[Any], rows: int | None = None, advance: int = 0) -> None:
        self.array = array
        stride = array.strides[0] // array.itemsize
        rows = len(array) if rows is None else rows
        fields = address_of(array), stride, rows, array.shape[1], advance
        self._record = np.array(fields, np.int64)
        assert self._record.nbytes == MATRIX.itemsize
        self.address = address_of(self._record)

    def point_at(self, array: NDArray[Any]) -> None:
        """Redirect the buffer to another array of the same dtype and width."""
        self.array = array
        self._record[0] = address_of(array)
        self._record[1] = array.strides[0] // array.itemsize

    def columns(self, span: slice) -> "Buffer":
        return Buffer(self.array[:, span], int(self._record[2]), int(self._record[4]))

    def repeated(self) -> "Buffer":
        """Return a buffer whose every row is this one's first."""
        return Buffer(np.broadcast_to(self.array[0], (1, self.array.shape[1])))

    def release(self) -> None:
        """Drop the reference to the caller's array. Call `point_at` before the next use."""
        self.array = self._record


def shared_room(room: Callable[[int], Buffer], common: list[Buffer]) -> Callable[[int], Buffer]:
    """Return a buffer allocator that lets several passes share the same buffers.

    Its nth call returns `common[n]`, first allocating it with `room(columns)` if it does not exist.
    So passes that request their matrices in the same order get the same ones.
    """
    places = count()

    def shared(columns: int) -> Buffer:
        if (place := next(places)) == len(common):
            common.append(room(columns))
        return common[place]

    return shared


@dataclass(frozen=True)
class Layout:
    """The engine's padded memory layout for the parameters, and for vectors shaped like them.

    One vector in this layout is called a *plane*. Its padding holds zeros and gets a zero gradient,
    so it stays zero under every update rule.
    """

    architecture: Architecture
    dtype: np.dtype[Any]
    lanes: int

    @property
    def line(self) -> int:
        """The number of elements in a cache line."""
        return CACHE_LINE // self.dtype.itemsize

    def stride(self, columns: int) -> int:
        """Return the padded length of a row of `columns` elements.

        It is a whole number of SIMD vectors and, for long rows, an odd number of cache lines. Rows
        that lay a power of two apart would compete for a few cache sets.
        """
        line = self.line
        if columns <= 4 * line:
            return round_up(columns, self.lanes)
        return (round_up(columns, line) // line | 1) * line

    @cached_property
    def spans(self) -> dict[Key, slice]:
        """Each parameter array's slice of the padded parameter vector, including its padding."""
        spans, start = {}, 0
        for key, part in self.architecture.parts.items():
            # The input gradient reads weights in lanes-by-lanes squares, so pad the rows too.
            rows = round_up(part.rows, self.lanes) if part.rows > 1 or key[0] == "weights" else 1
            size = round_up(rows * self.stride(part.columns), self.line)
            spans[key] = slice(start, start + size)
            start += size
        return spans

    def planes(self, count: int) -> NDArray[Any]:
        """Allocate `count` zeroed, padded parameter vectors, as the rows of one array.

        Each starts at a different offset within a memory page, to avoid cache conflicts.
        """
        size = max(span.stop for span in self.spans.values())
        page, stagger = 4096 // self.dtype.itemsize, 5 * self.line
        return aligned_zeros((count, round_up(size, page) + stagger), self.dtype)

    def views(self, plane: NDArray[Any]) -> dict[Key, NDArray[Any]]:
        views = {}
        for key, (_, rows, columns) in self.architecture.parts.items():
            start, stride = self.spans[key].start, self.stride(columns)
            views[key] = plane[start : start + rows * stride].reshape(rows, stride)[:, :columns]
        return views

    @cached_property
    def _places(self) -> NDArray[np.intp] | None:
        """Each parameter's index in a plane, or None if copying array by array is quicker."""
        if self.architecture.n_parameters > _MOST_TO_INDEX:
            return None
        places = np.empty(self.architecture.n_parameters, np.intp)
        padded = self.views(np.arange(max(span.stop for span in self.spans.values())))
        for key, view in self.architecture.views(places).items():
            view[:] = padded[key]
        return places

    def pack(self, theta: NDArray[Any], plane: NDArray[Any]) -> None:
        if self._places is not None:
            plane[self._places] = theta
            return
        padded = self.views(plane)
        for key, view in self.architecture.views(theta).items():
            padded[key][:] = view

    def unpack(self, plane: NDArray[Any]) -> NDArray[Any]:
        if self._places is not None:
            return plane.take(self._places)
        theta = np.empty(self.architecture.n_parameters, self.dtype)
        padded = self.views(plane)
        for key, view in self.architecture.views(theta).items():
            view[:] = padded[key]
        return theta

    def matrix(self, rows: int, columns: int) -> NDArray[Any]:
        """Allocate a zeroed, padded matrix.

        Spare rows follow it, since kernels transpose it in lanes-by-lanes squares.
        """
        return aligned_zeros((rows + self.lanes, self.stride(columns)), self.dtype)[:rows, :columns]

    def ones(self, columns: int) -> Buffer:
        """Allocate a buffer whose every row reads as ones."""
        (row := self.matrix(1, columns))[:] = 1
        return Buffer(row).repeated()

    def block(self, most_rows: int, columns: int) -> Buffer:
        """Allocate a buffer for one block of up to `most_rows` rows."""
        return Buffer(self.matrix(most_rows, columns), BLOCK_ROWS)

    def kept(self, n_rows: int, columns: int) -> Buffer:
        """Allocate a buffer for every row of a data set or batch.

        A kernel sees only the rows of the current block.
        """
        return Buffer(self.matrix(n_rows, columns), BLOCK_ROWS, advance=self.stride(columns))


def index_bits(features: Any) -> int:
    """Return the bit width of a sparse matrix's indices, or 0 for a dense matrix."""
    return 8 * features.indices.itemsize if is_sparse(features) else 0


def has_mostly_zeros(shares: NDArray[np.float64], architecture: Architecture) -> bool:
    """Return whether most of the first layer's inputs are zeros, given each feature's share."""
    return bool(shares[: architecture.n_direct].sum() > _ZEROS_TO_SKIP * architecture.widths[0])


class Form(NamedTuple):
    """The properties of a data set that a compiled program is specialised for.

    They are the bit width of its sparse indices (0 if dense), its number of target columns,
    whether it has sample weights, and whether it is dense but gives the first layer mostly zeros.
    """

    index_bits: int
    target_columns: int = 0
    weighted: bool = False
    mostly_zeros: bool = False

    @classmethod
    def of(cls, data: DataSet, architecture: Architecture) -> "Form":
        bits = index_bits(data.features)
        mostly_zeros = has_mostly_zeros(data.shares_of_zeros, architecture)
        return cls(bits, data.targets.shape[1], data.weights is not None, mostly_zeros)


class DataBuffers:
    """Buffers that can be pointed at the caller's features, targets, weights and results.

    A program is built once against these placeholders, and can then run on any data of the same
    `Form`, width and precision.
    """

    def __init__(
        self, layout: Layout, form: Form, raw: tuple[int, np.dtype[Any]] | None = None
    ) -> None:
        """Create the placeholders.

        If the program encodes its own rows, `raw` gives their width and dtype before encoding.
        """
        self.index_bits, self.target_columns, self.weighted, self.mostly_zeros = form
        self._n_features, self._dtype = raw or (layout.architecture.n_features, layout.dtype)
        self.ones = Buffer(np.broadcast_to(np.ones(1, layout.dtype), (1, 1)))  # every row reads 1
        self._buffers = [Buffer(self.ones.array) for _ in range(5)]
        self.features, self.compact, self.targets, self.weights, self.results = self._buffers
        self._sparse_addresses, self._sparse_arrays = np.zeros(3, np.int64), list[Any]()
        self.sparse = address_of(self._sparse_addresses)

    def point_at_features(self, features: Any) -> None:
        # The last line of defence: kernels check no bounds.
        if features.shape[1:] != (self._n_features,) or features.dtype != self._dtype:
            raise ValueError(f"The engine got features of {features.dtype} {features.shape}.")
        if self.index_bits:
            starts = features.indptr.astype(features.indices.dtype, copy=False)
            self._sparse_arrays = [starts, features.indices, features.data]
            self._sparse_addresses[:] = [address_of(array) for array in self._sparse_arrays]
        else:
            self.features.point_at(np.ascontiguousarray(features))

    def point_at(self, data: DataSet) -> None:
        self.point_at_features(data.features)
        self.targets.point_at(data.targets)
        if data.weights is not None:
            self.weights.point_at(data.weights)

    def release(self) -> None:
        """Drop the references to the caller's arrays."""
        self._sparse_arrays = []
        for buffer in self._buffers:
            buffer.release()
