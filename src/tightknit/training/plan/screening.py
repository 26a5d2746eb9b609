"""Screening a wide table for the numeric columns that have a nonlinear effect on the targets."""

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.data import is_sparse
from tightknit.core.missing_targets import filled
from tightknit.encoding.numbers import MOST_CURVES, affordable_curves
from tightknit.tables.rows import Rows, renumbered

_N_BINS = 12
_LEAST_CURVES = 16  # the fewest columns that get a curve, if so many need one
_MOST_CELLS = 1_000_000
_MOST_TARGETS = 8


def nonlinear_columns(
    rows: Rows, is_known: NDArray[np.bool_], are_classes: bool
) -> tuple[int, ...]:
    """Return the numeric columns that most need a piecewise-linear embedding.

    They are given as indices into `Table.numbers`. Only the targets of the rows marked in
    `is_known` are used. A table that is sparse, or has at most `MOST_CURVES` numeric columns, is
    not screened, and the result is empty.
    """
    numbers = rows.table.numbers
    if is_sparse(numbers) or numbers.shape[1] <= MOST_CURVES or not rows.y.names:
        return ()
    n_rows = (
        min(int(is_known.sum()), max(1000, _MOST_CELLS // numbers.shape[1])) // _N_BINS * _N_BINS
    )
    if not n_rows:
        return ()
    chosen = np.random.default_rng(0).permutation(np.flatnonzero(is_known))[:n_rows]
    values = rows.y.values[chosen, :_MOST_TARGETS]
    targets = np.column_stack([renumbered(c) for c in filled(values).T])
    if are_classes and values.shape[1] == 1:
        commonest = np.argsort(-np.bincount(targets[:, 0]))
        targets = targets == commonest[: min(_MOST_TARGETS, max(1, len(commonest) - 1))]
    targets = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-9)
    orders = np.argsort(numbers[chosen].T)
    line = np.arange(_N_BINS) - (_N_BINS - 1) / 2
    evidence = np.zeros(len(orders))
    for target in targets.T.astype(np.float32):
        means = target[orders].reshape(len(orders), _N_BINS, -1).mean(axis=2)
        bends = np.square(means).sum(axis=1) - np.square(means @ line) / (line @ line)
        evidence += bends * n_rows / _N_BINS
    by_chance = scipy.special.chdtri((_N_BINS - 2) * targets.shape[1], 0.1 / len(orders))
    n_found = np.sum(evidence > by_chance)
    n_curves = min(n_found, max(_LEAST_CURVES, affordable_curves(len(orders))))
    return tuple(np.argsort(-evidence)[:n_curves].tolist())
