"""Grouping rows by time. Rows from the same day are correlated, so they share a fold."""

from dataclasses import replace

import numpy as np

from tightknit.tables.clocks import DAY
from tightknit.tables.rows import Rows

_N_BLOCKS, _LEAST_BLOCKS = 20, 5
_LEAST_DATES = 20


def in_blocks_of_time(rows: Rows, column: int) -> Rows:
    """Return the rows grouped into 20 consecutive periods of the time `column`, of equal counts.

    They are returned unchanged if ties leave fewer than five periods.
    """
    times = rows.table.number_column(column)
    edges = np.unique(np.quantile(times, np.arange(1, _N_BLOCKS) / _N_BLOCKS, method="lower"))

    def grouped(piece: Rows) -> Rows:
        return replace(piece, groups=np.searchsorted(edges, piece.table.number_column(column)))

    n_blocks = len(np.unique(np.searchsorted(edges, times)))
    return rows.changed(grouped) if n_blocks >= _LEAST_BLOCKS else rows


def in_days(rows: Rows) -> Rows:
    """Return the rows grouped by day, if a date column has many days with several rows each.

    A group that they already have stays whole, and joins the day of its first row. They are
    returned unchanged if they are a sample with groups, or if one day holds an eighth of the rows
    or more.
    """
    dates = [i for i, kind in enumerate(rows.table.schema.kinds) if kind == "date"]
    counts = {i: len(np.unique(rows.table.number_column(i) // DAY)) for i in dates}
    shared = [i for i in dates if _LEAST_DATES <= counts[i] <= len(rows) / 2]
    if not shared or (rows.unsampled and rows.groups is not None):
        return rows

    def grouped(piece: Rows) -> Rows:
        days = piece.table.number_column(min(shared, key=counts.__getitem__)) // DAY
        alone = -(2**40) - piece.places.numbers
        groups = np.where(np.isnan(days), alone, days).astype(np.int64)
        if piece.groups is not None:
            _, firsts, codes = np.unique(piece.groups, return_index=True, return_inverse=True)
            groups = groups[firsts[codes]]
        return replace(piece, groups=groups)

    # A day that fills much of the table is probably a placeholder, and is too large to hold out.
    largest = np.unique(np.asarray(grouped(rows).groups), return_counts=True)[1].max()
    return rows.changed(grouped) if largest < len(rows) / 8 else rows
