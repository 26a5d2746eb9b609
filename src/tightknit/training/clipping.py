"""Targets so far out, such as a 1e30 for "unknown", that they would be the whole fit."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.diagnostics import warn
from tightknit.tables.rows import Rows


class TargetClipper:
    """Clips targets to bounds fitted on the training rows."""

    def __init__(self, values: NDArray[np.float64], is_active: bool = True) -> None:
        # (bounds or ordinary extremes, the low or the high end, targets)
        self._limits = (
            np.stack([_limits(column) for column in values.T], axis=-1) if is_active else None
        )
        self._first, self._count = "", 0

    def clip(self, rows: Rows) -> Rows:
        if self._limits is None:
            return rows
        values, ((low, high), ordinary) = rows.y.values, self._limits
        wild = (values < low) | (values > high)
        if not wild.any():
            return rows
        row, column = np.argwhere(wild)[0]
        self._first = self._first or f"{values[row, column]:g} in row {rows.places.numbers[row]}"
        self._count += int(wild.sum())
        clipped = np.where(wild, np.clip(values, *ordinary), values)
        return replace(rows, y=rows.y._replace(values=clipped))

    def warn(self) -> None:
        """Of those since the last warning."""
        if self._count:
            warn(
                f"y has {self._first}, which is over 1,000 times the other values' range away from "
                f"them. {self._count} such value(s) count as the nearest ordinary one.",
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
