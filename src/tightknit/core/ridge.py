"""Closed-form ridge regression, at many regularisation strengths for the cost of one."""

from collections.abc import Callable
from functools import partial
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse

_MOST_WORK = 8e9  # multiply-adds, for the Gram matrix and its eigenvectors
_KRYLOV_STEPS, _MOST_KRYLOV_VALUES = 20, 1e8
_CELLS_AT_A_TIME, _LEAST_ROWS = 1 << 16, 1024  # keeps the float64 temporaries in cache


class Ridge:
    """Weighted ridge regression, solved through one eigendecomposition of the Gram matrix.

    It minimises the weighted sum of squared errors + strength * |slopes|^2.
    """

    def __init__(self, features: NDArray[Any], targets: NDArray[Any], weights: Floats) -> None:
        """Decompose the Gram matrix. Rows of weight zero are skipped, and so cost nothing."""
        rows, n_features = np.flatnonzero(weights), features.shape[1]
        is_tall, size = len(rows) >= n_features, _rows_at_a_time(n_features + targets.shape[1])
        pieces = np.array_split(rows, -(-len(rows) // size) if is_tall else 1)
        # The first piece's means are near enough to the true ones to avoid cancellation, and the
        # sums are corrected afterwards. So the rows are read only once.
        self._centres, self._means = (
            np.average(values[pieces[0]], 0, weights[pieces[0]]) for values in (features, targets)
        )

        def centred(piece: NDArray[np.intp]) -> tuple[Floats, Floats, Floats]:
            roots = np.sqrt(weights[piece])
            X, Y = features[piece].astype(np.float64), targets[piece] - self._means
            X -= self._centres
            X *= roots[:, None]
            return roots, X, Y * roots[:, None]

        if is_tall:
            sums: list[Any] = [0.0] * 4
            for roots, X, Y in map(centred, pieces):
                sums = list(map(iadd, sums, (X.T @ X, X.T @ Y, roots @ X, roots @ Y)))
            gram, moments, x_sums, y_sums = sums
            x_shift, y_shift = x_sums / weights.sum(), y_sums / weights.sum()
            self._centres, self._means = self._centres + x_shift, self._means + y_shift
            values, self._directions = np.linalg.eigh(gram - np.outer(x_sums, x_shift))
            self._projections = self._directions.T @ (moments - np.outer(x_sums, y_shift))
        else:
            _, X, Y = centred(rows)
            values, vectors = np.linalg.eigh(X @ X.T)
            self._directions, self._projections = X.T @ vectors, vectors.T @ Y
        self._values = np.maximum(values, 0)[:, None]

    def refit(self, features: NDArray[Any], targets: Floats, weights: Floats) -> None:
        """Change the targets, and keep the decomposition, which must be of these same features.

        There must be at least as many rows as features.
        """
        self._means = np.average(targets, 0, weights)
        moments = features.T @ (weights[:, None] * (targets - self._means))
        self._projections = self._directions.T @ moments

    def solve(self, strength: float) -> tuple[Floats, Floats]:
        """Return the coefficients, of shape (features, targets), and the intercepts."""
        slopes = self._directions @ (self._projections / (self._values + strength))
        return slopes, self._means - self._centres @ slopes

    def predict(self, features: NDArray[Any], strength: float) -> Floats:
        slopes, intercepts = self.solve(strength)
        size = _rows_at_a_time(len(slopes))
        pieces = (features[first : first + size] for first in range(0, features.shape[0], size))
        return np.asarray(
            np.vstack([slopes[:0], *(piece @ slopes for piece in pieces)]) + intercepts
        )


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


class RidgeByTarget(Ridge):
    """Ridge regression where some targets are missing. Each is fitted to the rows that have it."""

    def __init__(
        self, kind: type[Ridge], features: Any, targets: NDArray[Any], weights: Floats
    ) -> None:
        self._n_features, self._fits = features.shape[1], list[Ridge | None]()
        for column in targets.T:
            own = np.where(np.isnan(column), 0, weights)
            values = np.nan_to_num(column)[:, None]
            self._fits.append(kind(features, values, own) if own.any() else None)

    def solve(self, strength: float) -> tuple[Floats, Floats]:
        flat = np.zeros((self._n_features, 1)), np.zeros(1)
        lines = [fit.solve(strength) if fit else flat for fit in self._fits]
        slopes, intercepts = map(np.hstack, zip(*lines, strict=True))
        return slopes, intercepts


def _rows_at_a_time(width: int) -> int:
    return max(_LEAST_ROWS, _CELLS_AT_A_TIME // max(1, width))


def affordable_ridge(
    features: Any, n_targets: int, has_gaps: bool = False
) -> Callable[[Any, NDArray[Any], Floats], Ridge] | None:
    """Return `Ridge` if the features are dense and it is affordable, or else `KrylovRidge`.

    Return None if that too would cost too much, or if it does not suit the data: it needs more than
    100 features, and at most 10 targets. With `has_gaps`, each target is fitted by itself.
    """
    n_rows, n_features = features.shape
    if has_gaps:
        is_cheap = n_targets * n_rows * n_features * min(n_rows, n_features) <= 4 * _MOST_WORK
        kind: Any = affordable_ridge(features, 1) if is_cheap else None
        return kind and partial(RidgeByTarget, kind)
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
