"""Fitting one column's target encoding, from rows in memory and from a stream."""

from collections.abc import Collection
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.categories import Vocabulary
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.target_encoding.codes import (
    CodeColumn,
    CodeCurve,
)
from tightknit.encoding.target_encoding.roughness import Evidence
from tightknit.encoding.target_encoding.sums import (
    N_STREAM_FOLDS,
    CategorySums,
    are_common,
    are_spread,
)
from tightknit.runtime.ranks import Ranks
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.table import Categories, Table

Indices = NDArray[np.intp]

_STRENGTHS: Floats = np.exp2(np.arange(-7.0, 12))  # shrinkage, as pseudo-counts of rows
_LEAST_RELIABILITY = 0.15  # the mean factor on a column's category means, below which it is idle
_ROWS_FOR_STRENGTH = 100_000
_LONGEST_LABEL = 200  # the most characters in a category that is added from outside the sample
_ENOUGH_ROWS = 50  # Once a category has this many sampled rows, the rest of the table adds little.


class ColumnEncoding:
    """The state of one column's target encoding while it is being fitted.

    Each category has a row of sums: its total weight, then its weighted residual for each output.
    """

    def __init__(self, column: Categories, sums: CategorySums, rows: Supervision) -> None:
        self._column, self._sums, self._rows = column, sums, rows
        self._labels: Collection[str | None] = None, *column.labels
        self._counts = np.bincount(sums.places[rows.is_known], minlength=len(self._labels))
        self._places = sums.places
        self.inputs = np.zeros_like(rows.targets)  # out of fold
        self.by_fold: Floats | None = None
        self.weight = 1.0  # the share of the categories that are encoded, commonest first

    @property
    def has_rare_labels(self) -> bool:
        return bool(np.mean(self._counts[self._sums.places] < _ENOUGH_ROWS) > 0.01)

    def fit(self, residuals: Floats) -> Floats:
        """Refit the target encoding, and return what is then left unexplained.

        The rows' out-of-fold encodings are subtracted from `residuals`, both before and after.
        """
        residuals = residuals + self.inputs
        self._amounts = self._rows.weighted(residuals)
        self._shrink(*self._sums.out_of_fold(self._amounts, len(self._labels)), residuals)
        return residuals - self.inputs

    def of(self, column: Categories) -> Floats:
        return self.values[self.vocabulary.places(column)]

    def curve(self, table: Table) -> Floats | float:
        """Return the part of the column's effect on each row that is not encoded."""
        return 0.0

    def of_all_rows(self) -> Floats:
        """Return each row's input, which is out-of-fold for a rarer category's training rows."""
        if self.by_fold is not None:
            folds = self._sums.folds % N_STREAM_FOLDS
            inputs = self.by_fold[folds, self.vocabulary.places(self._column)]
            return np.where(self._rows.is_known[:, None], inputs, self.of(self._column))
        sums, places = self._sums, self._sums.places
        inputs = shrunk_means(sums.out_of_half(self._amounts, len(self._labels))[1], self._strength)
        is_usual = are_common(sums.is_halved, self._counts[places], self._strength)
        is_usual |= ~self._rows.is_known | (~self._is_kept[places] & (self.weight < 1))
        return np.where(is_usual[:, None], self.of(self._column), inputs)

    @property
    def is_full(self) -> bool:
        """Whether the memory limit has probably excluded some categories that are worth encoding.

        A category is worth encoding if it has several rows.
        """
        return 4 * len(self.vocabulary) > len(self._index) >= self._most_labels

    def begin_stream(self, most_cells: int) -> None:
        # A category that only held-out rows have must wait for room, as a new row's would.
        is_present, width = self._counts > 0, 1 + self.inputs.shape[1]
        self._index = {label: i for i, label in enumerate(compress(self._labels, is_present))}
        self._places = np.maximum(np.cumsum(is_present) - 1, 0)[self._sums.places]
        self._labels, self._counts = self._index, self._counts[is_present]
        self._most_labels = max(len(self._index), most_cells // (N_STREAM_FOLDS * width))
        # An extra first slot takes the categories that do not fit. An extra column counts rows.
        self._stream = np.zeros((N_STREAM_FOLDS, 1 + len(self._index), 1 + width))

    def add(self, column: Categories, folds: Indices, rows: Supervision, residuals: Floats) -> None:
        places = self._admitted([*column.labels, None])[column.codes]
        values = np.column_stack([rows.weighted(residuals), rows.is_known])
        np.add.at(self._stream, (folds, places), values)

    def end_stream(self, ranks: Ranks, folds: Indices, residuals: Floats) -> None:
        """Finish a pass over the streamed rows, and refit the encoding to the whole table.

        The per-category sums from every MPI rank are merged with those of the in-memory sample.
        `folds` and `residuals` are those of the sample's rows.
        """
        shares = ranks.gathered((list(self._index), self._stream))
        if len(shares) > 1:  # in the first rank's order, so that all agree
            self._labels = self._index = {label: i for i, label in enumerate(shares[0][0])}
            self._stream = np.zeros_like(shares[0][1])
            for labels, sums in shares:
                places = self._admitted(labels)
                self._stream[:, places] += sums[:, 1 : 1 + len(labels)]
        sums, folds = self._stream[:, 1 : 1 + len(self._index)], folds % N_STREAM_FOLDS
        counts = np.pad(self._counts, (0, len(self._index) - len(self._counts)))
        self._counts, sums = counts + sums[:, :, -1].sum(axis=0).astype(np.intp), sums[:, :, :-1]
        np.add.at(sums, (folds, self._places), self._rows.weighted(residuals))
        without = (totals := sums.sum(axis=0)) - sums
        self._shrink(totals, without[folds, self._places], residuals)
        is_spread = are_spread(sums[:, :, 0] > 0)
        for half in (0, 1):
            without[half::2, is_spread] = sums[1 - half :: 2, is_spread].sum(axis=0)
        is_common = are_common(is_spread, self._counts, self._strength)
        without[:, is_common] = totals[is_common]
        by_fold = shrunk_means(without[:, self._is_kept], self._strength).astype(np.float32)
        self.by_fold = np.pad(by_fold, ((0, 0), (0, 1), (0, 0)))

    def _admitted(self, labels: list[str | None]) -> Indices:
        """Return each category's index in the array of sums over the streamed rows.

        A new category is added if the memory limit allows. Otherwise it gets the spare index 0.
        """
        for label in labels:
            is_new = label not in self._index and len(label or "") <= _LONGEST_LABEL
            if is_new and len(self._index) < self._most_labels:
                self._index[label] = len(self._index)
        if (n_lacking := 1 + len(self._index) - self._stream.shape[1]) > 0:
            n_more = max(n_lacking, self._stream.shape[1] // 4)
            self._stream = np.pad(self._stream, ((0, 0), (0, n_more), (0, 0)))
        return np.array([1 + self._index.get(label, -1) for label in labels])

    def _shrink(self, totals: Floats, others: Floats, residuals: Floats) -> None:
        """Set the encodings, under the shrinkage strength with the least out-of-fold error.

        `totals` has each category's total weight and weighted residuals. `others` has the same sums
        for each row's category, without that row's fold.
        """
        some = slice(None, None, 1 + len(residuals) // _ROWS_FOR_STRENGTH)
        weights, counts, sums = self._rows.weights[some], others[some, 0], others[some, 1:]
        terms = [weights * np.einsum("ij,ij->i", sums, x) for x in (residuals[some], sums)]
        # Rows whose categories have nearly the same weight are shrunk alike, so add them up first.
        bins = (32 * np.log2(1 + np.maximum(counts, 0) / _STRENGTHS[0])).astype(np.intp)
        along, squares, sizes, n_rows = (np.bincount(bins, x) for x in (*terms, counts, None))
        factors = 1 / (np.maximum(sizes, 0) / np.maximum(n_rows, 1) + _STRENGTHS[:, None])
        errors = np.vecdot(factors, factors * squares - 2 * along)  # up to a constant
        strength = float(_STRENGTHS[np.argmin(errors)])
        self._is_kept = is_kept = self._counts >= LEAST_HOLDERS
        # A member would magnify encodings that are shrunk to almost nothing, and then overrate the
        # model's, which may be shrunk less. So they are made exactly zero.
        kept = self._counts[is_kept]
        is_idle = kept @ (kept / (kept + strength)) < _LEAST_RELIABILITY * kept.sum()
        self._strength = strength = np.inf if is_idle else strength
        self.inputs = shrunk_means(others, strength)
        if self.weight < 1:
            n_encoded = int(np.ceil(self.weight * is_kept.sum()))
            is_kept[np.argsort(-self._counts, kind="stable")[n_encoded:]] = False
            self.inputs[~is_kept[self._places]] = 0
        self.vocabulary = Vocabulary(tuple(compress(self._labels, is_kept)))
        self.values = np.pad(shrunk_means(totals[is_kept], strength), ((0, 1), (0, 0)))


class CodeEncoding(ColumnEncoding):
    """The state of a numeric column's target encoding, which grows with the evidence for codes.

    Weak evidence means that fewer codes are encoded. Smaller encodings would not do: a member would
    learn to magnify its fold's, and then overrate the model's, which have more evidence.
    """

    def __init__(
        self,
        column: Categories,
        sums: CategorySums,
        rows: Supervision,
        numbers: CodeColumn,
        least_weight: float,
    ) -> None:
        super().__init__(column, sums, rows)
        self._numbers, self._least_weight = numbers, least_weight
        self._smooth_part: Floats | float = 0.0

    def fit(self, residuals: Floats) -> Floats:
        numbers, effects = self._numbers, residuals + self._smooth_part + self.inputs
        evidence = numbers.roughness(self._rows, effects).get(numbers.position, Evidence(0.0, 0.0))
        self.weight = max(evidence.weight, self._least_weight)
        self.inputs, self._smooth_part = np.zeros_like(effects), 0.0
        if not self.weight:
            return effects
        self._curve = CodeCurve(numbers, self._rows, effects, evidence.variance)
        self._smooth_part = self._curve(numbers.values)[numbers.places]
        return super().fit(effects - self._smooth_part)

    def curve(self, table: Table) -> Floats:
        return self._curve(table.number_column(self._numbers.position))


def shrunk_means(sums: Floats, strength: float) -> Floats:
    return sums[..., 1:] / (np.maximum(sums[..., :1], 0) + strength)
