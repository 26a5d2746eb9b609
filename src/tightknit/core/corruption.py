"""The ways in which a training step can corrupt its rows, so that a network needs no labels.

Each row of a step draws an *intensity* between 0 and 1. As with dropout, every draw is a hash of
the seed and the row's position in the epoch, so it depends on neither the back end nor the threads.
Several inputs may stand for one column of a table, and are then corrupted together.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Array, Namespace

# Each kind of draw has the random stream of a layer that no network has.
INTENSITIES, CHOICES, DONORS, RADII, ANGLES = range(1 << 20, (1 << 20) + 5)


@dataclass(frozen=True, eq=False)
class Masking:
    """Hides each column with the chance `most_rate` times the intensity.

    A hidden column's inputs become `hidden_inputs`. Only the hidden columns' targets count, unless
    `target_columns` is None.
    """

    most_rate: float
    input_columns: NDArray[np.integer]
    hidden_inputs: NDArray[Any]
    target_columns: NDArray[np.integer] | None


@dataclass(frozen=True, eq=False)
class Swapping:
    """Swaps each column for that of an earlier row of the epoch, with the same chance as `Masking`.

    There is a target for each column, which becomes 1 if it was swapped.
    """

    most_rate: float
    input_columns: NDArray[np.integer]


@dataclass(frozen=True, eq=False)
class Jitter:
    """Adds Gaussian noise to every input, with a deviation that rises geometrically with intensity.

    Each target holds a threshold. It becomes 1 if the intensity is above that, and otherwise -1.
    """

    least: float
    most: float


Corruption = Masking | Swapping | Jitter


def standard_normal(xp: Namespace, radius: Array, angle: Array) -> Array:
    """Return a normal draw from two uniform ones in [0, 1), by Box and Muller's transform."""
    return xp.sqrt(-2 * xp.log(1 - radius)) * xp.cos(2 * math.pi * angle)
