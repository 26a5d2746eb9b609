"""Target and count encodings of combinations of high-cardinality columns, such as user and item."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import BlockInputs, Learned, Learner, Shares, Sources, TrainingTable
from tightknit.encoding.categories import LabelBlock, Vocabulary, is_embedded
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.target_encoding.sums import CategorySums, sums_by
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.hashing import mixed
from tightknit.tables.table import Categories, Schema, Table

Keys = NDArray[np.int64]

_MOST_COLUMNS, _MOST_INPUTS, _MOST_CELLS = 10, 160, 4e7
_LEAST_SHARE = 0.02  # the share of rows whose combination must recur in other folds
_COUNT_GAIN = 0.9
_LEAST_EVIDENCE, _ROWS_FOR_EVIDENCE = 5.0, 10_000  # standard deviations of the test statistic
_STRENGTH = 2  # the shrinkage, as a pseudo-count of rows


@stored("combination", "columns keys values centres")
@dataclass(frozen=True)
class Combination:
    """The target and count encoding of one set of categorical columns, taken together.

    Each combination of their categories is hashed to a key. A key is encoded as the mean residuals
    of its rows, shrunk a little, followed by the logarithm of its row count.
    """

    columns: tuple[int, ...]
    keys: Keys  # sorted
    values: NDArray[np.float32]  # (keys + 1, inputs); the last row is for any other key
    centres: Floats  # the training means, which are subtracted from the values

    def of(self, codes: dict[int, Keys]) -> Floats:
        keys = _keys(self.columns, codes)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.values[np.where(self.keys[places] == keys, places, -1)] - self.centres

    def merged(self, earlier: "Combination", count_gain: float) -> "Combination":
        """Return the mean of this encoding and an earlier one, weighted by each key's rows."""
        keys, places = np.unique(np.r_[self.keys, earlier.keys], return_inverse=True)
        values = np.vstack([self.values[:-1], earlier.values[:-1]])
        counts = np.expm1(values[:, -1:] / count_gain)
        means = sums_by(places, counts * values, 0) / sums_by(places, counts, 0)
        return replace(
            earlier, keys=keys, values=np.pad(means, ((0, 1), (0, 0))).astype(np.float32)
        )


@stored("combinations", "vocabularies combinations count_gain")
@dataclass(frozen=True)
class Combinations(LabelBlock):
    """A block of target and count encodings for combinations of categorical columns.

    It encodes single columns, pairs of columns, and sets of all the columns but one. Such
    combinations often identify an entity, such as a customer.
    """

    combinations: tuple[Combination, ...]
    count_gain: float = 0.3  # the factor on the log counts

    learns_from_targets = True

    @classmethod
    def learner(cls, training: TrainingTable) -> Learner | None:
        table, config, earlier = training.table, training.config, training.earlier.get(cls)
        shares = {i: _repeated(c) for i, c in table.categories_at.items() if is_embedded(c, config)}
        columns = [i for i in sorted(shares, key=lambda i: -shares[i]) if shares[i] > 0.25]
        if earlier:
            sets = [each.columns for each in earlier.combinations]
            vocabularies = earlier.with_labels(table, len(table)).vocabularies
        else:
            sets = _sets(
                columns, min(_MOST_INPUTS, _MOST_CELLS / len(table)) / (1 + training.n_targets)
            )
            vocabularies = {
                i: Vocabulary.fit(table.categories_at[i], len(table))
                for i in sorted(set().union(*sets))
            }
        codes = _codes(vocabularies, table)
        gain = earlier.count_gain if earlier else _COUNT_GAIN
        tried = (_KeyedRows(some, codes, training.folds, gain) for some in sets)
        recurring = [keyed for keyed in tried if keyed.recurs]

        def learn(rows: Supervision) -> Learned | None:
            amounts = np.asfortranarray(np.c_[rows.is_known, rows.weighted(rows.residuals)])
            found = (keyed.fit(amounts, rows.is_known) for keyed in recurring)
            fitted, inputs = zip(*found, strict=True)
            block, values = cls(vocabularies, fitted, gain), np.hstack(inputs)
            is_needed = earlier or block.input_keys(table.schema)[0] in rows.required
            return Learned(block, values) if is_needed or _helps(fitted, values, rows) else None

        return learn if recurring else None

    def merged(self, earlier: Self, shares: Shares) -> Self:
        if len(earlier.combinations[0].centres) != len(self.combinations[0].centres):
            return self
        new = {each.columns: each for each in self.combinations}
        both = (
            new[e.columns].merged(e, self.count_gain) if e.columns in new else e
            for e in earlier.combinations
        )
        return replace(self, combinations=tuple(both))

    def input_keys(self, schema: Schema) -> list[Hashable]:
        widths = {each.columns: len(each.centres) for each in self.combinations}
        return [(Combinations, some, j, n) for some, n in widths.items() for j in range(n)]

    def sources(self, schema: Schema) -> Sources:
        """Return the inputs' source columns, attributing each combination to its first column."""
        return Sources([each.columns[0] for each in self.combinations for _ in each.centres])

    def transform(self, table: Table, out: BlockInputs) -> None:
        codes = self.codes(table)
        out.fill(each.of(codes) for each in self.combinations)

    def codes(self, table: Table) -> dict[int, Keys]:
        return _codes(self.vocabularies, table)

    def is_sound(self, schema: Schema) -> bool:
        return super().is_sound(schema) and all(
            each.columns
            and len(each.keys)
            and set(each.columns) <= self.vocabularies.keys()
            and each.values.shape == (len(each.keys) + 1, *each.centres.shape)
            for each in self.combinations
        )


def multiplier(column: int) -> int:
    """Return the multiplier for a column's category codes, when several are hashed into one key.

    It has 35 bits, so that no key overflows.
    """
    return int(mixed([column])[0] >> np.uint64(29))


def _codes(vocabularies: dict[int, Vocabulary], table: Table) -> dict[int, Keys]:
    """Return each column's category codes, counting from 1.

    Unknown categories get 0, so that no code changes when a vocabulary grows.
    """
    columns = table.categories_at
    return {i: (v.places(columns[i]) + 1) % (len(v) + 1) for i, v in vocabularies.items()}


def _keys(columns: tuple[int, ...], codes: dict[int, Keys]) -> Keys:
    return np.asarray(sum(codes[i] * multiplier(i) for i in columns), np.int64)


def _helps(fitted: Sequence[Combination], inputs: NDArray[np.float32], rows: Supervision) -> bool:
    """Return whether the inputs clearly explain more than the single columns' means among them.

    Those columns have target encodings anyway, and idle inputs cost a small table accuracy. This is
    an F-test of two nested linear regressions.
    """
    known = np.flatnonzero(rows.is_known)
    known = known[:: 1 + len(known) // _ROWS_FOR_EVIDENCE]
    roots = np.sqrt(rows.weights[known, None])
    X, Y = roots * inputs[known], roots * rows.residuals[known]
    gram, moments = X.T @ X + 1e-3 * np.eye(X.shape[1]), X.T @ Y
    is_mean = np.hstack([[len(each.columns) == 1] * Y.shape[1] + [False] for each in fitted])
    by_means, by_all = (
        np.sum(moments[some] * np.linalg.solve(gram[np.ix_(some, some)], moments[some]))
        for some in (is_mean, np.ones_like(is_mean))
    )
    n_extra, noise = np.sum(~is_mean) * Y.shape[1], (np.sum(Y * Y) - by_means) / Y.size
    return bool(by_all - by_means > noise * (n_extra + _LEAST_EVIDENCE * (2 * n_extra) ** 0.5))


def _repeated(column: Categories) -> float:
    """Return the fraction of rows whose category occurs more than `LEAST_HOLDERS` times."""
    return float(np.mean(np.bincount(column.codes + 1)[column.codes + 1] > LEAST_HOLDERS))


def _sets(columns: list[int], most: float) -> list[tuple[int, ...]]:
    """Return the sets of columns to encode: single columns, pairs, and all the columns but one.

    Columns are dropped from the end of `columns` until there are at most `_MOST_COLUMNS` columns
    and `most` sets. The list is empty if fewer than two columns remain.
    """
    for n in range(min(len(columns), _MOST_COLUMNS), 1, -1):
        sets = [some for size in sorted({1, 2, n - 1}) for some in combinations(columns[:n], size)]
        if len(sets) <= most:
            return sets
    return []


class _KeyedRows:
    """The training rows, grouped by their combination of the categories of some columns."""

    def __init__(
        self, columns: tuple[int, ...], codes: dict[int, Keys], folds: NDArray[np.intp], gain: float
    ) -> None:
        self._columns = columns
        self._keys, places = np.unique(_keys(columns, codes), return_inverse=True)
        self._sums = CategorySums(places, folds)
        # Counts need no targets, so those of the held-out rows are used too.
        totals, others = self._sums.out_of_fold(np.ones((len(places), 1)), 0)
        self._counts, self._row_counts = gain * _log_counts(totals), gain * _log_counts(others)

    @property
    def recurs(self) -> bool:
        """Whether enough rows have a combination that recurs in the other folds."""
        return bool(np.mean(self._row_counts > 0) >= _LEAST_SHARE)

    def fit(
        self, amounts: Floats, is_known: NDArray[np.bool_]
    ) -> tuple[Combination, NDArray[np.float32]]:
        """Return the encoding and its inputs for these rows.

        `amounts` has each row's count, weight and weighted residuals.
        """
        sums, is_kept = self._sums, self._counts[:, 0] > 0
        totals, others = sums.out_of_half(amounts, len(self._keys))
        means, held_out = _means(totals), np.flatnonzero(~is_known)
        inputs = np.hstack([_means(others), self._row_counts])
        inputs[held_out, :-1] = means[sums.places[held_out]]
        centres = amounts[:, 0] @ inputs / is_known.sum()
        values = np.pad(np.hstack([means, self._counts])[is_kept], ((0, 1), (0, 0)))
        fitted = Combination(self._columns, self._keys[is_kept], values, centres)
        return fitted, inputs - centres.astype(np.float32)


def _means(sums: Floats) -> NDArray[np.float32]:
    means = sums[:, 2:] / (np.maximum(sums[:, 1:2], 0) + _STRENGTH)
    return np.asarray(means * (sums[:, :1] > LEAST_HOLDERS - 0.5), np.float32)


def _log_counts(counts: Floats) -> NDArray[np.float32]:
    return np.log1p(counts * (counts > LEAST_HOLDERS - 0.5)).astype(np.float32)
