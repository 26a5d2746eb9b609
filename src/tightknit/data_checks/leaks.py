"""Detecting target leakage: a single column that almost determines a target."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tightknit.core.data import is_sparse
from tightknit.runtime.diagnostics import advice, warn
from tightknit.tables.rows import Rows, renumbered
from tightknit.tables.table import Table

_LEAST_ROWS, _MOST_ROWS = 30, 4000
_FIRST_LOOK = 200  # rows in a first, quick pass, which rules out nearly every column
_MOST_TARGETS = 20
_COLUMNS_AT_A_TIME = 500
_LEAST_CHANCE_CHANGES = 15  # With fewer changes of target, adjacent rows could agree by chance.
# Thresholds on `_shares` in the first and second passes, each as (classification, regression).
_SUSPECT, _GUILTY = (0.9, 0.045), (0.02, 0.001)


def warn_of_leaks(rows: Rows, are_classes: bool) -> None:
    """Warn about each column that appears to leak a target.

    A column is suspect if, when the rows are sorted by it, adjacent rows have nearly equal targets.
    `are_classes` means that the targets are class labels. Only the first `_MOST_TARGETS` targets
    are checked, and none if the table is sparse, or has one column or under 30 rows.
    """
    table, schema = rows.table, rows.table.schema
    if len(schema.kinds) < 2 or is_sparse(table.numbers):
        return
    shuffled = np.random.default_rng(0).permutation(len(table))  # Shuffling breaks ties.
    every, few = np.arange(len(schema.kinds)), np.empty(0, np.intp)
    for target, values in zip(rows.y.names[:_MOST_TARGETS], rows.y.values.T, strict=False):
        known = shuffled[~np.isnan(values[shuffled])] if len(rows.y.names) > 1 else shuffled
        if len(sample := known[:_MOST_ROWS]) < _LEAST_ROWS:
            continue
        if not np.array_equal(few, sample[:_FIRST_LOOK]):
            first_orders = list(_orders(table, few := sample[:_FIRST_LOOK], every))
        shares = _shares(first_orders, values[few], are_classes, 0)
        suspects = every[shares < _SUSPECT[not are_classes]]
        shares = _shares(_orders(table, sample, suspects), values[sample], are_classes, 1)
        for i in suspects[shares < _GUILTY[not are_classes]]:
            name = schema.names[i] if schema.names else int(i)
            warn(
                f"Column {name!r} alone all but gives {target!r} away. If it will not be known "
                f"when you predict, give {advice('kinds', {name: 'ignore'})}."
            )


def _orders(table: Table, rows: Any, columns: Any) -> Iterator[Any]:
    """Yield the indices that sort `rows` by each column, for a batch of columns at a time."""
    for first in range(0, len(columns), _COLUMNS_AT_A_TIME):
        some = columns[first : first + _COLUMNS_AT_A_TIME]
        keys, is_label = np.empty((len(some), len(rows))), np.isin(some, table.schema.labelled)
        keys[~is_label] = table.numbers[np.ix_(rows, table.numbers_at(some[~is_label]))].T
        for j in np.flatnonzero(is_label):
            keys[j] = table.categories_at[some[j]].codes[rows]
        yield np.argsort(keys).astype(np.int16)


def _shares(orders: Iterable[Any], values: Any, are_classes: bool, unsure: float) -> Any:
    """Return a leakage score for each column: about 0 if it determines the target, 1 if unrelated.

    `orders` holds, in batches, the row indices that sort each column, and `values` is the target.
    The score is how much the target changes between adjacent sorted rows, relative to a random
    order. It is set to `unsure` if there are too few rows to tell.
    """
    ranks, shares = renumbered(values).astype(np.float32), [np.empty(0)]

    def changes(ordered: Any) -> Any:
        steps = np.diff(ordered)
        return np.count_nonzero(steps, axis=-1) if are_classes else np.vecdot(steps, steps)

    least = ranks.max()  # even a copy of the target changes once from each value to the next
    can_tell = np.count_nonzero(np.diff(ranks)) >= _LEAST_CHANCE_CHANGES + 2 * least * are_classes
    for order in orders:
        share = (changes(ranks[order]) - least) / max(1, changes(ranks))
        shares.append(share if can_tell else np.full(len(order), unsure))
    return np.concatenate(shares)
