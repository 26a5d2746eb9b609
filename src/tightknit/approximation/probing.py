"""Sample points, and the search for the largest error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tightknit.core.arrays import Floats

_N_STARTS, _N_MOVES, _N_TRIES = 32, 16, 4


def sample(n_points: int, n_inputs: int, generator: np.random.Generator) -> Floats:
    """A Latin hypercube that reaches a little past the cube, and is cut back to it.

    A fit is worst at faces and corners, and some points then lie on them.
    """
    cells = generator.permuted(np.tile(np.arange(n_points), (n_inputs, 1)), axis=1).T
    points = 2 * (cells + generator.random(cells.shape)) / n_points - 1
    return np.clip(points * (1 + max(0.02 * (n_inputs - 1), 2 / n_points)), -1, 1)


class Probe(NamedTuple):
    points: Floats
    errors: Floats
    peaks: Floats  # local maxima of the error, the largest first
    max_error: float


def probe(
    error_at: Callable[[Floats], Floats],
    points: Floats,
    known: Floats,
    generator: np.random.Generator,
) -> Probe:
    """Climbs from the worst of the fresh `points` and the `known` ones."""
    everywhere, n_inputs = np.vstack([points, known]), points.shape[1]
    errors = error_at(everywhere)
    reach = 4 / len(points) ** (1 / n_inputs)
    starts = _highest_apart(everywhere, errors, min(4 * reach, 0.25))
    peaks, heights, each = everywhere[starts], errors[starts], np.arange(len(starts))
    reaches = np.full((len(starts), 1), min(reach, 0.5))
    for _ in range(_N_MOVES * min(n_inputs, 4)):
        tries = np.clip(peaks + reaches * generator.uniform(-1, 1, (_N_TRIES, *peaks.shape)), -1, 1)
        tried = error_at(tries.reshape(-1, n_inputs)).reshape(_N_TRIES, -1)
        best = tried.argmax(axis=0)
        rose = tried[best, each] > heights
        peaks[rose], heights[rose] = tries[best, each][rose], tried[best, each][rose]
        reaches[~rose] /= 2
    return Probe(points, errors[: len(points)], peaks[np.argsort(-heights)], float(heights.max()))


def _highest_apart(points: Floats, errors: Floats, distance: float) -> list[int]:
    left, chosen = np.argsort(-errors)[:4000], list[int]()
    while len(left) and len(chosen) < _N_STARTS:
        chosen.append(int(left[0]))
        left = left[np.abs(points[left] - points[left[0]]).max(axis=1) > distance]
    return chosen
