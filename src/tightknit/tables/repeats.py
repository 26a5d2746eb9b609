"""Telling rows that were copied from those that recur by nature, as in a few discrete columns."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import dense, is_sparse
from tightknit.tables.hashing import Hashes, mixed, row_hashes, text_hashes
from tightknit.tables.rows import Rows
from tightknit.tables.table import Table

_LEAST_TWINS = 0.02  # that independent columns would give a row, for it to recur by nature
_MOST_SPARSE_COLUMNS = 200
_FEW_PATTERNS, _OFTEN = 100, 10
_MOST_REPEATED = 20_000  # rows that counts are spelled out in
_LEAST_COPIES = 0.005  # of a sample's rows, for the rest of its table to be searched too


def with_copies_merged(rows: Rows) -> Rows:
    """So that no row is held out while its copy is trained on.

    A row's copies become its weight. Conversely, counts of rows that recur by nature become rows,
    since a new row would be one of them.
    """
    hashes = _hashes(rows)
    ordered, weights = np.sort(hashes), np.ones(len(rows)) if rows.weights is None else rows.weights
    has_copies = bool((ordered[1:] == ordered[:-1]).any())
    are_counts = weights.max() > 1 and not (weights % 1).any() and not rows.unsampled
    if not (has_copies or are_counts):
        return rows
    _, firsts, codes, counts = np.unique(hashes, True, True, True)
    is_natural = recur_by_nature(
        rows.table.take(firsts), weights.sum() if are_counts else len(rows)
    )
    if not has_copies:
        return _spelled_out(rows, is_natural[codes])
    is_copy = ~is_natural[codes] & (firsts[codes] != np.arange(len(rows)))
    if rows.unsampled:
        if is_copy.mean() < _LEAST_COPIES:
            return rows
        grouped = rows.changed(lambda piece: replace(piece, groups=_hashes(piece)))
        return replace(grouped, groups=np.where(is_natural[codes], mixed(range(len(rows))), hashes))
    if not is_copy.any():
        return rows
    totals = np.where(is_natural[codes], weights, np.bincount(codes, weights, len(counts))[codes])
    return replace(rows, weights=totals).take(np.flatnonzero(~is_copy))


def recur_by_nature(distinct: Table, n_rows: float) -> NDArray[np.bool_]:
    """For distinct rows, out of `n_rows`, whether independent columns would repeat each."""
    n_distinct = len(distinct)
    if n_distinct <= _FEW_PATTERNS and n_rows >= _OFTEN * n_distinct:
        return np.ones(n_distinct, bool)
    n_twins = np.full(n_distinct, float(n_distinct))
    for values, is_discrete in _columns(distinct):
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        # A measurement's value is not likely to come again because it came once.
        n_twins *= (counts[codes] - (not is_discrete)) / n_distinct
        if n_twins.max() < _LEAST_TWINS:
            break
    return n_twins >= _LEAST_TWINS


def mostly_recur_by_nature(table: Table) -> bool:
    some = table.take(np.arange(0, len(table), 1 + len(table) // 5000))
    firsts = np.unique(row_hashes(some), return_index=True)[1]
    is_repeated = len(firsts) < 0.9 * len(some)
    return is_repeated and bool(recur_by_nature(some.take(firsts), len(some)).mean() > 0.5)


def _columns(table: Table) -> Iterator[tuple[NDArray[Any], bool]]:
    numbers: Any = table.numbers
    if is_sparse(numbers):
        filled = np.bincount(numbers.indices, minlength=numbers.shape[1])
        numbers = numbers[:, np.argsort(-filled)[:_MOST_SPARSE_COLUMNS]].tocsc()
    for j in range(numbers.shape[1]):
        values = dense(numbers[:, [j]]).ravel()
        distinct = np.unique(values[~np.isnan(values)])
        are_whole = not (distinct % 1).any()
        yield values, len(distinct) <= 2 or (are_whole and np.ptp(distinct) < 2 * len(distinct))
    yield from ((column.codes, True) for column in table.categories)


def _hashes(rows: Rows) -> Hashes:
    """Of the features and the targets."""
    hashes = row_hashes(rows.table)
    for column in rows.y.values.T:
        if column.dtype.kind in "biuf":
            keys = np.ascontiguousarray(column, np.float64).view(np.uint64)
        else:
            labels: dict[Any, int] = {}
            codes = [labels.setdefault(label, len(labels)) for label in column.tolist()]
            keys = text_hashes(map(str, labels))[codes]
        hashes = mixed(hashes ^ mixed(keys))
    return hashes


def _spelled_out(rows: Rows, is_natural: NDArray[np.bool_]) -> Rows:
    """With a row for each count or, if those are too many, for each equal part of one."""
    assert rows.weights is not None
    unit = max(1.0, rows.weights[is_natural].sum() / max(_MOST_REPEATED, len(rows)))
    n_parts = np.where(is_natural, np.ceil(rows.weights / unit), 1).astype(np.intp)
    parts = replace(rows, weights=rows.weights / n_parts)
    return parts.take(np.repeat(np.arange(len(rows)), n_parts))
