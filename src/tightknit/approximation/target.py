"""The function to approximate, with its inputs rescaled to the cube [-1, 1]^d."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tightknit.core.array_checks import finite_array
from tightknit.core.arrays import Floats
from tightknit.solvers.driver import Deadline

_HALVINGS = 60
_LEAST_SECONDS = 2e-6  # the time allowed per point for the network's own work on it


class TargetFunction:
    """A wrapper that evaluates the user's function g on points in the cube [-1, 1]^d.

    It maps the points to g's bounds, validates the results, and counts evaluations and time.
    """

    def __init__(self, g: Callable[[Floats], Any], bounds: Any, deadline: Deadline) -> None:
        self.most_points, self._deadline = math.inf, deadline
        self.n_points, self._seconds = 0, 0.0  # g's evaluations and running time so far
        if not callable(g):
            raise TypeError(f"g must be a function; got {type(g).__name__}.")
        self.bounds = np.array(finite_array("bounds", bounds, np.float64), np.float64, ndmin=2)
        if self.bounds.shape[1:] != (2,) or not len(self.bounds):
            raise ValueError(f"bounds must be a (low, high) for each input; got {bounds!r}.")
        self._g, (self._low, self._high) = g, self.bounds.T
        for i in np.flatnonzero(self._low >= self._high):
            raise ValueError(
                f"bounds[{i}] is {self.bounds[i].tolist()}, but low must be below high."
            )
        self.centres, self.radii = self._low / 2 + self._high / 2, self._high / 2 - self._low / 2

    @property
    def points_left(self) -> int:
        """The number of further evaluations that `max_evaluations` and the time limit allow."""
        each = _LEAST_SECONDS + self._seconds / max(self.n_points, 1)
        return int(max(0, min(self.most_points - self.n_points, self._deadline.left / each, 1e12)))

    def in_own_units(self, points: Floats) -> Floats:
        """Map points from the cube [-1, 1]^d to the bounds that the user gave."""
        return np.clip(self.centres + self.radii * points, self._low, self._high)

    def __call__(self, points: Floats) -> Floats:
        began = self._deadline.elapsed
        try:
            given = np.asarray(self._g(self.in_own_units(points)))
        except (TypeError, ValueError) as error:
            error.add_note(
                f"approximate called g with one array of shape {points.shape}, a row for each "
                "point. If f takes one point's numbers, give lambda X: np.vectorize(f)(*X.T)."
            )
            raise
        self.n_points += len(points)
        self._seconds += self._deadline.elapsed - began
        if given.shape not in ((len(points),), (len(points), 1)):
            raise ValueError(
                f"g must map (rows, {points.shape[1]}) to (rows,). Given {points.shape}, "
                f"it returned the shape {given.shape}."
            )
        if given.dtype.kind not in "biuf":
            raise ValueError(f"g must return real numbers; it returned {given.dtype}.")
        values = given.astype(np.float64).ravel()
        for i in np.flatnonzero(~np.isfinite(values)):
            raise ValueError(
                f"g gives {str(values[i]).replace('nan', 'NaN')} at "
                f"{self.in_own_units(points[i]).tolist()}, but it must be finite within the bounds."
            )
        return values

    def refuse_noise(self, points: Floats, values: Floats, tolerance: float) -> None:
        """Raise an error if g's values at one point differ by more than twice the tolerance.

        Some of the points are evaluated again, in another order, and compared with `values`.
        """
        changes = np.abs(self(points[::-3]) - values[::-3])
        if changes.max() > 2 * tolerance:
            raise ValueError(
                f"g gave values {changes.max():.3g} apart for the same point, "
                f"{self.in_own_units(points[::-3][changes.argmax()]).tolist()}. Each value must "
                "depend on its own row alone; if g is noisy, use Regressor."
            )

    def refuse_jump(
        self, ends: Floats, smooth: Callable[[Floats], Floats], tolerance: float
    ) -> None:
        """Raise an error if bisection finds a discontinuity in the function g along any segment.

        `ends` holds the segments' end points, with the shape (2, segments, inputs). `smooth` is the
        current approximation. Each bisection keeps the half over which `g - smooth` changes more,
        and that change shrinks to zero if g is continuous. No network can follow a jump of more
        than twice the tolerance.
        """
        ends = ends.copy()
        values = np.array([self(end) - smooth(end) for end in ends])
        segments, changes = np.arange(ends.shape[1]), []
        for _ in range(_HALVINGS):
            middles = ends.mean(axis=0)
            points = self.in_own_units(np.array([*ends, middles]))
            between = self(middles) - smooth(middles)
            nearer = np.argmin(np.abs(values - between), axis=0)
            ends[nearer, segments], values[nearer, segments] = middles, between
            if (points[:2] != points[2]).any(axis=2).all():  # until rounding stops the halving
                changes.append(np.abs(values[1] - values[0]))
        last = np.abs(values[1] - values[0])
        earlier = changes[max(0, len(changes) - 20)] if changes else np.inf
        jumps = np.where(last > earlier / 2, last, 0)
        if jumps.max() > 2 * tolerance:
            place = ", ".join(f"{x:.6g}" for x in self.in_own_units(ends[0, jumps.argmax()]))
            raise ValueError(
                f"g jumps by {jumps.max():.3g} near [{place}], so no network can stay within "
                f"{tolerance:g} of it. Split the bounds there."
            )
