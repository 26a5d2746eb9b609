"""Stacking: ridge regressions whose out-of-fold predictions become inputs to the network."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats

# The ridge predictions from a text are strong inputs, so they are scaled up by this factor.
SCORE_GAIN = 2.0

_STRENGTHS: Floats = np.exp2(np.arange(-2.0, 9, 2))  # ridge penalties, for rows of norm about 1
_MOST_STEPS, _TOLERANCE = 25, 1e-2
_COLUMNS_AT_A_TIME = 32


class Stacked(NamedTuple):
    """A cross-fitted ridge regression: its coefficients, intercepts and out-of-fold predictions."""

    slopes: NDArray[np.float32]  # (features, outputs): the mean of the folds' fits
    shifts: Floats
    out_of_fold: Floats  # (rows, outputs)


def n_folds_for(n_outputs: int) -> int:
    return 10 if n_outputs <= 3 else 5


def cross_fitted(
    features: Any, codes: NDArray[np.integer], targets: Floats, weights: Floats, folds: Any
) -> Stacked:
    """Fit a cross-validated ridge regression, and return it with its out-of-fold predictions.

    One is fitted with each fold left out, and their coefficients are averaged. The penalty is the
    one with the least out-of-fold error. The features of row i are `features[codes[i]]`, so rows
    with the same text share them. Rows of weight zero play no part, and get the usual predictions.
    """
    if not (is_known := weights > 0).all():
        texts, known = np.unique(codes[is_known], return_inverse=True)
        ridge = cross_fitted(
            features[texts], known, *(x[is_known] for x in (targets, weights, folds))
        )
        scores = (features @ ridge.slopes)[codes] + ridge.shifts
        scores[is_known] = ridge.out_of_fold
        return ridge._replace(out_of_fold=scores)
    (n_rows, n_outputs), rows = targets.shape, np.arange(len(codes))
    folds = folds % n_folds_for(n_outputs)
    gather = scipy.sparse.csr_array(
        (np.ones(n_rows, np.float32), (codes, rows)), (features.shape[0], n_rows)
    )
    duals = np.zeros((len(_STRENGTHS), features.shape[0], n_outputs), np.float32)
    scores = np.zeros((len(_STRENGTHS), n_rows, n_outputs))
    present = np.unique(folds)
    for some in np.array_split(present, -(-len(present) * n_outputs // _COLUMNS_AT_A_TIME)):
        # Solve one column for each fold and output, giving that fold's own rows zero weight.
        is_own = np.repeat(folds[:, None] == some, n_outputs, axis=1)
        roots = np.sqrt(weights[:, None] * ~is_own).astype(np.float32)
        shares = np.square(roots) / np.maximum(np.square(roots).sum(axis=0), 1e-30)

        def centred(values: Any, shares: Any = shares) -> Any:
            return values - np.einsum("ij,ij->j", shares, values)

        def predicted(dual: Any, roots: Any = roots) -> Any:
            return centred((features @ (features.T @ (gather @ (roots * dual))))[codes])

        def product(dual: Any, roots: Any = roots) -> Any:
            return roots * predicted(dual)

        # Centre twice to remove rounding error, since the products assume a mean of exactly zero.
        wanted = roots * centred(centred(np.tile(targets, len(some)).astype(np.float32)))
        solutions = _shifted_solutions(product, wanted, _STRENGTHS)
        for k, dual in enumerate(solutions):
            scores[k] += (predicted(dual) * is_own).reshape(n_rows, len(some), -1).sum(axis=1)
            duals[k] += gather @ (roots * dual).reshape(n_rows, len(some), -1).sum(axis=1)
    errors = [weights @ np.square(targets - tried).sum(axis=1) for tried in scores]
    best = int(np.argmin(errors))
    slopes = features.T @ duals[best] / len(present)
    shifts = -np.average((features @ slopes)[codes], axis=0, weights=weights)
    return Stacked(np.asarray(slopes, np.float32), shifts, scores[best])


def _shifted_solutions(product: Callable[[Any], Any], wanted: Any, shifts: Floats) -> Any:
    """Solve the linear system (A + shift * I) x = wanted, for several shifts at once.

    `product` multiplies by the matrix A, and each column of `wanted` is a separate right-hand side.
    The shifts must be in ascending order. Conjugate gradients run on the smallest, and the others
    reuse its matrix products (multi-shift CG; Jegerlehner, 1996).
    """
    extra = (shifts - shifts[0]).astype(np.float32)[:, None, None]
    residual, solutions = wanted.copy(), np.zeros((len(shifts), *wanted.shape), np.float32)
    directions, square = solutions + wanted, np.einsum("ij,ij->j", wanted, wanted)
    # Each shift's residual is `scales` times the first's. `ratios` is that scale's latest factor.
    scales = ratios = np.ones((len(shifts), 1, wanted.shape[1]), np.float32)
    beta_over_alpha = np.zeros_like(square)
    # The floor is for a target that is constant outside a fold, which leaves only rounding error.
    enough = np.maximum(_TOLERANCE**2 * square, 1e-8 * len(wanted))
    for _ in range(_MOST_STEPS):
        if not (is_open := square > enough).any():
            break
        image = product(directions[0]) + np.float32(shifts[0]) * directions[0]
        alpha = is_open * square / np.maximum(np.einsum("ij,ij->j", directions[0], image), 1e-30)
        ratios = 1 / (1 + extra * alpha + alpha * beta_over_alpha * (1 - ratios))
        solutions += alpha * ratios * directions
        residual -= alpha * image
        before, square, scales = square, np.einsum("ij,ij->j", residual, residual), scales * ratios
        beta = is_open * square / np.maximum(before, 1e-30)
        directions *= beta * ratios * ratios
        directions += scales * residual
        beta_over_alpha = beta / np.maximum(alpha, 1e-30)
    return solutions
