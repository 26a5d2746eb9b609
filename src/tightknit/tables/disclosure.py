"""Disclosure control: the one rule for what a model may store about its training cells.

A value is *shared* if `LEAST_HOLDERS` rows or more hold it, and only a shared value is stored as it
is. Any other label, word or combination is left out. Any other number is replaced by a stand-in,
which depends only on the bin that it falls in. Knots, quantiles and bounds are then computed from
the stand-ins, so neither they nor any combination of them gives a row's value back.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats

LEAST_HOLDERS = 2

_NEIGHBOURS = 6  # A bin is at most as wide as this many gaps between values, and over half of that.
_LEAST_AVERAGED = 3  # the fewest unknown values that a stored mean and deviation cannot give back
_OFFSET = 1 / math.e  # irrational, so that evenly spaced values meet no stand-in and no bin's edge
_LARGEST = float(np.finfo(np.float64).max)


class Coarsened(NamedTuple):
    """A column of numbers that is safe to store. If it is empty, its bounds are NaN."""

    values: Floats  # sorted, with a stand-in for each value that is not shared
    low: float  # at most the least value, and with its sign
    high: float  # at least the greatest value, and with its sign


@np.errstate(all="ignore")
def coarsened(column: NDArray[Any]) -> Coarsened:
    """Return a column's values and bounds, in a form that discloses no row's value.

    Missing values are left out. A bin's stand-ins are spread evenly over it, so the column keeps
    its shape and its number of distinct values. The result follows a change of units.
    """
    values = np.sort(column[~np.isnan(column)]).astype(np.float64, copy=False)
    if not len(values):
        return Coarsened(values, math.nan, math.nan)
    distinct, counts = _runs(values)
    low, high = float(values[0]), float(values[-1])
    if not (is_lone := counts < LEAST_HOLDERS).any():
        return Coarsened(values, low, high)
    origin, unit, bins, widths = _binned(distinct, is_lone)
    ends = (bins[0] - 0.01) * widths[0], (bins[-1] + 1.01) * widths[-1]
    found = origin + unit * np.concatenate([_spread_over_bins(bins, widths), ends])
    found = np.maximum(np.minimum(found, _LARGEST), -_LARGEST)
    distinct[is_lone] = found[:-2]
    if is_lone[0]:
        low = float(found[-2] if low < 0 else max(found[-2], 0))
    if is_lone[-1]:
        high = float(found[-1] if high > 0 else min(found[-1], 0))
    return Coarsened(np.sort(distinct.repeat(counts)), low, high)


@np.errstate(all="ignore")
def maximum_rounded_down(column: Floats) -> float:
    """Return a number that is safe to store, and at most the greatest value. None may be NaN."""
    distinct, counts = _runs(np.sort(column))
    if not (is_lone := counts < LEAST_HOLDERS)[-1]:
        return float(distinct[-1])
    origin, unit, bins, widths = _binned(distinct, is_lone)
    return float(np.r_[origin + unit * ((bins - 0.01) * widths), distinct[~is_lone]].max())


def with_stand_ins(columns: NDArray[Any]) -> Floats:
    """Return a matrix in which each value is replaced by its column's stand-in of the same rank."""
    replaced = np.array(columns, np.float64)
    for column in replaced.T:
        values = coarsened(column).values
        if not np.array_equal(values, np.sort(column)[: len(values)]):
            column[np.argsort(column, kind="stable")[: len(values)]] = values
    return replaced


def safe_to_average(columns: Floats) -> Floats:
    """Return a matrix whose columns' means and deviations disclose no row's value.

    They could be solved for the values of a column that has very few, so it gets stand-ins.
    """
    safe = columns.copy("K")
    for column in safe.T:
        if np.count_nonzero(~np.isnan(np.unique(column))) <= _LEAST_AVERAGED:
            stand_ins = with_stand_ins(column[:, None])[:, 0]
            column[:] = stand_ins if (column < 0).any() else np.abs(stand_ins)
    return safe


def _binned(distinct: Floats, is_lone: NDArray[np.bool_]) -> tuple[float, float, Floats, Floats]:
    """Return an origin and a unit, and in those terms each lone value's bin and the bin's width."""
    origin, unit = _origin_and_unit(distinct, is_lone)
    places = (distinct - origin) / unit
    if not (math.isfinite(places[-1] - places[0]) and (places[1:] > places[:-1]).all()):
        origin, unit, places = 0.0, 1.0, distinct  # They span too many orders of magnitude.
    widths = _bin_widths(places)[is_lone]
    return origin, unit, np.floor(places[is_lone] / widths), widths


def _spread_over_bins(bins: Floats, widths: Floats) -> Floats:
    """Return evenly spaced places in the bins, one for each time that a bin is listed."""
    middles = (bins + 0.5) * widths  # No two bins have the same middle.
    order = middles.argsort(kind="stable")
    sizes = _runs(middles[order])[1]
    ranks = np.arange(len(bins)) - (sizes.cumsum() - sizes).repeat(sizes)
    return np.asarray((bins[order] + (ranks / sizes.repeat(sizes) + _OFFSET) % 1) * widths[order])


def _runs(values: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Return the value and the length of each run of equal values."""
    edges = np.concatenate([[True], values[1:] != values[:-1], [True]]).nonzero()[0]
    return values[edges[:-1]], edges[1:] - edges[:-1]


def _origin_and_unit(distinct: Floats, is_lone: NDArray[np.bool_]) -> tuple[float, float]:
    """Return an origin and a unit for a column's bins, which themselves disclose no row's value.

    They come from the means of the two middle quarters of the lone values, or else from the range
    of the shared ones. A column with too few of either is binned in its own units.
    """
    lone, shared = distinct[is_lone], distinct[~is_lone]
    if (size := len(lone) // 4) >= _LEAST_AVERAGED:
        first, second = lone[size : 3 * size].reshape(2, size).sum(axis=1) / size
    elif len(shared) > 1:
        first, second = shared[0], shared[-1]
    else:
        return 0.0, 1.0
    return first + (second - first) / math.pi, (second - first) * _OFFSET


def _bin_widths(places: Floats) -> Floats:
    """Return the width of the bin of each of a column's distinct values, which must be sorted.

    It is the span of the neighbours on the nearer side, so an outlier widens only its own bin. It
    is rounded down to a power of 2, so that it says little about those neighbours.
    """
    if len(places) == 1:
        spans = np.abs(places) + (places == 0)
    else:
        reach = min(_NEIGHBOURS, len(places) // 2)  # A short column's gaps are extrapolated.
        lengths = (places[reach:] - places[:-reach]) * (_NEIGHBOURS / reach)
        padded = np.concatenate([[np.inf] * reach, lengths, [np.inf] * reach])
        spans = np.minimum(padded[:-reach], padded[reach:])
    return np.asarray(np.ldexp(0.5, np.frexp(np.minimum(spans, _LARGEST / 4))[1]))
