"""Fit, find the largest error, add points and units there, and fit again."""

import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tightknit.approximation.growth import Units, grown
from tightknit.approximation.probing import Probe, probe, sample
from tightknit.approximation.result import Approximation
from tightknit.approximation.target import TargetFunction
from tightknit.backends.choice import working_clock
from tightknit.core.arrays import Floats
from tightknit.mathematics.minimize import minimize
from tightknit.mathematics.objective import Objective
from tightknit.runtime.checks import check_count, check_number
from tightknit.runtime.threads import blas_threads, resolve_threads
from tightknit.solvers.driver import Deadline
from tightknit.solvers.marquardt import MOST_PARAMETERS

_ITERATIONS = 50
_PENALTY = 0.1  # of the loss
_POINTS_A_PARAMETER = 6
_MARGIN = 0.9  # of the tolerance, for peaks that the search misses
_ROUNDS_AT_FULL_WIDTH = 5  # with no gain, before giving up
_PARAMETERS_FOR_THREADS = 400


def approximate(
    g: Callable[[Floats], Any],
    bounds: ArrayLike,
    tolerance: float = 1e-4,
    *,
    time_limit: float | None = 120.0,
    max_width: int | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Approximation:
    """Finds a network of one hidden layer that stays within `tolerance` of g.

    If time or width runs out, it warns, and returns the best network that it found.

    Parameters
    ----------
    g : callable
        A continuous function from (rows, inputs) to (rows,). It is called within the bounds.
    bounds : array-like of shape (inputs, 2)
        (low, high) for each input.
    tolerance : float, default=1e-4
        The largest absolute error to allow, in g's units.
    time_limit : float or None, default=120
        In seconds. The last measurement of the error comes on top.
    max_width : int, optional
        The most hidden units. The default is all that solver="lm" can take.
    seed : int or None, default=0
    n_jobs : int, optional
        The most threads to use.
    verbose : bool, default=False
        Print each round's width and error on standard error.

    Returns
    -------
    Approximation

    Examples
    --------
    >>> import numpy as np
    >>> from tightknit import approximate
    >>> fit = approximate(lambda X: np.sin(X[:, 0]), [(0, 3)], tolerance=1e-3)
    >>> fit.stop_reason
    'converged'
    """
    target, tolerance = TargetFunction(g, bounds), check_number("tolerance", tolerance)
    seconds = math.inf if time_limit is None else check_number("time_limit", time_limit)
    widest = (MOST_PARAMETERS - 1) // (len(target.bounds) + 2)
    if check_count("max_width", max(widest, 1) if max_width is None else max_width) > widest:
        raise ValueError(f"With {len(target.bounds)} input(s), max_width is at most {widest}.")
    deadline, n_threads = Deadline(seconds, working_clock), resolve_threads(n_jobs)
    with blas_threads(1):
        search = _Search(target, tolerance, np.random.default_rng(seed))
        best = search.run(max_width or widest, deadline, n_threads, verbose)
    if best.stop_reason != "converged":
        warnings.warn(
            f"The tolerance {tolerance:g} was missed: the largest error is {best.max_error:.3g}, "
            f"at width {best.network.widths[1]}. Raise {best.stop_reason}, or the tolerance.",
            RuntimeWarning,
            stacklevel=2,
        )
    return best


class _Search:
    """It trains on the cube, towards values that are scaled to [-1, 1]."""

    def __init__(
        self, target: TargetFunction, tolerance: float, generator: np.random.Generator
    ) -> None:
        self._target, self._tolerance, self._generator = target, tolerance, generator
        self._n_inputs = len(target.bounds)
        self._points = sample(128 * self._n_inputs, self._n_inputs, generator)
        self._values = target(self._points)
        if tolerance < (rounding := 4 * np.spacing(np.abs(self._values).max())):
            raise ValueError(f"tolerance must be above g's rounding error, about {rounding:.1g}.")
        target.refuse_noise(self._points, self._values, tolerance)
        low, high = self._values.min(), self._values.max()
        self._centre, self._scale = low / 2 + high / 2, max(high / 2 - low / 2, tolerance)
        self._units = Units.none(self._n_inputs)

    def run(self, widest: int, deadline: Deadline, n_threads: int, verbose: bool) -> Approximation:
        self._grow(min(2 + 2 * self._n_inputs, widest))
        best, last_error, idle_rounds = None, math.inf, 0
        while True:
            self._train(deadline, n_threads)
            fit, found = self._measure(thorough=False)
            if fit.max_error <= _MARGIN * self._tolerance:
                fit, found = self._measure(thorough=True)
            width = len(self._units.offsets)
            if verbose:
                line = f"width {width}, {len(self._points)} points: error {fit.max_error:.3g}"
                print(f"{line}  {deadline.elapsed:.1f} s", file=sys.stderr)
            if fit.max_error <= _MARGIN * self._tolerance:
                return fit
            is_gain = best is None or fit.max_error < 0.95 * best.max_error
            idle_rounds = 0 if is_gain or width < widest else idle_rounds + 1
            best = fit if best is None or fit.max_error < best.max_error else best
            if fit.max_error > last_error / 2:
                self._refuse_jump(fit, found)
            if deadline.left <= 0 or idle_rounds == _ROUNDS_AT_FULL_WIDTH:
                return self._concluded(best, "time_limit" if deadline.left <= 0 else "max_width")

            # An error that lies between the points calls for more points, not for more units.
            on_points = np.abs(fit(self._target.in_own_units(self._points)) - self._values).max()
            is_stuck = fit.max_error > last_error / 2 and on_points > fit.max_error / 4
            last_error = min(last_error, fit.max_error)
            count = min(max(2, width // 3), widest - width) if is_stuck else 0
            self._add_points(found, (width + count) * (self._n_inputs + 2))
            if count:
                self._grow(count)

    @property
    def _scaled_values(self) -> Floats:
        return np.asarray((self._values - self._centre) / self._scale)

    def _grow(self, count: int) -> None:
        self._units = grown(self._units, count, self._points, self._scaled_values, self._generator)

    def _train(self, deadline: Deadline, n_threads: int) -> None:
        """A penalty that shrinks with the error keeps units from saturating or cancelling."""
        network, theta = self._units.network, self._units.theta
        rows = self._points, self._scaled_values
        n_jobs = n_threads if network.n_parameters > _PARAMETERS_FOR_THREADS else 1
        for _ in range(2):
            loss = np.sum(np.square(network.forward(theta, rows[0])[:, 0] - rows[1]))
            C = (1 + theta @ theta) / (2 * _PENALTY * loss + 1e-40)
            theta = minimize(
                Objective(network, *rows, C=C, n_jobs=n_jobs),
                theta,
                "lm",
                max_iter=_ITERATIONS,
                time_limit=float(np.clip(deadline.left, 1e-9, 1e9)),
                damping=1e-6,
                tolerance=0,
            ).theta
        self._units = Units.unpacked(network, theta)

    def _measure(self, thorough: bool) -> tuple[Approximation, Probe]:
        """In the caller's units, so that the error includes what converting to them loses."""
        target, (slopes, offsets, heights, level) = self._target, self._units
        slopes = slopes / target.radii[:, None]
        offsets, level = offsets - target.centres @ slopes, self._scale * level + self._centre
        units = Units(slopes, offsets, self._scale * heights, level)
        fit = Approximation(
            units.network, units.theta, target.bounds, 0, self._tolerance, "converged"
        )
        found = self._probe(fit, thorough)
        return replace(fit, max_error=found.max_error), found

    def _probe(self, fit: Approximation, thorough: bool) -> Probe:
        def error_at(points: Floats) -> Floats:
            return np.abs(fit(self._target.in_own_units(points)) - self._target(points))

        n_points = max(1000 * self._n_inputs, 2 * len(self._points)) * (16 if thorough else 1)
        points = sample(n_points, self._n_inputs, self._generator)
        return probe(error_at, points, self._points, self._generator)

    def _concluded(self, best: Approximation, stop_reason: str) -> Approximation:
        error = max(best.max_error, self._probe(best, thorough=True).max_error)
        is_met = error <= self._tolerance
        return replace(best, max_error=error, stop_reason="converged" if is_met else stop_reason)

    def _refuse_jump(self, fit: Approximation, found: Probe) -> None:
        peaks = np.tile(found.peaks[:4], (4, 1))
        steps = (
            self._generator.normal(size=peaks.shape) * np.geomspace(1e-4, 0.1, len(peaks))[:, None]
        )
        ends = np.clip([peaks - steps, peaks + steps], -1, 1)
        self._target.refuse_jump(ends, lambda p: fit(self._target.in_own_units(p)), self._tolerance)

    def _add_points(self, found: Probe, n_parameters: int) -> None:
        """The peaks, and fresh points drawn with more chance where the error is larger."""
        count = max(16, _POINTS_A_PARAMETER * n_parameters - len(self._points))
        chances = found.errors + 0.1 * found.errors.mean() + 1e-300
        count = min(count, len(chances) // 2)
        drawn = self._generator.choice(len(chances), count, False, chances / chances.sum())
        points = np.vstack([found.peaks[:16], found.points[drawn]])
        self._points = np.vstack([self._points, points])
        self._values = np.append(self._values, self._target(points))
