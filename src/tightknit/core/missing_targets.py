"""Missing targets. With several targets, NaN marks one that is unknown in its row.

Such a cell adds nothing to a loss, a derivative or a score.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Array, Floats, Namespace

LEAST_KNOWN = 4  # A statistic of fewer values would be unreliable, and could give one of them away.


def where_known(values: Array, targets: Array, xp: Namespace = np) -> Array:
    """Return `values`, with zeros where the targets are missing."""
    return xp.where(xp.isnan(targets), 0.0, values)


def known_values(column: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(column[~np.isnan(column)])


def are_scarce(targets: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a mask of the columns that their gaps leave with too few values."""
    if targets.dtype.kind != "f":
        return np.zeros(targets.shape[1:], bool)
    return np.asarray((~np.isnan(targets)).sum(axis=0) < min(LEAST_KNOWN, len(targets)))


def known_means(targets: NDArray[Any]) -> Floats:
    """Return the mean of each column's known values, or 0 if it has none."""
    counts = np.count_nonzero(~np.isnan(targets), axis=0)
    return np.asarray(np.nansum(targets, axis=0, dtype=np.float64) / np.maximum(counts, 1))


def filled(targets: NDArray[Any], means: Floats | None = None) -> NDArray[Any]:
    """Return the targets with each missing one replaced by its column's mean, or by `means`.

    This is for inputs and rough checks, and never for a loss or a score.
    """
    if targets.dtype.kind != "f" or not (is_missing := np.isnan(targets)).any():
        return targets
    return np.where(is_missing, known_means(targets) if means is None else means, targets)


def known_quantile(values: Floats, level: float, weights: Floats) -> float:
    """Return a weighted quantile of the values that are not NaN, or 0 if they are scarce."""
    if are_scarce(values):
        return 0.0
    is_known = ~np.isnan(values)
    known, weights = values[is_known], weights[is_known]
    return float(np.quantile(known, level, weights=weights, method="inverted_cdf"))
