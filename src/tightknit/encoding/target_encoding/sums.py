"""Sums over the rows of each category, from which its training rows' encodings are made.

A training row's input must not give its target away, in either of two ways. The mean of a few rows
does so directly. The mean of all but one fold does so to a network that has memorised the category:
it is lower where that fold's targets are higher, so the network learns to use it with the wrong
sign. A training row is therefore encoded by:

- the other folds, if its category is too rare to memorise;
- the other half of the folds, which says next to nothing of any one target, if it is not;
- all the rows, as a new row is, if they are so many that its own hardly counts.

The results are in column-major order, in which NumPy is several times quicker on a few columns.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.caching import cached_property

Mask = NDArray[np.bool_]

N_STREAM_FOLDS = 10

_LEAST_FOLDS = 5  # of `N_STREAM_FOLDS`, which takes about seven independent rows
_MANY_ROWS = 30


class CategorySums:
    """Adds up per-row values by category. `places` has each row's category, counting from 0."""

    def __init__(self, places: NDArray[np.integer], folds: NDArray[np.intp]) -> None:
        self.places = places.astype(np.intp)
        is_present = np.zeros((N_STREAM_FOLDS, self.places.max() + 1), bool)
        is_present[folds % N_STREAM_FOLDS, places] = True
        self.is_halved = are_spread(is_present)[places]  # for each row
        self.folds = folds

    def out_of_fold(self, values: Floats, n_categories: int) -> tuple[Floats, Floats]:
        """Return each category's sum, and for each row that of its category in the other folds."""
        return self._sums(values, n_categories, self._by_fold)

    def out_of_half(self, values: Floats, n_categories: int) -> tuple[Floats, Floats]:
        """Return the same, but from the other half of the folds for a row that `is_halved`."""
        return self._sums(values, n_categories, self._by_half)

    @cached_property
    def _by_fold(self) -> NDArray[np.intp]:
        return self._cells(self.folds)

    @cached_property
    def _by_half(self) -> NDArray[np.intp]:
        return self._cells(np.where(self.is_halved, self.folds % 2, self.folds))

    def _cells(self, folds: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return an index for each row's pair of category and fold."""
        cells = self.places * (folds.max() + 1) + folds
        is_compact = cells.max() < 4 * len(cells)  # It then needs no sort.
        return cells if is_compact else np.unique(cells, return_inverse=True)[1]

    def _sums(self, values: Floats, n: int, cells: NDArray[np.intp]) -> tuple[Floats, Floats]:
        totals = sums_by(self.places, values, n)
        others = rows_at(totals, self.places)
        others -= rows_at(sums_by(cells, values, 0), cells)
        return totals, others


def are_spread(is_present: Mask) -> Mask:
    """Return which categories are in enough folds to be halved, from a (folds, categories) mask."""
    return np.asarray(is_present.sum(axis=0) >= _LEAST_FOLDS)


def are_common(is_spread: Mask, n_rows: NDArray[Any], strength: float) -> Mask:
    """Return which categories are encoded by all their rows, under a shrinkage of `strength`."""
    return is_spread & (n_rows + strength >= _MANY_ROWS)


def rows_at(values: NDArray[Any], places: NDArray[np.integer]) -> NDArray[Any]:
    """Return `values[places]` in column-major order."""
    return values.T.take(places, axis=1).T


def sums_by(places: NDArray[np.integer], values: Any, n_places: int) -> Floats:
    """Return the sum of the rows of `values` in each group.

    `places` has each row's group index. The result has one row for each group, and at least
    `n_places` rows.
    """
    return np.array([np.bincount(places, column, n_places) for column in values.T], float).T
