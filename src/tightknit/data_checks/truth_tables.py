"""Recognising a truth table: a tiny table that gives a function's value for every input.

No new row can differ from its rows, so there is nothing to generalise to. Validation would only
mislead: any three rows of XOR suggest the wrong answer for the fourth.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import dense
from tightknit.tables.rows import Rows, renumbered

_MOST_ROWS = 128
_MOST_COLUMNS = 32
# Enough for any function of four bits. Random values in a larger table almost always need more.
_MOST_ENTRIES = 24


def is_truth_table(rows: Rows) -> bool:
    """Return whether the rows define a small function of two or more columns, on all its inputs.

    Each combination of the columns' values must occur, and always with the same targets.
    """
    table = rows.table
    if rows.n_in_all() > min(len(rows), _MOST_ROWS) or len(table.schema.kinds) > _MOST_COLUMNS:
        return False
    columns = [*dense(table.numbers).T, *(column.codes for column in table.categories)]
    inputs = [codes for codes in map(_codes, columns) if codes.any()]
    shape = tuple(int(codes.max()) + 1 for codes in inputs)
    if len(shape) < 2 or math.prod(shape) > len(rows):
        return False
    outcomes = _codes(np.column_stack([renumbered(column) for column in rows.y.values.T]), axis=0)
    grid = np.full(shape, -1)
    grid[tuple(inputs)] = outcomes
    is_function = grid.min() >= 0 and np.array_equal(grid[tuple(inputs)], outcomes)
    return bool(is_function and _n_entries(grid) <= _MOST_ENTRIES)


def _codes(values: NDArray[np.generic], axis: int | None = None) -> NDArray[np.intp]:
    return np.unique(values, return_inverse=True, axis=axis)[1].ravel()


def _n_entries(grid: NDArray[np.intp]) -> int:
    """Return the size of the function's decision diagram, as its edges plus its leaves.

    The diagram is a decision tree on the columns in turn, in which equal subtrees are shared.
    """
    n_entries = len(np.unique(grid))
    for depth, n_values in enumerate(grid.shape):
        subtrees = grid.reshape(math.prod(grid.shape[:depth]), -1)
        n_entries += n_values * len(np.unique(subtrees, axis=0))
    return n_entries
