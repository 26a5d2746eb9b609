"""Targets so far out, such as a 1e30 for "unknown", that they would be the whole fit."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tightknit.models.rows import Rows


class Reins:
    """They are set by some rows' targets, and then hold any rows'."""

    def __init__(self, values: NDArray[np.float64]) -> None:
        # Each is (the low and the high end, targets).
        self._bounds, self._ordinary = np.stack([_limits(column) for column in values.T], axis=-1)
        self._first, self._count = "", 0

    def applied(self, rows: Rows) -> Rows:
        values = rows.y.values
        wild = (values < self._bounds[0]) | (values > self._bounds[1])
        if not wild.any():
            return rows
        row, column = np.argwhere(wild)[0]
        self._first = self._first or f"{values[row, column]:g} in row {rows.numbers[row]}"
        self._count += int(wild.sum())
        tamed = np.where(wild, np.clip(values, *self._ordinary), values)
        return replace(rows, y=rows.y._replace(values=tamed))

    def warn(self) -> None:
        """Of those since the last warning."""
        if self._count:
            warnings.warn(
                f"y has {self._first}, which is over 1,000 times the other values' range away from "
                f"them. {self._count} such value(s) count as the nearest ordinary one.",
                stacklevel=6,
            )
        self._first, self._count = "", 0


def _limits(column: NDArray[np.float64]) -> list[tuple[float, float]]:
    """Those past which a value is wild, and the extremes of the values within them."""
    distinct = np.unique(column)
    if len(distinct) < 10:
        return [(-np.inf, np.inf)] * 2
    few = 1 + len(distinct) // 100
    low, high = distinct[few], distinct[-1 - few]
    bounds = low - 1000 * (high - low), high + 1000 * (high - low)
    ordinary = distinct[(distinct >= bounds[0]) & (distinct <= bounds[1])]
    return [bounds, (ordinary[0], ordinary[-1])]
