"""Harrell's concordance index, in time n log² n and with each row's part in it."""

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.tables.rows import renumbered


def concordance_terms(outcomes: Floats, risks: Floats, weights: Floats) -> Floats:
    """Return a value for each row, whose weighted mean is the concordance, or NaN with no pairs.

    A pair is comparable if one has its event while the other is still at risk. It is concordant if
    that one has the higher risk, and tied risks count a half. The values are the index plus each
    row's influence on it, so their mean also has the index's standard error.
    """
    events = outcomes[:, 1]
    order = renumbered(2 * renumbered(outcomes[:, 0]) + (events == 0))  # Tied events come first.
    ranks = renumbered(risks)
    as_first = events * _later(order, ranks, weights)
    as_second = _later(order.max() - order, ranks.max() - ranks, weights * events)
    concordant, comparable = as_first + as_second
    if not (mean := np.average(comparable, weights=weights)) > 0:
        return np.full(len(risks), np.nan)
    index = np.average(concordant, weights=weights) / mean
    return np.asarray(index + 2 * (concordant - index * comparable) / mean)


def _later(order: NDArray[np.intp], ranks: NDArray[np.intp], weights: Floats) -> Floats:
    """Return the weight of the rows later in `order` that rank below each, and of all later ones.

    Each pair is counted at the highest bit in which its two places in the order differ.
    """
    below, n_ranks = np.zeros(len(order)), int(ranks.max()) + 1
    for bit in range(int(order.max()).bit_length()):
        is_later, firsts = (order >> bit) & 1 == 1, (order >> bit + 1).astype(np.int64) * n_ranks
        keys = firsts + ranks
        by_key = np.argsort(keys)
        later, earlier = by_key[is_later[by_key]], by_key[~is_later[by_key]]
        sums, known = np.r_[0, weights[later].cumsum()], keys[later]
        lower, tied = (sums[np.searchsorted(known, keys[earlier] + step)] for step in (0, 1))
        below[earlier] += (lower + tied) / 2 - sums[np.searchsorted(known, firsts[earlier])]
    from_each = np.bincount(order, weights)[::-1].cumsum()[::-1]
    return np.array([below, np.r_[from_each[1:], 0][order]])
