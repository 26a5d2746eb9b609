"""The evidence that a column of whole numbers holds codes, such as store numbers, and not amounts.

An amount's effect changes gradually or in steps. A code's tends to lie above both its neighbours'
or below both. So the rise to each value is multiplied by the fall from it, each over about one
interval of a learned curve. On average, that product is the variance of the values' own effects.
It is zero at a step, and negative along a slope.

The two factors come from different halves of the folds. So noise adds nothing to the product, and
nor does a value whose rows are all in one group or one period of time, which new rows do not share.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.core.ridge import Ridge
from tightknit.encoding.block import TrainingTable
from tightknit.encoding.supervision import Supervision

_SAMPLE = 100  # rows, times the square root of the table's rows
_MOST_CELLS = 1e6  # in the sample
_MOST_WORK = 1e8  # multiply-adds, for the rough linear model
_Z_SCORES = 4.0, 6.0  # Between these, the evidence grows from none to full.
_SHARES = 0.002, 0.01  # the same for the values' own effects, as a share of the residual variance


class Evidence(NamedTuple):
    weight: float  # from 0 for an amount to 1 for a code
    variance: float  # of the values' own effects, summed over the outputs


class Roughness:
    """Measures the evidence for codes in some numeric columns, on a sample of the training rows.

    `columns` keeps those with more values than a one-hot column, since a curve can follow fewer
    however they jump. Those with the most values come first.
    """

    def __init__(self, training: TrainingTable, columns: list[int]) -> None:
        table, n_rows = training.table, len(training.table)
        self._n_knots = training.config.n_knots
        self._rows: slice | NDArray[np.intp] = slice(None)
        size = int(min(_SAMPLE * n_rows**0.5, _MOST_CELLS / table.numbers.shape[1]))
        if size < n_rows:
            self._rows = np.sort(np.random.default_rng(0).choice(n_rows, size, replace=False))
        folds, places, sizes = training.folds[self._rows], {}, {}
        halves = (np.cumsum(np.bincount(folds) > 0) % 2)[folds]
        numbers = dense(table.numbers[self._rows][:, table.numbers_at(columns)])
        for i, ranks in zip(columns, map(_ranks, np.ascontiguousarray(numbers.T)), strict=True):
            if (n_values := int(ranks.max()) + 1) > training.config.max_one_hot:
                places[i], sizes[i] = ranks, n_values
        self.columns = sorted(sizes, key=lambda i: -sizes[i])
        self._owners = np.repeat(np.arange(len(sizes)), [sizes[i] for i in self.columns])
        cells = np.empty((len(folds), len(sizes)), np.int32)
        for j, i in enumerate(self.columns):
            cells[:, j] = 2 * (self._owners.searchsorted(j) + places[i]) + halves
        # This matrix adds up the rows of each value in each half, for all the columns at once.
        starts = np.arange(len(folds) + 1, dtype=np.int32) * len(sizes)
        shape = 2 * len(self._owners), len(folds)
        self._adder = scipy.sparse.csc_array((np.ones(cells.size), cells.ravel(), starts), shape)

    def __call__(self, rows: Supervision, residuals: Floats) -> dict[int, Evidence]:
        """Return the evidence in `residuals`, for each column that has any."""
        return self._evidence(rows, residuals[self._rows])

    def shows_any(self, rows: Supervision) -> bool:
        """Return whether any column has evidence, in the residuals of a rough linear model.

        Most tables have no codes, and this spares them the regression on all the rows.
        """
        direct, targets = rows.direct[self._rows], rows.targets[self._rows]
        weights, n_inputs = rows.weights[self._rows], direct.shape[1]
        n_rows = min(200 + 20 * n_inputs, int((_MOST_WORK / n_inputs) ** 0.5))
        if not (self.columns and len(known := np.flatnonzero(weights))):
            return False
        some = known[:: 1 + len(known) // n_rows]
        slopes, intercepts = Ridge(direct[some], targets[some], weights[some]).solve(1.0)
        fitted = direct @ slopes.astype(direct.dtype) + intercepts
        return bool(self._evidence(rows, targets - fitted))

    def _evidence(self, rows: Supervision, residuals: Floats) -> dict[int, Evidence]:
        row_weights = rows.weights[self._rows]
        weighted = row_weights[:, None] * residuals
        terms = np.column_stack([row_weights, weighted])
        sums = (self._adder @ terms).reshape(-1, 2, terms.shape[1])
        total, noise, scale, n_values = self._products(sums)
        covariance = weighted.T @ residuals / max(row_weights.sum(), 1e-30)
        spread = np.trace(covariance) + 1e-30
        n_independent = spread**2 / (np.square(covariance).sum() + 1e-60)  # of the outputs
        # A value has two products of nearly the same rows, and its two noises are alike too.
        z_scores = total / np.sqrt(4 * noise / (n_independent + 1) + 1e-30)
        # It is a ratio of variances, whose logarithm is nearly normal even with few values.
        bend = np.sqrt(n_values + 1) / 2
        z_scores = bend * np.log1p(np.maximum(z_scores, 0) / bend)
        own = total / (scale + 1e-30)
        weights = np.interp(z_scores, _Z_SCORES, (0, 1)) * np.interp(own / spread, _SHARES, (0, 1))
        found = zip(self.columns, weights.tolist(), own.tolist(), strict=True)
        evidence = {i: Evidence(weight, variance) for i, weight, variance in found if weight > 0}
        # The ranks must agree on which columns they add up.
        return rows.others.ranks.agreed(evidence) if rows.others else evidence

    def _products(self, sums: Floats) -> list[Any]:
        """Return each column's sums of weighted products, noises and weights, and their count.

        `sums` has each value's weight and weighted residuals, as (values, halves, 1 + outputs).
        """
        is_in_both = (sums[:, 0, 0] > 0) & (sums[:, 1, 0] > 0)
        sums, owners = sums[is_in_both], self._owners[is_in_both]
        sizes, places = np.bincount(owners), np.arange(len(sums))
        stops, reaches = sizes.cumsum()[owners], (1 + sizes // self._n_knots)[owners]
        firsts = np.maximum(places - reaches, stops - sizes[owners])
        lasts = np.minimum(places + 1 + reaches, stops)
        running = np.concatenate([np.zeros((1, *sums.shape[1:])), sums.cumsum(axis=0)])
        rises, rise_errors, rise_noise = _differences(sums, running[:-1] - running[firsts])
        falls, fall_errors, fall_noise = _differences(sums, running[lasts] - running[1:])
        scales = 1 / np.sqrt(rise_errors * fall_errors[:, ::-1])
        products = np.einsum("vh,vho,vho->v", scales, rises, falls[:, ::-1])
        terms = products, rise_noise * fall_noise, scales[:, 0] + scales[:, 1], None
        return [np.bincount(owners, term, len(self.columns)) for term in terms]


def _differences(own: Floats, neighbours: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each value's mean residuals less its neighbours', in each half, from their sums.

    Also return those differences' variances for rows of unit noise, and the rows' actual noise. The
    noise is measured at each value by how the halves disagree, so extreme targets are no evidence.
    """
    first, second = (1 / np.maximum(sums[..., 0], 1e-30) for sums in (own, neighbours))
    means = own[..., 1:] * first[..., None] - neighbours[..., 1:] * second[..., None]
    errors, gaps = first + second, means[:, 0] - means[:, 1]
    return means, errors, np.einsum("vo,vo->v", gaps, gaps) / (errors[:, 0] + errors[:, 1])


def _ranks(numbers: NDArray[np.floating]) -> NDArray[np.intp]:
    """Return each whole number's place among the distinct ones. Missing values come last."""
    lowest, highest = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    if not float(highest) - float(lowest) < 8 * len(numbers):
        return np.unique(numbers, return_inverse=True)[1]
    # Counting is several times quicker than sorting.
    offsets = np.fmin(numbers - lowest, highest - lowest + 1).astype(np.intp)
    return np.asarray((np.cumsum(np.bincount(offsets) > 0) - 1)[offsets])
