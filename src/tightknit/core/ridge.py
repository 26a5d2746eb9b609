"""Closed-form ridge regression, at many regularisation strengths for the cost of one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse

_MOST_WORK = 8e9  # multiply-adds, for the Gram matrix and its eigenvectors
_KRYLOV_STEPS, _MOST_KRYLOV_VALUES = 20, 1e8
_CELLS_AT_A_TIME = 1 << 19  # bounds the float64 temporaries


class Ridge:
    """Weighted ridge regression, solved through one eigendecomposition of the Gram matrix.

    It minimises the weighted sum of squared errors + strength * |slopes|^2.
    """

    def __init__(self, features: NDArray[Any], targets: NDArray[Any], weights: Floats) -> None:
        """Decompose the Gram matrix. Rows of weight zero are skipped, and so cost nothing."""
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
        """Return the coefficients, of shape (features, targets), and the intercepts."""
        slopes = self._directions @ (self._projections / (self._values + strength))
        return slopes, self._means - self._centres @ slopes

    def predict(self, features: NDArray[Any], strength: float) -> Floats:
        slopes, intercepts = self.solve(strength)
        return np.asarray(features @ slopes + intercepts)


class KrylovRidge(Ridge):
    """Approximate ridge regression, for features that are sparse or too many for a Gram matrix.

    The coefficients are restricted to the small Krylov subspace that conjugate gradients would
    search, which is the same at every regularisation strength.
    """

    def __init__(self, features: Any, targets: NDArray[Any], weights: Floats) -> None:
        dtype, shares = features.dtype, weights / weights.sum()
        self._centres, self._means = (
            np.asarray(shares.astype(dtype) @ features, float),
            shares @ targets,
        )

        def moments(values: Floats) -> Floats:
            weighted = weights[:, None] * values
            return np.asarray(
                features.T @ weighted.astype(dtype) - np.outer(self._centres, weighted.sum(axis=0))
            )

        first = block = moments(targets - self._means)
        basis, images = np.empty((2, features.shape[1], 0))
        for _ in range(_KRYLOV_STEPS):
            size = np.linalg.norm(block)
            for _ in range(2):  # one Gram-Schmidt pass leaves too much rounding error
                block = block - basis @ (basis.T @ block)
            vectors, sizes, _ = np.linalg.svd(block, full_matrices=False)
            if not (vectors := vectors[:, sizes > 1e-5 * size]).size:
                break
            block = moments(features @ vectors.astype(dtype) - self._centres @ vectors)
            basis, images = np.hstack([basis, vectors]), np.hstack([images, block])
        values, rotation = np.linalg.eigh(basis.T @ images)
        self._directions, self._values = basis @ rotation, np.maximum(values, 0)[:, None]
        self._projections = self._directions.T @ first


def affordable_ridge(features: Any, n_targets: int) -> type[Ridge] | None:
    """Return `Ridge` if the features are dense and it is affordable, or else `KrylovRidge`.

    Return None if that too would cost too much, or if it does not suit the data: it needs more than
    100 features, and at most 10 targets.
    """
    n_rows, n_features = features.shape
    if not is_sparse(features) and is_affordable(n_rows, n_features, n_targets):
        return Ridge
    n_values = features.nnz if is_sparse(features) else n_rows * n_features
    is_cheap = n_values * n_targets <= _MOST_KRYLOV_VALUES and n_features * n_targets <= 300_000
    return KrylovRidge if is_cheap and n_targets <= 10 and n_features > 100 else None


def is_affordable(n_rows: int, n_features: int, n_targets: int) -> bool:
    """Return whether exact ridge regression on this data is within the work and size limits."""
    side = min(n_rows, n_features)
    work = n_rows * n_features * (side + n_targets) + side**3
    return side > 0 and work <= _MOST_WORK and n_rows * (n_features + n_targets) <= 3e7
