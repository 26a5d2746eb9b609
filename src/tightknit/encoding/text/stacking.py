"""Stacking: ridge regressions whose out-of-fold predictions become inputs to the network."""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats

# The ridge predictions from a text are strong inputs, so they are scaled up by this factor.
SCORE_GAIN = 2.0
N_STACKING_FOLDS = 5

_STRENGTHS: Floats = np.exp2(np.arange(-2.0, 9, 2))  # ridge penalties, for rows of norm about 1
_MOST_STEPS, _TOLERANCE = 25, 5e-2  # More digits change no score on the benchmark tables.
_SYSTEMS_AT_A_TIME = 16


class Stacked(NamedTuple):
    """A cross-fitted ridge regression: its coefficients, intercepts and out-of-fold predictions."""

    slopes: NDArray[np.float32]  # (features, outputs): the mean of the folds' fits
    shifts: Floats
    out_of_fold: Floats  # (rows, outputs)


def cross_fitted(
    features: Any, codes: NDArray[np.integer], targets: Floats, weights: Floats, folds: Any
) -> Stacked:
    """Fit a cross-validated ridge regression, and return it with its out-of-fold predictions.

    One is fitted with each fold left out, and their coefficients are averaged. The penalty is the
    one with the least out-of-fold error. The features of row i are `features[codes[i]]`, so rows
    with the same text share them. Rows of weight zero play no part, and get the usual predictions.
    """
    is_known = weights > 0
    texts, places = np.unique(codes[is_known], return_inverse=True)
    known = features if len(texts) == features.shape[0] else features[texts]
    rows = _Rows(known, places, targets[is_known].T, weights[is_known])
    folds = folds[is_known] % N_STACKING_FOLDS
    present = np.unique(folds)
    duals, scores = np.zeros((2, len(_STRENGTHS), *rows.targets.shape), np.float32)
    for some in np.array_split(present, -(-len(present) * len(rows.targets) // _SYSTEMS_AT_A_TIME)):
        if len(some):
            more_duals, more_scores = rows.solved(folds == some[:, None])
            duals += more_duals
            scores += more_scores
    best = int(np.argmin(np.square(rows.targets - scores).sum(axis=1) @ rows.weights))
    slopes = np.asarray(rows.slopes(duals[best]) / len(present), np.float32)
    inputs = (features @ slopes)[codes].astype(np.float64)
    inputs += (shifts := -np.average(inputs, axis=0, weights=weights))
    inputs[is_known] = scores[best].T
    return Stacked(slopes, shifts, inputs)


class _Rows:
    """The rows of a ridge regression, which is solved in its dual form, with a value for each row.

    Every array has the rows as its last axis. `targets` has shape (outputs, rows).
    """

    def __init__(self, features: Any, codes: NDArray[np.intp], targets: Floats, weights: Floats):
        self._features, self._codes, self.targets, self.weights = features, codes, targets, weights
        ones, rows = np.ones(len(codes), np.float32), np.arange(len(codes))
        self._by_text = scipy.sparse.csr_array((ones, (codes, rows)))

    def slopes(self, duals: Any) -> Any:
        """Return the coefficients, of shape (features, systems), that dual solutions stand for."""
        return self._features.T @ (self._by_text @ duals.T)

    def solved(self, is_left_out: NDArray[np.bool_]) -> tuple[Any, Any]:
        """Fit without each fold, and return the sums of the dual solutions and of the predictions.

        `is_left_out` has shape (folds, rows), and a fit predicts only the rows that it left out.
        Both results have shape (strengths, outputs, rows). There is one linear system for each fold
        and output. The Lanczos method gives it a Krylov basis that serves every strength.
        """
        is_own = np.repeat(is_left_out, len(self.targets), axis=0)
        roots = np.sqrt(self.weights * ~is_own).astype(np.float32)
        shares = np.square(roots) / np.maximum(np.vecdot(roots, roots), 1e-30)[:, None]

        def centred(values: Any) -> Any:
            return values - np.vecdot(shares, values)[:, None]

        # Centre twice to remove rounding error, since the products assume a mean of exactly zero.
        wanted = np.tile(self.targets, (len(is_left_out), 1)).astype(np.float32, order="C")
        vector = roots * centred(centred(wanted))
        first = size = np.sqrt(np.vecdot(vector, vector))
        # The floor is for a target that is constant outside a fold, and leaves only rounding error.
        enough = np.maximum(_TOLERANCE * first, 1e-4 * len(self._codes) ** 0.5)
        # The basis is zero on the rows that are left out, so their predictions are kept there.
        bases = np.empty((len(roots), _MOST_STEPS, len(self._codes)), np.float32)
        tridiagonals = np.zeros((len(roots), _MOST_STEPS, _MOST_STEPS))
        previous, misses, n_steps = 0.0, first, 0
        coefficients = np.zeros((len(_STRENGTHS), len(roots), 0))
        while n_steps < _MOST_STEPS and (is_open := misses > enough).any():
            size, step, n_steps = size * is_open, n_steps, n_steps + 1
            vector *= (is_open / np.maximum(size, 1e-30))[:, None]
            by_text = np.ascontiguousarray((self._features @ self.slopes(roots * vector)).T)
            predicted = centred(by_text.take(self._codes, axis=1))
            bases[:, step] = np.where(is_own, predicted, vector)
            image = roots * predicted - size[:, None] * previous
            tridiagonals[:, step, step] = along = np.vecdot(image, vector)
            if step:
                tridiagonals[:, step, step - 1] = tridiagonals[:, step - 1, step] = size
            previous, vector = vector, (image - along[:, None] * vector) * is_open[:, None]
            size = np.sqrt(np.vecdot(vector, vector))
            shifts = _STRENGTHS[:, None, None, None] * np.eye(n_steps)
            inverses = np.linalg.inv(tridiagonals[:, :n_steps, :n_steps] + shifts)
            coefficients = first[:, None] * inverses[..., 0]
            misses = size * np.abs(coefficients[0, :, -1])  # the residual at the least strength
        both = coefficients.swapaxes(0, 1).astype(np.float32) @ bases[:, :n_steps]
        shape = len(is_left_out), len(self.targets), len(_STRENGTHS), -1
        duals, scores = ((both * f[:, None]).reshape(shape).sum(axis=0) for f in (roots, is_own))
        return duals.swapaxes(0, 1), scores.swapaxes(0, 1)
