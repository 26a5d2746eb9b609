"""Sampling points in the cube [-1, 1]^d, and searching it for the largest approximation error."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tightknit.core.arrays import Floats

MOST_CORNERS = 1024  # the most corners to check in full; with more, each search samples some

_N_STARTS, _N_MOVES, _N_TRIES = 32, 16, 4


def sample(n_points: int, n_inputs: int, generator: np.random.Generator) -> Floats:
    """Return a Latin hypercube sample, stretched slightly past the cube and clipped back to it.

    Clipping puts some points on the faces and corners, where a fit is worst.
    """
    cells = generator.permuted(np.tile(np.arange(n_points), (n_inputs, 1)), axis=1).T
    points = 2 * (cells + generator.random(cells.shape)) / n_points - 1
    return np.clip(points * (1 + max(0.02 * (n_inputs - 1), 2 / n_points)), -1, 1)


def corners(n_inputs: int, most: int, generator: np.random.Generator) -> Floats:
    """Return the corners of the cube [-1, 1]^n_inputs, or `most` random ones if there are more."""
    if 2**n_inputs > most:
        return generator.choice([-1.0, 1.0], (most, n_inputs))
    return 2.0 * (np.arange(2**n_inputs)[:, None] >> np.arange(n_inputs) & 1) - 1


class Points(NamedTuple):
    """Points in the cube [-1, 1]^d, and the values at them of the function being approximated."""

    places: Floats
    values: Floats

    def take(self, rows: Any) -> "Points":
        return Points(self.places[rows], self.values[rows])

    def joined(self, *others: "Points") -> "Points":
        return Points(*map(np.concatenate, zip(self, *others, strict=True)))


class Probe(NamedTuple):
    """The result of one search for the largest approximation error."""

    fresh: Points
    errors: Floats  # the absolute errors at the fresh points
    peaks: Points  # local maxima of the error, the largest first
    max_error: float


def probe(
    g: Callable[[Floats], Floats],
    fit: Callable[[Floats], Floats],
    known: Points,
    sizes: tuple[int, int],
    generator: np.random.Generator,
) -> Probe:
    """Search for the largest error of `fit` as an approximation of g, by hill climbing.

    The climbs start from the points with the largest errors, among `known` and a new random sample.
    `sizes` holds the size of that sample, and the most evaluations that the climbing may use.
    """
    (n_fresh, n_climbing), n_inputs = sizes, known.places.shape[1]
    places = sample(n_fresh, n_inputs, generator)
    if 2**n_inputs > MOST_CORNERS:
        places[: n_fresh // 4] = np.sign(places[: n_fresh // 4])
    everywhere = (fresh := Points(places, g(places))).joined(known)
    errors = np.abs(fit(everywhere.places) - everywhere.values)
    reach, n_moves = 4 / n_fresh ** (1 / n_inputs), _N_MOVES * min(n_inputs, 4)
    starts = _highest_apart(everywhere.places, errors, min(4 * reach, 0.25))
    starts = starts[: max(1, n_climbing // (n_moves * _N_TRIES))]
    (peaks, values), heights, each = everywhere.take(starts), errors[starts], np.arange(len(starts))
    reaches = np.full((len(starts), 1), min(reach, 0.5))
    for _ in range(min(n_moves, n_climbing // _N_TRIES)):
        tries = np.clip(peaks + reaches * generator.uniform(-1, 1, (_N_TRIES, *peaks.shape)), -1, 1)
        found, fitted = (f(tries.reshape(-1, n_inputs)).reshape(_N_TRIES, -1) for f in (g, fit))
        best = (tried := np.abs(fitted - found)).argmax(axis=0), each
        rose = tried[best] > heights
        for kept, new in ((peaks, tries), (values, found), (heights, tried)):
            kept[rose] = new[best][rose]
        reaches[~rose] /= 2
    highest = Points(peaks, values).take(np.argsort(-heights))
    return Probe(fresh, errors[:n_fresh], highest, float(heights.max()))


def _highest_apart(points: Floats, errors: Floats, distance: float) -> list[int]:
    """Return the indices of the points with the largest errors, keeping them well separated.

    Any two of the chosen points differ by more than `distance` in some coordinate.
    """
    left, chosen = np.argsort(-errors)[:4000], list[int]()
    while len(left) and len(chosen) < _N_STARTS:
        chosen.append(int(left[0]))
        left = left[np.abs(points[left] - points[left[0]]).max(axis=1) > distance]
    return chosen
