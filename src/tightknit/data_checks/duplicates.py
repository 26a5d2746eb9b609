"""Finding and merging duplicate rows.

With only a few discrete columns, identical rows are expected. Such natural repeats are not treated
as duplicates.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import dense, is_sparse
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.hashing import Hashes, mixed, row_hashes, text_hashes
from tightknit.tables.rows import Rows, renumbered
from tightknit.tables.table import Table

_LEAST_COVER = 0.02  # the `grid_cover` from which a row's repeats may be natural
_FULL_COVER = 0.7  # the `grid_cover` from which a new row probably matches a known one
_LEAST_SINGLE = 0.25  # Unless copied, at least this share of a class's distinct rows occur once.
_LEAST_SPLIT = 0.25  # Repeats are natural above this many conflicting rows per repeated row.
_FEW_PATTERNS = 64
_MOST_SPARSE_COLUMNS = 200
_MOST_REPEATED = 20_000  # roughly the most rows that frequency weights are expanded into
_LEAST_COPIES = 0.005  # the share of duplicates in a sample at which the whole table is grouped


def with_copies_merged(rows: Rows, may_group: bool) -> Rows:
    """Return the rows with each set of duplicates merged into one row with their total weight.

    Otherwise a row could be in the validation set while its duplicate is trained on, or count twice
    as evidence. Repeats that seem to be separate observations are left as they are. With
    `may_group`, two other cases are handled. A contingency table whose weights are counts is
    expanded into repeated rows, since a new row would match one of them. In a sample of a larger
    table, duplicates cannot be merged, so they are put in the same group and stay in one fold.
    """
    hashes = _hashes(rows)
    ordered, weights = np.sort(hashes), np.ones(len(rows)) if rows.weights is None else rows.weights
    has_copies = bool((ordered[1:] == ordered[:-1]).any())
    may_be_counts = weights.max() > 1 and not (weights % 1).any() and not rows.unsampled
    if not (has_copies or may_be_counts):
        return rows
    _, firsts, codes, counts = np.unique(hashes, True, True, True)
    distinct = rows.take(firsts)
    cover = grid_cover(distinct.table)
    if may_be_counts and may_group and len(firsts) > 0.8 * len(rows) and _is_tally(distinct, cover):
        return _spelled_out(rows)
    is_natural = _are_natural(distinct, cover, counts)[codes]
    is_copy = ~is_natural & (firsts[codes] != np.arange(len(rows)))
    if rows.unsampled:
        if is_copy.mean() < _LEAST_COPIES or not may_group:
            return rows
        grouped = rows.changed(lambda piece: replace(piece, groups=_hashes(piece)))
        return replace(grouped, groups=np.where(is_natural, mixed(range(len(rows))), hashes))
    if not is_copy.any():
        return rows
    totals = np.where(is_natural, weights, np.bincount(codes, weights)[codes])
    if order := rows.order:
        stand_ins = np.arange(order.n_given)
        stand_ins[order.positions[is_copy]] = order.positions[firsts[codes[is_copy]]]
        order = order._replace(stand_ins=stand_ins)
    return replace(rows, weights=totals, order=order).take(np.flatnonzero(~is_copy))


def grid_cover(distinct: Table) -> NDArray[np.float64]:
    """Return how often each distinct row would be expected, if the columns were independent.

    The count is about 1 if the rows cover every combination of a few discrete values, and about 0
    for continuous data. So it shows whether identical rows could arise by chance.
    """
    n_distinct, is_grid = len(distinct), True
    cover = np.full(n_distinct, float(n_distinct))
    for values, is_discrete in _columns(distinct):
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        # A continuous value that occurred once is not evidence that it will recur.
        cover *= (counts[codes] - (not is_discrete)) / n_distinct
        is_grid &= is_discrete or 2 * len(counts) <= n_distinct or n_distinct <= _FEW_PATTERNS / 4
        if cover.max() < _LEAST_COVER and not (is_grid and n_distinct <= _FEW_PATTERNS):
            return cover
    # A small grid counts as full, since columns such as a state and its code are not independent.
    return np.maximum(cover, is_grid and n_distinct <= _FEW_PATTERNS)


def recur_by_nature(distinct: Table) -> NDArray[np.bool_]:
    """Return a mask of the distinct rows that could plausibly occur more than once by chance."""
    return grid_cover(distinct) >= _LEAST_COVER


def _are_natural(distinct: Rows, cover: NDArray[np.float64], counts: Any) -> NDArray[np.bool_]:
    """Return a mask of the distinct rows whose repeats are separate observations, and not copies.

    `counts` is how often each row occurs, and `cover` how often it would be expected to by chance.
    If the rows cover few of the possible combinations of values, real sampling leaves many of them
    unrepeated, while copying leaves few.
    """
    is_natural, classes = cover >= _LEAST_COVER, renumbered(distinct.y.values[:, 0])
    # A continuous target does not repeat naturally either, unless the features determine it.
    _, patterns, n_outcomes = np.unique(row_hashes(distinct.table), False, True, True)
    is_measured = classes.max() > max(_FEW_PATTERNS, 0.8 * len(classes), 1.1 * len(n_outcomes))
    if classes.max() >= _FEW_PATTERNS:
        classes[:] = 0
    else:  # Copying never produces conflicting rows, with equal features but different targets.
        is_split = n_outcomes[patterns] > 1
        is_natural |= is_split | (is_split.sum() > max(4, _LEAST_SPLIT * np.sum(counts > 1)))
    share_single = np.bincount(classes, counts == 1) / np.bincount(classes)
    is_thin = is_measured or np.median(cover) < _FULL_COVER
    return np.asarray(is_natural & ~(is_thin & (share_single < _LEAST_SINGLE))[classes])


def _is_tally(distinct: Rows, cover: NDArray[np.float64]) -> bool:
    """Return whether the rows look like the cells of a contingency table.

    They must cover most combinations of their columns' values, and either be few or often have
    several targets for the same features. `cover` is each row's expected count if the columns were
    independent.
    """
    n_patterns = len(np.unique(row_hashes(distinct.table)))
    is_small = len(distinct) <= _FEW_PATTERNS
    has_classes = len(np.unique(distinct.y.values[:, 0])) <= _FEW_PATTERNS
    is_tabulated = has_classes and n_patterns <= 0.75 * len(distinct)
    return bool(np.median(cover) >= _FULL_COVER and (is_tabulated or is_small))


def _columns(table: Table) -> Iterator[tuple[NDArray[Any], bool]]:
    """Yield each column's values, and whether the column is discrete.

    Of a sparse matrix, only the `_MOST_SPARSE_COLUMNS` columns with the most entries are yielded.
    """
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
    """Return a hash of each row's features, targets and group, if it has one."""
    hashes = row_hashes(rows.table)
    if rows.groups is not None:
        hashes ^= mixed(rows.groups, 1)
    for column in rows.y.values.T:
        if column.dtype.kind in "biuf":
            keys = np.ascontiguousarray(column, np.float64).view(np.uint64)
        else:
            labels: dict[Any, int] = {}
            codes = [labels.setdefault(label, len(labels)) for label in column.tolist()]
            keys = text_hashes(map(str, labels))[codes]
        hashes = mixed(hashes ^ mixed(keys))
    return hashes


def _spelled_out(rows: Rows) -> Rows:
    """Return the rows with each one repeated as often as its integer weight says.

    If that would give too many rows, each is repeated fewer times, and its weight is shared evenly.
    A row with a cell of its own stays one row, or that cell would seem shared, and be stored.
    """
    assert rows.weights is not None
    unit = max(1.0, rows.weights.sum() / max(_MOST_REPEATED, len(rows)))
    n_parts = np.ceil(rows.weights / unit).astype(np.intp)
    for values, _ in _columns(rows.table):
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        n_parts[counts[codes] < LEAST_HOLDERS] = 1
    parts = replace(rows, weights=rows.weights / n_parts)
    return parts.take(np.repeat(np.arange(len(rows)), n_parts))
