"""A robust whitening of rows, which anomalies among them do not distort."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.stored_names import stored

_N_STEPS = 8
_MOST_CELLS = 2_000_000


@stored("whitening", "centre matrix")
@dataclass(frozen=True)
class Whitening:
    """An affine map under which the usual rows' coordinates have a mean square of about 1."""

    centre: Floats
    matrix: Floats

    def __call__(self, points: Floats) -> Floats:
        return (points - self.centre) @ self.matrix

    def is_sound(self, width: int) -> bool:
        return self.centre.shape == (width,) and self.matrix.shape == (width, width)


def fit_whitening(
    points: Floats, least_variances: Floats, trimmed: float, power: float
) -> tuple[Whitening, NDArray[np.bool_]]:
    """Return a whitening of the most central rows, and a mask of those rows.

    They are found as for the minimum covariance determinant: the share `trimmed` that is farthest
    by Mahalanobis distance is left out, and the covariance is estimated again. A `power` of 0.5
    whitens fully, and a lower one keeps the main directions longer than the rest.
    """
    stride = 1 + min(points.size // _MOST_CELLS, len(points) // (20 * points.shape[1]))
    sample, is_kept = points[::stride], np.ones(len(points[::stride]), bool)
    # With few rows for each coordinate, the least variances are too low by chance.
    floor = np.diag(least_variances + min(1.0, points.shape[1] / len(sample)) ** 2)
    for steps_left in reversed(range(_N_STEPS if trimmed else 1)):
        centre = sample[is_kept].mean(axis=0)
        offsets = sample[is_kept] - centre
        covariance = offsets.T @ offsets / len(offsets) + floor
        covariance += 1e-12 * np.diag(covariance.diagonal())  # so that rounding leaves it definite
        if steps_left:
            is_kept = _are_central(sample - centre, covariance, trimmed)
    variances, directions = np.linalg.eigh(covariance)
    variances = np.maximum(variances, least_variances.min())
    gains = variances**-power / np.sqrt(np.mean(variances ** (1 - 2 * power)))
    whitening = Whitening(centre, directions * gains @ directions.T)
    return whitening, _are_central(points - centre, covariance, trimmed)


def _are_central(offsets: Floats, covariance: Floats, trimmed: float) -> NDArray[np.bool_]:
    whitened = scipy.linalg.solve_triangular(np.linalg.cholesky(covariance), offsets.T, lower=True)
    distances = np.einsum("ij,ij->j", whitened, whitened)
    return np.asarray(distances <= np.quantile(distances, 1 - trimmed))
