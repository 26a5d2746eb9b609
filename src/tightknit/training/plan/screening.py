"""Finding, among very many columns, those on which the targets depend other than in a line."""

import numpy as np
import scipy

from tightknit.core.data import is_sparse
from tightknit.encoding.numbers import MOST_CURVES, affordable_curves
from tightknit.model.recipe import Recipe
from tightknit.model.task import Classification, Task
from tightknit.tables.rows import Rows, renumbered

_N_BINS = 12
_LEAST_CURVES = 16  # that are given, if so many columns need one
_MOST_CELLS = 1_000_000
_MOST_TARGETS = 8


def bending_columns(rows: Rows, recipe: Recipe, task: Task) -> tuple[int, ...]:
    """Their places in `Table.numbers`. Chance alone seldom names one, so none flatters the fit."""
    numbers, style = rows.table.numbers, recipe.style
    if not style.n_knots or is_sparse(numbers) or numbers.shape[1] <= MOST_CURVES:
        return ()
    n_rows = min(len(rows), max(1000, _MOST_CELLS // numbers.shape[1])) // _N_BINS * _N_BINS
    if not n_rows:
        return ()
    chosen = np.random.default_rng(0).permutation(len(rows))[:n_rows]
    targets = np.column_stack([renumbered(c) for c in rows.y.values[chosen, :_MOST_TARGETS].T])
    if isinstance(task, Classification) and not task.multilabel:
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
