"""Memory as the kernels see it: the engine's aligned and padded buffers, and callers' arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tightknit.core.architecture import Architecture, Key
from tightknit.core.data import DataSet, is_sparse
from tightknit.kernels.records import BLOCK_ROWS, MATRIX
from tightknit.kernels.targets import CACHE_LINE

_READ_PAST_THE_END = 512  # bytes, at most, by kernels that then ignore them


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
    """A matrix as a kernel gets it. It keeps its array alive."""

    def __init__(self, array: NDArray[Any], rows: int | None = None, advance: int = 0) -> None:
        self.array = array
        stride = array.strides[0] // array.itemsize
        rows = len(array) if rows is None else rows
        self._record = np.array(
            [address_of(array), stride, rows, array.shape[1], advance], np.int64
        )
        assert self._record.nbytes == MATRIX.itemsize
        self.address = address_of(self._record)

    def point_at(self, array: NDArray[Any]) -> None:
        """Stands for another array, of the same type and width, from now on."""
        self.array = array
        self._record[0] = address_of(array)
        self._record[1] = array.strides[0] // array.itemsize

    def columns(self, span: slice) -> "Buffer":
        return Buffer(self.array[:, span], int(self._record[2]), int(self._record[4]))

    def release(self) -> None:
        """Lets go of the caller's array. It must be pointed at another before its next use."""
        self.array = self._record


def shared_room(room: Callable[[int], Buffer], common: list[Buffer]) -> Callable[[int], Buffer]:
    """Passes that ask for their matrices in the same order get the same ones."""
    places = count()

    def shared(columns: int) -> Buffer:
        if (place := next(places)) == len(common):
            common.append(room(columns))
        return common[place]

    return shared


@dataclass(frozen=True)
class Layout:
    """Where the engine keeps parameters, and anything that is shaped like them.

    Padding holds zeros, gets a zero gradient, and so stays zero under every update rule.
    """

    architecture: Architecture
    dtype: np.dtype[Any]
    lanes: int

    @property
    def line(self) -> int:
        """The elements in a cache line."""
        return CACHE_LINE // self.dtype.itemsize

    def stride(self, columns: int) -> int:
        """Whole vectors and, for long rows, an odd number of cache lines.

        Rows that lie a power of two apart would compete for a few sets of the cache.
        """
        line = self.line
        if columns <= 4 * line:
            return round_up(columns, self.lanes)
        return (round_up(columns, line) // line | 1) * line

    @cached_property
    def spans(self) -> dict[Key, slice]:
        spans, start = {}, 0
        for key, part in self.architecture.parts.items():
            # The input gradient reads a later layer's weights in squares of one vector a side.
            rows = round_up(part.rows, self.lanes) if part.rows > 1 or key[0] == "weights" else 1
            size = round_up(rows * self.stride(part.columns), self.line)
            spans[key] = slice(start, start + size)
            start += size
        return spans

    def planes(self, count: int) -> NDArray[Any]:
        """Zeroed room for `count` vectors like theta, which start at different places in a page."""
        size = max(span.stop for span in self.spans.values())
        page, stagger = 4096 // self.dtype.itemsize, 5 * self.line
        return aligned_zeros((count, round_up(size, page) + stagger), self.dtype)

    def views(self, plane: NDArray[Any]) -> dict[Key, NDArray[Any]]:
        views = {}
        for key, (_, rows, columns) in self.architecture.parts.items():
            start, stride = self.spans[key].start, self.stride(columns)
            views[key] = plane[start : start + rows * stride].reshape(rows, stride)[:, :columns]
        return views

    def pack(self, theta: NDArray[Any], plane: NDArray[Any]) -> None:
        padded = self.views(plane)
        for key, view in self.architecture.views(theta).items():
            padded[key][:] = view

    def unpack(self, plane: NDArray[Any]) -> NDArray[Any]:
        theta = np.empty(self.architecture.n_parameters, self.dtype)
        padded = self.views(plane)
        for key, view in self.architecture.views(theta).items():
            view[:] = padded[key]
        return theta

    def matrix(self, rows: int, columns: int) -> NDArray[Any]:
        """Spare rows follow it, since it is transposed in squares of one vector a side."""
        return aligned_zeros((rows + self.lanes, self.stride(columns)), self.dtype)[:rows, :columns]

    def block(self, most_rows: int, columns: int) -> Buffer:
        """Room for a row for each row of a block."""
        return Buffer(self.matrix(most_rows, columns), BLOCK_ROWS)

    def kept(self, n_rows: int, columns: int) -> Buffer:
        """Room for every row of the data, or of a batch. A kernel sees the block in hand."""
        return Buffer(self.matrix(n_rows, columns), BLOCK_ROWS, advance=self.stride(columns))


def index_bits(features: Any) -> int:
    """Of a sparse matrix's indices, or 0 for a dense one."""
    return 8 * features.indices.itemsize if is_sparse(features) else 0


class Form(NamedTuple):
    """All that a program needs to know about the data that it will run on."""

    index_bits: int
    target_columns: int = 0
    weighted: bool = False

    @classmethod
    def of(cls, data: DataSet) -> "Form":
        return cls(index_bits(data.features), data.targets.shape[1], data.weights is not None)


class DataBuffers:
    """Stands for the caller's arrays, so that programs are planned once and run on any data."""

    def __init__(
        self, layout: Layout, form: Form, raw: tuple[int, np.dtype[Any]] | None = None
    ) -> None:
        """`raw` gives the width and the type of rows that the program encodes for itself."""
        self.index_bits, self.target_columns, self.weighted = form
        self._n_features, self._dtype = raw or (layout.architecture.n_features, layout.dtype)
        self.ones = Buffer(np.broadcast_to(np.ones(1, layout.dtype), (1, 1)))  # for any row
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
        """Lets go of the caller's arrays."""
        self._sparse_arrays = []
        for buffer in self._buffers:
            buffer.release()
