"""What a regressor stores for `return_std`: the noise variance, and clusters of training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse
from tightknit.core.missing_targets import are_scarce
from tightknit.runtime.stored_names import stored

_MOST_ROWS, _MOST_INPUTS, _MOST_CENTRES = 2000, 32, 32
_LEAST_ROWS_A_CENTRE = 5  # so that no cluster centre discloses a single row
# Centres and the radius are rounded, or they could be solved for a mostly empty column's one value.
_CENTRE_STEP, _RADIUS_STEP = 1 / 32, 1 / 256
_ROWS_A_LEVEL, _MOST_LEVELS = 300, 8


@stored("noise", "levels variances")
@dataclass(frozen=True)
class Noise:
    """One encoded target's noise variance, as a piecewise-linear function of the prediction."""

    levels: Floats
    variances: Floats

    @classmethod
    def fit(cls, predicted: Floats, squares: Floats, weights: Floats) -> "Noise":
        """Return the noise in these squared residuals. If they are scarce, it is a constant's."""
        if are_scarce(squares):
            return cls(np.zeros(1), np.ones(1))
        is_known = ~np.isnan(squares)
        predicted, squares, weights = predicted[is_known], squares[is_known], weights[is_known]
        n_levels = int(np.clip(len(predicted) // _ROWS_A_LEVEL, 1, _MOST_LEVELS))
        runs = np.array_split(np.argsort(predicted), n_levels)
        levels = np.array([np.average(predicted[rows], weights=weights[rows]) for rows in runs])
        variances = np.array([np.average(squares[rows], weights=weights[rows]) for rows in runs])
        # Shrink towards the mean variance, so that no bin's variance is zero.
        return cls(levels, 0.95 * variances + 0.05 * variances.mean())

    def at(self, predicted: Floats) -> Floats:
        return np.asarray(np.interp(predicted, self.levels, self.variances))


@stored("neighbourhood", "inputs weights centres radius")
@dataclass(frozen=True)
class Neighbourhood:
    """Clusters of the training rows, for measuring how far a new row is from the training data.

    Distances use only the most important encoded inputs, weighted by their importance.
    """

    inputs: NDArray[np.intp]
    weights: Floats
    centres: NDArray[np.floating]  # (clusters, inputs), weighted. Sparse rows have only 0.
    radius: float = 0.0  # 99% of the training rows lie within this distance of a centre

    @classmethod
    def fit(cls, features: Any, importances: Floats) -> "Neighbourhood":
        """Cluster a sample of the rows by k-means. `importances` has one for each direct input."""
        generator = np.random.default_rng(0)
        sample = features[generator.permutation(features.shape[0])[:_MOST_ROWS]]
        inputs = np.argsort(-importances, kind="stable")[: _MOST_INPUTS * (not is_sparse(sample))]
        weights = np.sqrt(importances[inputs] / (importances[inputs].sum() or 1))
        centres: NDArray[np.floating] = np.empty((0, 0))
        if len(inputs):
            points = sample[:, inputs] * weights
            centres = points[: int(np.clip(len(points) // 15, 1, _MOST_CENTRES))]
            for _ in range(4):
                nearest = _squared_distances(points, centres).argmin(axis=1)
                counts = np.bincount(nearest)
                kept = np.flatnonzero(counts >= min(_LEAST_ROWS_A_CENTRE, counts.max()))
                centres = np.array([points[nearest == k].mean(axis=0) for k in kept])
            steps = _CENTRE_STEP * np.where(weights > 0, weights, 1)
            centres = np.round(centres / steps) * steps
        centres = centres.astype(np.float32)
        radius = np.quantile(cls(inputs, weights, centres).beyond(sample), 0.99)
        return cls(inputs, weights, centres, float(np.ceil(radius / _RADIUS_STEP) * _RADIUS_STEP))

    def beyond(self, features: Any) -> Floats:
        """Return how far each row lies outside the clusters."""
        if is_sparse(features):
            squares = np.asarray((features * features).sum(axis=1)).ravel()
        elif len(self.inputs):
            points = features[:, self.inputs] * self.weights
            squares = _squared_distances(points, self.centres).min(axis=1)
        else:
            squares = np.zeros(len(features))
        return np.asarray(np.maximum(np.sqrt(squares) - self.radius, 0), np.float64)


@stored("uncertainty", "noises spreads neighbourhood draws")
@dataclass(frozen=True)
class Uncertainty:
    """The fitted quantities from which a regressor computes its predictive variance."""

    noises: tuple[Noise, ...]  # of each target
    spreads: Floats  # the encoded targets' standard deviations
    neighbourhood: Neighbourhood
    # Under the marginal likelihood, each member's (draws, parameters) of deviations from theta.
    draws: tuple[Floats, ...] = ()

    def is_sound(self, n_targets: int, n_direct: int, sizes: list[int]) -> bool:
        """Return whether the arrays' shapes match a model whose members have `sizes` parameters."""
        near = self.neighbourhood
        return (
            len(self.noises) == len(self.spreads) == n_targets
            and all(0 <= i < n_direct for i in near.inputs)
            and near.centres.shape[1:] == near.weights.shape == near.inputs.shape
            and [draws.shape[1] for draws in self.draws] in ([], sizes)
        )


def _squared_distances(points: Floats, centres: NDArray[np.floating]) -> Floats:
    return np.asarray(scipy.spatial.distance.cdist(points, centres, "sqeuclidean"))
