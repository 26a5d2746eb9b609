"""Detecting outlying targets: codes for "unknown", typing mistakes and other extreme values."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tightknit.core.missing_targets import known_values
from tightknit.runtime.diagnostics import advice, cell, warn
from tightknit.tables.rows import Rows
from tightknit.tables.targets import Targets

# Distances, as multiples of the other values' range. An insurance claim can be 100,000 times a
# fee and still belong in the mean, so only far larger values are clipped.
_WILD, _FAR = 1e7, 1e3


class TargetClipper:
    """Clips extreme target values, such as 1e30 for "unknown", which would dominate the fit.

    The bounds come from `values`, of shape (rows, targets), and lie `reach` times the range of the
    ordinary values beyond them. If `values` is None, nothing is clipped.
    """

    def __init__(self, values: NDArray[np.float64] | None = None, reach: float = _WILD) -> None:
        self.is_active = values is not None
        self._first, self._count, self._reach = "", 0, reach
        if values is not None:
            limits = np.stack([_limits(column, reach) for column in values.T], axis=-1)
            (self._low, self._high), self._ordinary = limits

    def clip(self, rows: Rows) -> Rows:
        values = rows.y.values
        if not (self.is_active and (wild := (values < self._low) | (values > self._high)).any()):
            return rows
        row, column = np.argwhere(wild)[0]
        value = cell(f"{values[row, column]:g}")
        self._first = self._first or f"{value} in row {rows.places.numbers[row]}"
        self._count += int(wild.sum())
        clipped = np.where(wild, np.clip(values, *self._ordinary), values)
        return replace(rows, y=rows.y._replace(values=clipped))

    def warn(self) -> None:
        """Warn about the targets that were clipped since the last call."""
        if self._count:
            warn(
                f"y has {self._first}, which is over {self._reach:,.0f} times the other values' "
                f"range away from them. {self._count} such value(s) count as the nearest ordinary "
                "one."
            )
        self._first, self._count = "", 0


def warn_of_lone_values(rows: Rows) -> None:
    """Warn if one or two targets lie far from the rest. They are kept, but may be mistakes."""
    for name, column in zip(rows.y.names[:20], rows.y.values.T, strict=False):
        low, high = _limits(column, _FAR)[0]
        if 0 < len(far := np.flatnonzero((column < low) | (column > high))) <= 2:
            value = float(column[far[0]])
            warn(
                f"The target {name!r} is {cell(f'{value:g}')} on {rows.places.describe(far[0])}, "
                f"over {_FAR:,.0f} times the other values' range away from them, and sways the "
                f"whole fit. If it stands for no value, give {advice('missing', {name: value})}."
            )


def warn_of_sentinels(y: Targets) -> None:
    """Warn if a target seems to use a sentinel value, such as -200 or 999, to mean "missing".

    Such a value is common, but far from all the other values.
    """
    if y.values.dtype.kind not in "if":
        return
    for name, column in zip(y.names[:20], y.values[:: 1 + len(y.values) // 20_000].T, strict=False):
        values, counts = np.unique(known_values(column.astype(np.float64)), return_counts=True)
        for end, (nearest, farthest) in ((0, (1, -1)), (-1, (-2, 0))) if len(values) > 5 else ():
            value, near = values[end], values[nearest]
            is_code = value % 1 == 0 and (value < 0 or str(int(value)).startswith("99"))
            is_apart = abs(value - near) > 2 * abs(near - values[farthest])
            if is_code and is_apart and counts[end] >= max(3, len(column) / 200):
                warn(
                    f"The target {name!r} is {cell(f'{value:g}')} in "
                    f"{counts[end] / len(column):.0%} of the rows, far from its other values. If "
                    f"that stands for no value, give {advice('missing', {name: int(value)})}."
                )


def _limits(column: NDArray[np.float64], reach: float) -> list[tuple[float, float]]:
    """Return two (low, high) pairs: the outlier bounds, and the range of the values within them.

    The bounds lie `reach` times the width of the central values beyond those values. Both pairs are
    infinite if the column has fewer than 10 distinct values.
    """
    distinct = np.unique(known_values(column))
    if len(distinct) < 10:
        return [(-np.inf, np.inf)] * 2
    few = 1 + len(distinct) // 100
    low, high = distinct[few], distinct[-1 - few]
    bounds = low - reach * (high - low), high + reach * (high - low)
    ordinary = distinct[(distinct >= bounds[0]) & (distinct <= bounds[1])]
    return [bounds, (ordinary[0], ordinary[-1])]
