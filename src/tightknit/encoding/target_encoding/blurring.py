"""Noise that stops out-of-fold target encodings from leaking their own fold's targets.

A category's out-of-fold encoding is lower for a fold whose own targets are higher. A network that
can identify the category can recover those targets from the difference, which makes its validation
scores optimistic. Noise of a few times that difference hides it, and is still small beside the
encoding's own estimation error.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.tables.hashing import mixed


class Ramp(NamedTuple):
    """How much noise to add to a category's target encoding, given its number of rows.

    The level rises linearly from zero at `first_rows` to `most` at `last_rows`, because the more
    rows a category has, the better the network can identify it.
    """

    first_rows: int
    last_rows: int
    most: float  # the final level, in standard deviations of the category's out-of-fold inputs


# A rare category has no embedding to identify it, but a rare text is identified by its topics.
FOR_LABELS, FOR_TEXT = Ramp(15, 60, 5.0), Ramp(1, 5, 3.0)


def blurred(inputs: Any, labels: NDArray[np.integer], salt: int, ramp: Ramp) -> Floats:
    """Return the out-of-fold target encodings `inputs` with noise added, to prevent leakage.

    `labels` has each row's category code. `ramp` sets the noise level from the category's number of
    rows, and `salt` seeds the noise.
    """
    counts = np.bincount(labels)[labels, None]
    deviations = inputs - sums_by(labels, inputs, 0)[labels] / counts
    spreads = np.sqrt(sums_by(labels, np.square(deviations), 0)[labels] / counts)
    sizes = noise_sizes(spreads, counts, ramp)
    return np.asarray(inputs + sizes * noise(np.arange(len(labels)), inputs.shape[1], salt))


def noise_sizes(spreads: Any, counts: Any, ramp: Ramp) -> Floats:
    return np.asarray(spreads * np.interp(counts, ramp[:2], (0, ramp.most)))


def noise(keys: NDArray[np.integer], width: int, salt: int) -> Floats:
    """Return uniform noise with mean 0 and variance 1, of shape (len(keys), width).

    It is a hash of each row's key and `salt`, so a row gets the same noise in every pass over the
    data.
    """
    bits = mixed(keys[:, None] * width + np.arange(width), salt) >> np.uint64(40)
    return np.asarray((bits / 2**24 - 0.5) * 12**0.5)


def sums_by(places: NDArray[np.integer], values: Any, n_places: int) -> Floats:
    """Return the sum of the rows of `values` in each group.

    `places` has each row's group index. The result has one row for each group, and at least
    `n_places` rows.
    """
    return np.column_stack([np.bincount(places, column, n_places) for column in values.T])
