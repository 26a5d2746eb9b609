"""Transferring rows to the GPU: the whole data set once if it fits, and otherwise in chunks."""

import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tightknit.backends.gpu.card import if_room, sent
from tightknit.core.data import DataSet, is_sparse

Indices = NDArray[np.int64]

CELLS_IN_A_CHUNK = 1 << 25

# GPU copies of data sets, keyed by the host data set's id and kept for as long as it lives, so that
# an ensemble's members share one copy. None records that there was no room.
_tables: dict[tuple[int, torch.device], DataSet | None] = {}


@dataclass(frozen=True)
class Feeder:
    """A source of mini-batches as dense tensors on one GPU."""

    device: torch.device
    dtype: np.dtype[Any]

    def batches(
        self, data: DataSet, order: Indices, bounds: Indices, spare_bytes: int | None
    ) -> Iterator[DataSet]:
        """Yield the rows `order[bounds[i]:bounds[i + 1]]` as dense tensors, for each i.

        A dense data set is cached on the GPU if that leaves `spare_bytes` free. It is never cached
        if `spare_bytes` is None.
        """
        order, bounds = order[bounds[0] : bounds[-1]], bounds - bounds[0]
        table = None if spare_bytes is None else self._resident(data, spare_bytes)
        if table is not None:
            rows = sent(order, np.int64, self.device)
            yield from (table.take(rows[first:stop]) for first, stop in pairwise(bounds.tolist()))
            return
        batch_cells = np.diff(bounds).max() * (data.values_a_row + data.targets.shape[1])
        n_batches = max(1, int(CELLS_IN_A_CHUNK / max(1, batch_cells)))
        for first in range(0, len(bounds) - 1, n_batches):
            edges = bounds[first : first + n_batches + 1]
            yield from self._chunk(
                data.take(order[edges[0] : edges[-1]]), (edges - edges[0]).tolist()
            )

    def _resident(self, data: DataSet, spare_bytes: int) -> DataSet | None:
        """Return the data set's cached GPU copy, or None if it is sparse or does not fit."""
        if is_sparse(data.features):
            return None
        key = id(data), self.device
        if key not in _tables:
            weakref.finalize(data, _tables.pop, key, None)
            _tables[key] = if_room(lambda: data.converted(self._sent), spare_bytes, self.device)
        return _tables[key]

    def _chunk(self, data: DataSet, bounds: list[int]) -> Iterator[DataSet]:
        if not is_sparse(matrix := data.features):
            chunk = data.converted(self._sent)
            yield from (chunk.take(slice(*span)) for span in pairwise(bounds))
            return
        # Sparse rows are transferred in sparse form, and made dense one batch at a time.
        width, starts = matrix.shape[1], matrix.indptr
        rows = np.repeat(np.arange(len(data), dtype=np.int64), np.diff(starts))
        cells = sent(rows * width + matrix.indices, np.int64, self.device)
        values = self._sent(matrix.data)
        chunk = DataSet(np.empty((len(data), 0)), data.targets, data.weights).converted(self._sent)
        for first, stop in pairwise(bounds):
            entries = slice(int(starts[first]), int(starts[stop]))
            batch = chunk.take(slice(first, stop))
            features = values.new_zeros((stop - first) * width)
            features.index_put_((cells[entries] - first * width,), values[entries], accumulate=True)
            yield DataSet(features.view(stop - first, width), batch.targets, batch.weights)

    def _sent(self, values: NDArray[Any]) -> torch.Tensor:
        return sent(values, self.dtype, self.device)
