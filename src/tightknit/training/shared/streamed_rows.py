"""The encoded training rows that lie outside the in-memory sample.

They exist when a table is streamed from disk or spread over several MPI processes (ranks).
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.blocks import RowBlock, RowBlocks, Spill
from tightknit.core.data import DataSet, Subset, joined
from tightknit.runtime.ranks import Ranks
from tightknit.tables.rows import Rows


@dataclass(frozen=True)
class StreamedRows:
    """This MPI process's rows outside the sample, as blocks in memory or in a temporary file."""

    ranks: Ranks
    is_local: NDArray[np.bool_]  # marks the sample's rows that this rank trains on
    blocks: list[RowBlock]
    most_sampled: int | None = None  # the most rows that a curvature product may hold in memory
    # With groups, a number for each sampled row that says which members hold it out. The blocks'
    # targets then end in that number too, or in -1 for a group that the sample lacks.
    folds: NDArray[np.intp] | None = None
    targets: slice | None = None  # the columns of the targets to train on, if not all of them

    @classmethod
    def of(
        cls,
        rows: Rows,
        sample: DataSet,
        encode: Callable[[Rows], DataSet],
        n_units: int,
        held_out: NDArray[np.bool_],
    ) -> "StreamedRows":
        """Encode and store the rows that are outside the in-memory sample.

        `sample` is the encoded form of the sampled `rows`. `held_out` marks each member's
        validation rows in it, with shape (members, rows). `encode` encodes one chunk of rows.
        `n_units` is the number of units in the largest member, and is used to estimate memory.
        """
        assert rows.unsampled and rows.is_local is not None
        ranks, n_rows, read, budget = rows.unsampled
        row_bytes, folds = 8 * int(sample.values_a_row), None
        pieces: Iterator[DataSet]
        if rows.groups is None:
            pieces = map(encode, read(row_bytes))
        else:
            folds = np.unique(held_out, axis=1, return_inverse=True)[1].ravel()
            keys, firsts = np.unique(rows.groups, return_index=True)
            pieces = (_marked(encode(p), p.groups, keys, folds[firsts]) for p in read(row_bytes))
            sample = _marked(sample, rows.groups, keys, folds[firsts])
        if budget is None:
            blocks = [RowBlock.holding(joined(whole))] if (whole := list(pieces)) else []
            return cls(ranks, rows.is_local, blocks, None, folds)
        spill = Spill(sample, n_rows, budget.block)
        for piece in pieces:
            spill.add(piece)
        # A curvature product keeps two numbers for each row and unit.
        most_sampled = 1 + budget.block // (row_bytes + 2 * sample.targets.itemsize * n_units)
        return cls(ranks, rows.is_local, spill.finish(), most_sampled, folds)

    def with_sample(self, sample: DataSet, held_out: NDArray[np.bool_] | None) -> DataSet:
        """Return one member's training data: the sampled and streamed rows of all MPI processes.

        The sampled rows marked in `held_out` are excluded, as is any row in a group with them.
        """
        trained = self.is_local if held_out is None else self.is_local & ~held_out
        fetches, blocks = [block.fetch for block in self.blocks], self.blocks
        if self.folds is not None:
            barred = () if held_out is None else np.unique(self.folds[held_out])
            fetches = [partial(_unmarked, fetch, barred) for fetch in fetches]
            blocks = [RowBlock.holding(fetch())._replace(fetch=fetch) for fetch in fetches]
        if self.targets:
            fetches = [partial(_narrowed, fetch, self.targets) for fetch in fetches]
        blocks = [block._replace(fetch=fetch) for block, fetch in zip(blocks, fetches, strict=True)]
        blocks = [RowBlock.holding(Subset(sample, np.flatnonzero(trained))), *blocks]
        return self.ranks.with_others(RowBlocks(blocks, sample.density, self.most_sampled))


def with_targets(data: DataSet, columns: slice) -> DataSet:
    """Return the data set with only the given `columns` of its targets."""
    return DataSet(data.features, np.ascontiguousarray(data.targets[:, columns]), data.weights)


def _marked(data: DataSet, groups: Any, keys: NDArray[Any], folds: NDArray[np.intp]) -> DataSet:
    """Append each row's fold to its targets, or -1 if its group is not in the sample."""
    places = np.minimum(np.searchsorted(keys, groups), len(keys) - 1)
    marks = np.where(keys[places] == groups, folds[places], -1).astype(data.targets.dtype)
    return DataSet(data.features, np.column_stack([data.targets, marks]), data.weights)


def _unmarked(fetch: Callable[[], DataSet], barred: Any) -> DataSet:
    """Load a block of rows with `fetch`, and drop the rows whose fold is in `barred`.

    The fold numbers are in the last column of the targets, which is removed.
    """
    data = fetch()
    return with_targets(data.take(np.flatnonzero(~np.isin(data.targets[:, -1], barred))), slice(-1))


def _narrowed(fetch: Callable[[], DataSet], columns: slice) -> DataSet:
    return with_targets(fetch(), columns)
