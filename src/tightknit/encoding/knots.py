"""Where along its learned curve a number lies."""

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats


def choose_knots(values: Floats, n_knots: int) -> Floats:
    """At most that many of the sorted values, spread evenly over the rows.

    A value that fills many rows needs only one knot, and leaves the others to the rest.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= n_knots:
        return distinct
    weights = counts.astype(np.float64)
    for _ in range(20):
        weights = np.minimum(weights, weights.sum() / n_knots)
    middles = np.cumsum(weights) - weights / 2
    wanted = np.linspace(middles[0], middles[-1], n_knots)
    return distinct[
        np.unique(np.rint(np.interp(wanted, middles, range(len(distinct)))).astype(int))
    ]


def gap_tables(knots: list[Floats], n_knots: int) -> tuple[Floats, Floats, Floats]:
    """For a binary search, with a row for each curve: where each gap between knots starts, how
    wide it is, and the stretch from a count of gaps to a position.
    """
    starts = np.full((len(knots), 2 ** (max(map(len, knots)) - 1).bit_length()), np.inf)
    widths = np.ones_like(starts)
    for row, curve in enumerate(knots):
        starts[row, : len(curve) - 1], widths[row, : len(curve) - 1] = curve[:-1], np.diff(curve)
    return starts, widths, np.array([(n_knots - 1) / (len(curve) - 1) for curve in knots])


def positions(values: NDArray[np.floating], knots: Floats, n_knots: int, centre: float) -> Floats:
    """From 0 at the first knot to n_knots - 1 at the last. A missing value counts as `centre`."""
    kncurve = np.where(np.isnan(values), centre, values)
    return np.interp(kncurve, knots, np.linspace(0, n_knots - 1, len(knots)))
