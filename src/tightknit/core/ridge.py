"""Ridge regression in closed form, at many strengths for the cost of one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats

_MOST_WORK = 8e9  # multiply-adds, for the Gram matrix and its eigenvectors
_CELLS_AT_A_TIME = 1 << 19  # bounds the float64 temporaries


class Ridge:
    """Minimises the weighted sum of squared errors + strength * |slopes|^2."""

    def __init__(self, features: NDArray[Any], targets: NDArray[Any], weights: Floats) -> None:
        """Rows of weight zero cost nothing."""
        rows, width = np.flatnonzero(weights), features.shape[1] + targets.shape[1]
        pieces = np.array_split(rows, 1 + len(rows) * width // _CELLS_AT_A_TIME)
        self._centres, self._means = (
            sum(weights[piece] @ values[piece] for piece in pieces) / weights.sum()
            for values in (features, targets)
        )

        def centred(piece: NDArray[np.intp]) -> tuple[Floats, Floats]:
            roots = np.sqrt(weights[piece])[:, None]
            return roots * (features[piece] - self._centres), roots * (targets[piece] - self._means)

        if len(rows) >= features.shape[1]:
            gram: Any = 0.0
            moments: Any = 0.0
            for X, Y in map(centred, pieces):
                gram, moments = gram + X.T @ X, moments + X.T @ Y
            values, self._directions = np.linalg.eigh(gram)
            self._projections = self._directions.T @ moments
        else:
            X, Y = centred(rows)
            values, vectors = np.linalg.eigh(X @ X.T)
            self._directions, self._projections = X.T @ vectors, vectors.T @ Y
        self._values = np.maximum(values, 0)[:, None]

    def solve(self, strength: float) -> tuple[Floats, Floats]:
        """The slopes, (features, targets), and the intercepts."""
        slopes = self._directions @ (self._projections / (self._values + strength))
        return slopes, self._means - self._centres @ slopes

    def predict(self, features: NDArray[Any], strength: float) -> Floats:
        slopes, intercepts = self.solve(strength)
        return np.asarray(features @ slopes + intercepts)


def is_affordable(n_rows: int, n_features: int, n_targets: int) -> bool:
    side = min(n_rows, n_features)
    work = n_rows * n_features * (side + n_targets) + side**3
    return side > 0 and work <= _MOST_WORK and n_rows * (n_features + n_targets) <= 3e7
