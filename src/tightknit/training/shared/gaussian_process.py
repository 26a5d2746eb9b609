"""The Gaussian-process initialiser, which scales the initial weights by input length scales.

If all inputs start at the same scale, a network can fit a quickly varying target using the wrong
inputs, and never recover. Starting from a Gaussian process's length scales avoids this.
"""

from typing import NamedTuple

import numpy as np
import scipy

from tightknit.core.architecture import Architecture
from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, dense

_MOST_ROWS, _MOST_CELLS = 300, 5_000_000


class LengthScales(NamedTuple):
    """How quickly a target varies along each input, and how noisy it is."""

    rates: Floats  # the reciprocals of the length scales
    noise: float  # as a share of the variance

    @classmethod
    def flat(cls, data: DataSet) -> "LengthScales":
        """Return equal length scales for the standardised inputs, without using the targets."""
        X = _sample(data).features
        deviations = np.where(X.std(axis=0) > 0, X.std(axis=0), 1.0)
        return cls(X.shape[1] ** -0.5 / deviations, 1e-3)

    @classmethod
    def fit(cls, data: DataSet) -> "LengthScales":
        """Maximise a Gaussian process's marginal likelihood for the first target, on a sample."""
        if not len(known := np.flatnonzero(~np.isnan(data.targets[:, 0]))):
            return cls.flat(data)
        data = data if len(known) == len(data) else data.take(known)
        flat, sample = cls.flat(data), _sample(data)
        X, y = sample.features * flat.rates, sample.targets[:, 0] - sample.targets[:, 0].mean()
        gaps, (n_rows, n_inputs) = np.square(X[:, None] - X), X.shape

        def objective(logs: Floats) -> tuple[float, Floats]:
            kernel = np.exp(-gaps @ np.exp(2 * logs[1:]) / 2)
            factor = scipy.linalg.cho_factor(kernel + np.exp(logs[0]) * np.eye(n_rows))
            inverse = scipy.linalg.cho_solve(factor, np.eye(n_rows))
            variance = (weights := inverse @ y) @ y / n_rows + 1e-30
            pull = inverse - np.outer(weights, weights) / variance
            of_rates = -np.exp(2 * logs[1:]) * np.tensordot(pull * kernel, gaps, 2)
            gradient = np.r_[np.exp(logs[0]) * np.trace(pull), of_rates] / 2
            return n_rows * np.log(variance) / 2 + np.log(factor[0].diagonal()).sum(), gradient

        bounds, start = [(-12, 3)] + [(-4, 4)] * n_inputs, np.r_[-4, np.zeros(n_inputs)]
        options = {"maxiter": 60}
        logs = scipy.optimize.minimize(objective, start, jac=True, bounds=bounds, options=options).x
        noise = float(scipy.special.expit(logs[0]))
        return cls(flat.rates * np.exp(logs[1:]), max(noise, flat.noise))

    def first_theta(self, architecture: Architecture, data: DataSet, seed: int) -> Floats:
        """Return random initial weights, with each input's divided by its length scale.

        The biases centre each first-layer unit on a random row of `data`.
        """
        generator, theta = np.random.default_rng(seed), np.zeros(architecture.n_parameters)
        p, last = architecture.views(theta), architecture.n_layers - 1
        for (role, layer), view in p.items():
            size = len(view) ** -0.5 if role == "weights" else 0.3
            view[:] = generator.normal(scale=size * (0.1 if layer == last else 1), size=view.shape)
        if last:
            weights = p["weights", 0]
            weights *= len(weights) ** 0.5 * self.rates[:, None]
            if architecture.bias:
                rows = dense(data.features[generator.integers(len(data), size=len(weights.T))])
                p["bias", 0][:] -= np.sum(rows * weights.T, axis=1)
        return theta


def _sample(data: DataSet) -> DataSet:
    n_rows = min(_MOST_ROWS, int((_MOST_CELLS / data.features.shape[1]) ** 0.5))
    rows = data.take(np.sort(np.random.default_rng(0).permutation(len(data))[:n_rows]))
    return DataSet(dense(rows.features).astype(np.float64), rows.targets.astype(np.float64))
