"""The loop behind `approximate`: fit, find the largest error, add points and units, and repeat."""

import math
import sys
import warnings
from bisect import bisect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from tightknit.approximation.growth import Units
from tightknit.approximation.probing import MOST_CORNERS, Points, Probe, corners, probe, sample
from tightknit.approximation.result import Approximation
from tightknit.approximation.target import TargetFunction
from tightknit.approximation.two_layers import TwoLayers
from tightknit.backends.choice import working_clock
from tightknit.core.arrays import Floats
from tightknit.mathematics.minimize import minimize
from tightknit.mathematics.objective import Objective
from tightknit.runtime.checks import check_count, check_number
from tightknit.runtime.threads import resolve_threads, thread_limit
from tightknit.solvers.driver import Deadline
from tightknit.solvers.marquardt import MOST_PARAMETERS

_LM_OPTIONS: dict[str, Any] = {"max_iter": 50, "damping": 1e-6, "tolerance": 0}
_POINTS_A_PARAMETER = 6
_MARGIN = 0.9  # aim for this fraction of the tolerance, in case the search misses a peak
_ROUNDS_AT_FULL_WIDTH = 5  # rounds without improvement before giving up
_PARAMETERS_FOR_THREADS = 400
_MOST_INPUTS_FOR_ONE_LAYER = 3
_LEAST_POINTS = 4  # the fewest points per input to start a fit or to measure its error
_SHARE_TO_TRAIN = 0.9  # the fraction of the time limit; the rest is for the final measurement


def approximate(
    g: Callable[[Floats], Any],
    bounds: ArrayLike,
    tolerance: float = 1e-4,
    *,
    time_limit: float | None = 120.0,
    max_evaluations: int | None = None,
    max_width: int | None = None,
    seed: int | None = 0,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Approximation:
    """Find a network that stays within `tolerance` of the function g.

    The network has one hidden layer or, for more than three inputs, two. If a limit is reached
    first, a warning is issued and the best network found is returned.

    Parameters
    ----------
    g : callable
        A continuous function from (rows, inputs) to (rows,). It is called within the bounds.
    bounds : array-like of shape (inputs, 2)
        (low, high) for each input.
    tolerance : float, default=1e-4
        The largest absolute error to allow, in g's units.
    time_limit : float or None, default=120
        The limit in seconds, including the time spent in g. A few points, and the corners of the
        bounds, are evaluated however short it is.
    max_evaluations : int, optional
        The maximum total number of points at which to evaluate g.
    max_width : int, optional
        The maximum width of a hidden layer. The default is the most that solver="lm" can train.
    seed : int or None, default=0
    n_jobs : int, optional
        The maximum number of threads.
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
    tolerance = check_number("tolerance", tolerance)
    seconds = math.inf if time_limit is None else check_number("time_limit", time_limit)
    deadline = Deadline(seconds, working_clock)
    target = TargetFunction(g, bounds, deadline)
    n_inputs = len(target.bounds)
    if max_evaluations is not None:
        least = 5 * _LEAST_POINTS * n_inputs
        target.most_points = check_count("max_evaluations", max_evaluations, least)
    is_flat = n_inputs <= _MOST_INPUTS_FOR_ONE_LAYER
    units = Units.none(n_inputs) if is_flat else TwoLayers(n_inputs)
    widest = bisect(range(MOST_PARAMETERS), MOST_PARAMETERS, key=units.n_parameters) - 1
    if check_count("max_width", max(widest, 1) if max_width is None else max_width) > widest:
        raise ValueError(f"With {n_inputs} input(s), max_width is at most {widest}.")
    with thread_limit(1):
        search = _Search(target, units, tolerance, np.random.default_rng(seed))
        best = search.run(max_width or widest, deadline, resolve_threads(n_jobs), verbose)
    if best.stop_reason != "converged":
        warnings.warn(
            f"The tolerance {tolerance:g} was missed: the largest error is {best.max_error:.3g}, "
            f"at width {best.network.widths[1]}. Raise {best.stop_reason}, or the tolerance.",
            RuntimeWarning,
            stacklevel=2,
        )
    return best


class _Search:
    """The state of one call of `approximate`. It trains on inputs and values scaled to [-1, 1]."""

    def __init__(
        self,
        target: TargetFunction,
        units: Units | TwoLayers,
        tolerance: float,
        generator: Generator,
    ) -> None:
        self._target, self._units, self._tolerance = target, units, tolerance
        self._generator, self._n_inputs = generator, len(target.bounds)
        self._least = _LEAST_POINTS * self._n_inputs
        first = self._evaluated(sample(self._least, self._n_inputs, generator))  # also times g
        if tolerance < (rounding := 4 * np.spacing(np.abs(first.values).max())):
            raise ValueError(f"tolerance must be above g's rounding error, about {rounding:.1g}.")
        n_corners = int(min(MOST_CORNERS, target.most_points / 3))
        self._known = first.joined(self._evaluated(corners(self._n_inputs, n_corners, generator)))
        if count := min(124 * self._n_inputs, target.points_left // 4):
            more = self._evaluated(sample(count, self._n_inputs, generator))
            self._known = self._known.joined(more)
        again = self._known.take(slice(max(self._least, target.points_left // 20)))
        target.refuse_noise(*again, tolerance)
        low, high = self._known.values.min(), self._known.values.max()
        self._centre, self._scale = low / 2 + high / 2, max(high / 2 - low / 2, tolerance)

    def run(self, widest: int, deadline: Deadline, n_threads: int, verbose: bool) -> Approximation:
        self._grow(min(2 + 2 * self._n_inputs, widest))
        best, last_error, idle_rounds, target = None, math.inf, 0, self._target
        training = Deadline(_SHARE_TO_TRAIN * deadline.left, deadline.clock)
        while True:
            self._train(training, n_threads)
            fit, found = self._measured(self._in_own_units(), thorough=False)
            if fit.max_error <= _MARGIN * self._tolerance and self._can_measure:
                fit, found = self._measured(fit, thorough=True)
            width = self._units.width
            if verbose:
                line = f"width {width}, {len(self._known.values)} points: error {fit.max_error:.3g}"
                print(f"{line}  {deadline.elapsed:.1f} s", file=sys.stderr)
            if fit.max_error <= _MARGIN * self._tolerance:
                return fit
            is_gain = best is None or fit.max_error < 0.95 * best.max_error
            idle_rounds = 0 if is_gain or width < widest else idle_rounds + 1
            best = fit if best is None or fit.max_error < best.max_error else best
            if fit.max_error > last_error / 2 and target.points_left > 10_000:
                self._refuse_jump(fit, found)

            # If the error is mostly between the training points, add points rather than units.
            is_stuck = fit.max_error > last_error / 2 and self._known_error(fit) > fit.max_error / 4
            last_error = min(last_error, fit.max_error)
            count = min(max(2, width // 3), widest - width) if is_stuck else 0
            self._add_points(found, self._units.n_parameters(width + count))
            if training.left <= 0 or not target.points_left or not self._can_measure:
                limit = "time_limit" if self._can_measure else "max_evaluations"
                return self._concluded(best, limit)
            if idle_rounds == _ROUNDS_AT_FULL_WIDTH:
                return self._concluded(best, "max_width")
            if count:
                self._grow(count)

    @property
    def _can_measure(self) -> bool:
        """Whether `max_evaluations` leaves enough points to measure the error again."""
        return self._target.most_points - self._target.n_points >= self._least

    @property
    def _rows(self) -> tuple[Floats, Floats]:
        return self._known.places, (self._known.values - self._centre) / self._scale

    def _evaluated(self, places: Floats) -> Points:
        return Points(places, self._target(places))

    def _grow(self, count: int) -> None:
        self._units = self._units.grown(count, *self._rows, self._generator)

    def _train(self, deadline: Deadline, n_threads: int) -> None:
        """Train the network by Levenberg-Marquardt.

        An L2 penalty that shrinks with the error keeps units from saturating or cancelling.
        """
        network, theta, rows = self._units.network, self._units.theta, self._rows
        n_jobs = n_threads if network.n_parameters > _PARAMETERS_FOR_THREADS else 1
        for _ in range(2):
            loss = np.sum(np.square(network.forward(theta, rows[0])[:, 0] - rows[1]))
            C = (1 + theta @ theta) / (2 * self._units.penalty * loss + 1e-40)
            f = Objective(network, *rows, C=C, n_jobs=n_jobs)
            seconds = float(np.clip(deadline.left, 1e-9, 1e9))
            theta = minimize(f, theta, "lm", time_limit=seconds, **_LM_OPTIONS).theta
        self._units = self._units.at(theta)

    def _in_own_units(self) -> Approximation:
        """Return the current network, rescaled to g's original input and output units.

        The error is measured on this network, so that it includes the rounding from the conversion.
        """
        target, network, theta = self._target, self._units.network, self._units.theta.copy()
        layers: list[Any] = network.unpack(theta)
        (slopes, offsets), (heights, level) = layers[0], layers[-1]
        slopes /= target.radii
        offsets -= slopes @ target.centres
        heights[:], level[:] = self._scale * heights, self._scale * level + self._centre
        return Approximation(network, theta, target.bounds, 0, self._tolerance, "converged")

    def _on_the_cube(self, fit: Approximation) -> Callable[[Floats], Floats]:
        return lambda places: fit(self._target.in_own_units(places))

    def _known_error(self, fit: Approximation) -> float:
        return float(np.abs(self._on_the_cube(fit)(self._known.places) - self._known.values).max())

    def _measured(self, fit: Approximation, thorough: bool) -> tuple[Approximation, Probe]:
        """Search for the fit's largest error.

        Return the fit with its `max_error` updated, and the search's result. A `thorough` search
        uses more points.
        """
        wanted = max(1000 * self._n_inputs, 2 * len(self._known.values)) * (16 if thorough else 1)
        allowed = self._target.points_left // (2 if thorough else 5)
        n_fresh = max(self._least, min(wanted, 3 * allowed // 4))
        sizes = n_fresh, max(0, allowed - n_fresh)
        found = probe(self._target, self._on_the_cube(fit), self._known, sizes, self._generator)
        return replace(fit, max_error=max(fit.max_error, found.max_error)), found

    def _concluded(self, best: Approximation, stop_reason: str) -> Approximation:
        """Return the best fit, with its error and stop reason.

        It is measured one last time if `max_evaluations` allows. If the error is within the
        tolerance, the stop reason is "converged" and not `stop_reason`.
        """
        best = self._measured(best, thorough=True)[0] if self._can_measure else best
        error = max(best.max_error, self._known_error(best))
        is_met = error <= self._tolerance
        return replace(best, max_error=error, stop_reason="converged" if is_met else stop_reason)

    def _refuse_jump(self, fit: Approximation, found: Probe) -> None:
        """Raise an error if the target function is discontinuous near the largest errors found."""
        peaks = np.tile(found.peaks.places[:4], (4, 1))
        sizes = np.geomspace(1e-4, 0.1, len(peaks))[:, None]
        steps = self._generator.normal(size=peaks.shape) * sizes
        ends = np.clip([peaks - steps, peaks + steps], -1, 1)
        self._target.refuse_jump(ends, self._on_the_cube(fit), self._tolerance)

    def _add_points(self, found: Probe, n_parameters: int) -> None:
        """Add training points where the approximation is poor.

        They are the local maxima of the error in `found`, and a sample of its other points, drawn
        with probabilities that rise with their errors.
        """
        count = max(16, _POINTS_A_PARAMETER * n_parameters - len(self._known.values))
        chances = found.errors + 0.1 * found.errors.mean() + 1e-300
        count = len(chances) if len(chances) < 500 else min(count, len(chances) // 2)
        drawn = self._generator.choice(len(chances), count, False, chances / chances.sum())
        self._known = self._known.joined(found.peaks.take(slice(16)), found.fresh.take(drawn))
