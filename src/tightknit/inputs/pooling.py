"""Pooling the rows of several MPI ranks into one sample that every rank holds."""

from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.runtime.budget import Budget
from tightknit.runtime.ranks import Ranks
from tightknit.tables.rows import Rows, UnsampledRows
from tightknit.tables.table import Table


def pooled(rows: Rows, ranks: Ranks, has_classes: bool = False) -> Rows:
    """Return one random sample of all the MPI ranks' rows, which is the same on every rank.

    This rank's remaining rows are attached as `unsampled`. With `has_classes` and one target, the
    sample has at least one row of every class. With a single rank, `rows` is returned unchanged.
    """
    if ranks.size == 1:
        return rows
    values = rows.y.values
    form = {"the targets' names": rows.y.names, "whether y is text": values.dtype.kind in "OSUT"}
    ranks.require_same(form | {"whether rows have weights": rows.weights is not None})
    ranks.require_same({"whether rows have groups": rows.groups is not None})
    n_rows, row_bytes = len(values), 8 * _values_a_row(rows.table)
    counts, sizes = zip(*ranks.gathered((n_rows, row_bytes)), strict=True)
    size = Budget().sample_size(max(sizes))
    chosen = np.random.default_rng([0, ranks.rank]).random(n_rows) < size / sum(counts)
    if has_classes and values.shape[1] == 1:
        _, firsts, classes = np.unique(values[:, 0], return_index=True, return_inverse=True)
        chosen[firsts[np.bincount(classes, chosen) == 0]] = True

    shares, others = ranks.gathered(rows.take(np.flatnonzero(chosen))), np.flatnonzero(~chosen)
    pieces = [others] if len(others) else []
    return replace(
        Rows.concatenated(shares),
        unsampled=UnsampledRows(ranks, len(others), lambda extra: map(rows.take, pieces)),
        is_local=np.repeat(np.arange(ranks.size), list(map(len, shares))) == ranks.rank,
    )


def _values_a_row(table: Table) -> int:
    numbers: Any = table.numbers
    return 1 + int(numbers.nnz / len(table)) if is_sparse(numbers) else len(table.schema.kinds)
