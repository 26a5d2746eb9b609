"""Keeping a target that stands for "unknown", such as 1e30, from being the whole fit."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.rows import Rows

# In ranges of the other values. A claim may be 100,000 fees, and belongs in their mean.
WILD = 1e7
FAR = 1e3


class TargetClipper:
    """Clips targets to bounds fitted on the training rows."""

    def __init__(
        self, values: NDArray[np.float64], is_active: bool = True, reach: float = WILD
    ) -> None:
        # (bounds or ordinary extremes, the low or the high end, targets)
        self._limits = (
            np.stack([_limits(column, reach) for column in values.T], axis=-1)
            if is_active
            else None
        )
        self._first, self._count, self._reach = "", 0, reach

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
                f"y has {self._first}, which is over {self._reach:,.0f} times the other "
                "values' range away from "
                f"them. {self._count} such value(s) count as the nearest ordinary one."
            )
        self._first, self._count = "", 0


def warn_of_lone_values(rows: Rows) -> None:
    """One or two values far from the rest count in full, but are as likely to be mistakes."""
    for name, column in zip(rows.y.names[:20], rows.y.values.T, strict=False):
        low, high = _limits(column, FAR)[0]
        if 0 < len(far := np.flatnonzero((column < low) | (column > high))) <= 2:
            value = float(column[far[0]])
            warn(
                f"The target {name!r} is {value:g} on {rows.places.describe(far[0])}, over "
                f"{FAR:,.0f} "
                "times the other values' range away from them, and sways the whole fit. If it "
                f"stands for no value, give {option('missing', {name: value})}."
            )


def _limits(column: NDArray[np.float64], reach: float) -> list[tuple[float, float]]:
    """Those past which a value is wild, and the extremes of the values within them."""
    distinct = np.unique(column)
    if len(distinct) < 10:
        return [(-np.inf, np.inf)] * 2
    few = 1 + len(distinct) // 100
    low, high = distinct[few], distinct[-1 - few]
    bounds = low - reach * (high - low), high + reach * (high - low)
    ordinary = distinct[(distinct >= bounds[0]) & (distinct <= bounds[1])]
    return [bounds, (ordinary[0], ordinary[-1])]
