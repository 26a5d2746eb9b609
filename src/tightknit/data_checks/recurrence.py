"""Making the filters that recognise training rows, with the rate at which rows recur by chance.

In a table of a few categorical columns, a fresh row often has the same features as a training row.
That is no sign that it was trained on. The estimates of the rate err on the high side.
"""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import is_sparse
from tightknit.model.seen_rows import RowFilter, keys_of, with_batch
from tightknit.tables.rows import Rows
from tightknit.tables.table import Table

_MARGIN = 1.5  # on a chance that is extrapolated to many more rows
_NEGLIGIBLE = 1e-15


def row_filter(rows: Rows) -> RowFilter:
    """Return a filter of a fit's rows. Of a sample, `encode_unsampled_rows` completes it."""
    (new := RowFilter.empty(rows.n_in_all(), _recurrence(rows))).add(keys_of(rows.table))
    if not rows.unsampled:
        new.add_decoys()
    return new


def filters_with_batch(filters: tuple[RowFilter, ...], rows: Rows) -> tuple[RowFilter, ...]:
    """Return the filters, with the rows of one call of `partial_fit` added."""
    if rows.unsampled:
        return *filters, row_filter(rows)
    return with_batch(filters, keys_of(rows.table), _chance_of_a_match(rows.table))


def _recurrence(rows: Rows) -> float:
    """Return the chance that a fresh row has the same features as one of the training rows.

    By Good and Turing's estimate, it is the share of the rows that have a twin. Three standard
    errors are added, and so is an allowance for any rows outside the sample.
    """
    counts = np.bincount(np.unique(keys_of(rows.table), return_inverse=True)[1], _copies(rows))
    n_twins = counts[counts > 1].sum()
    share = (n_twins + 3 * np.sqrt(2 * n_twins + 2)) / counts.sum()
    if n_unsampled := rows.n_in_all() - len(rows):
        share += n_unsampled * (_chance_of_a_match(rows.table) or 0.0)
    return min(1.0, float(share))


def _chance_of_a_match(table: Table) -> float | None:
    """Return the chance that two fresh rows have the same features, or None for a single row.

    A few rows seldom hold twins, so the chance is at least what independent columns would give.
    """
    if len(table) < 2:
        return None
    counts = np.unique(keys_of(table), return_counts=True)[1]
    of_rows = counts[counts > 1].sum() / len(table) / len(counts)
    return _MARGIN * max(float(of_rows), _if_independent(table))


def _if_independent(table: Table) -> float:
    if is_sparse(table.numbers):
        return 0.0
    chance, n_pairs = 1.0, len(table) * (len(table) - 1)
    for values in itertools.chain(table.numbers.T, (column.codes for column in table.categories)):
        counts = np.unique(values, return_counts=True)[1]
        if (chance := chance * float(counts @ (counts - 1)) / n_pairs) < _NEGLIGIBLE:
            break
    return chance


def _copies(rows: Rows) -> NDArray[Any] | None:
    """Return how many of the user's rows were merged into each row, or None if none were.

    A table that was repeated as a whole says nothing of fresh rows, so a common factor is removed.
    """
    if not rows.order or rows.order.stand_ins is None:
        return None
    copies = np.bincount(rows.order.stand_ins)[rows.order.positions]
    return np.asarray(copies // np.gcd.reduce(copies))
