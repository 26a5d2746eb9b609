"""The caller's arrays, as kernels see them."""

from typing import Any, NamedTuple

import numpy as np

from tightknit.backends.cpu.memory import Buffer, Layout, address_of
from tightknit.core.data import DataSet, is_sparse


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
        self._buffers = [Buffer(self.ones.array) for _ in range(4)]
        self.features, self.targets, self.weights, self.results = self._buffers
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
