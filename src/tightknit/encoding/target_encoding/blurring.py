"""Noise for out-of-fold inputs, so that they do not betray their own fold.

A label's effect without one fold is lower where that fold's targets are higher. A network that can
tell the label reads those targets from the difference, and its held-out rows flatter it. Noise of a
few times that difference hides it, and is still small beside the effect's own error.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.tables.hashing import mixed


class Ramp(NamedTuple):
    """The noise grows with a label's rows, as the network gets better at telling it."""

    first_rows: int
    last_rows: int
    most: float  # times the spread of the label's inputs


# A rare label has no embedding to tell it by, but a rare text has its topics.
FOR_LABELS, FOR_TEXT = Ramp(15, 60, 5.0), Ramp(1, 5, 3.0)


def blurred(inputs: Any, labels: NDArray[np.integer], salt: int, ramp: Ramp) -> Floats:
    """`labels` has a number for each row's."""
    counts = np.bincount(labels)[labels, None]
    deviations = inputs - sums_by(labels, inputs, 0)[labels] / counts
    spreads = np.sqrt(sums_by(labels, np.square(deviations), 0)[labels] / counts)
    sizes = noise_sizes(spreads, counts, ramp)
    return np.asarray(inputs + sizes * noise(np.arange(len(labels)), inputs.shape[1], salt))


def noise_sizes(spreads: Any, counts: Any, ramp: Ramp) -> Floats:
    return np.asarray(spreads * np.interp(counts, ramp[:2], (0, ramp.most)))


def noise(keys: NDArray[np.integer], width: int, salt: int) -> Floats:
    """Uniform, with a variance of 1. A row's is the same in every pass."""
    bits = mixed(keys[:, None] * width + np.arange(width), salt) >> np.uint64(40)
    return np.asarray((bits / 2**24 - 0.5) * 12**0.5)


def sums_by(places: NDArray[np.integer], values: Any, n_places: int) -> Floats:
    return np.column_stack([np.bincount(places, column, n_places) for column in values.T])
