"""Sums over the rows of each category, with and without each row's own fold.

The results are in column-major order, in which NumPy is several times quicker on a few columns.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats


class CategorySums:
    """Adds up per-row values by category. `places` has each row's category, counting from 0."""

    def __init__(self, places: NDArray[np.integer], folds: NDArray[np.intp]) -> None:
        self.places = places.astype(np.intp)
        self._cells = np.unique(places * (folds.max() + 1) + folds, return_inverse=True)[1]

    def __call__(self, values: Floats, n_categories: int) -> tuple[Floats, Floats]:
        """Return each category's sum, and for each row that of its category in the other folds."""
        totals = sums_by(self.places, values, n_categories)
        others = rows_at(totals, self.places)
        others -= rows_at(sums_by(self._cells, values, 0), self._cells)
        return totals, others


def rows_at(values: NDArray[Any], places: NDArray[np.integer]) -> NDArray[Any]:
    """Return `values[places]` in column-major order."""
    return values.T.take(places, axis=1).T


def sums_by(places: NDArray[np.integer], values: Any, n_places: int) -> Floats:
    """Return the sum of the rows of `values` in each group.

    `places` has each row's group index. The result has one row for each group, and at least
    `n_places` rows.
    """
    return np.array([np.bincount(places, column, n_places) for column in values.T], float).T
