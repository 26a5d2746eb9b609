"""Target and count encodings of combinations of high-cardinality columns, such as user and item."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import BlockInputs, Learned, Learner, Shares, Sources, TrainingTable
from tightknit.encoding.categories import LabelBlock, Vocabulary, is_embedded
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.target_encoding.sums import CategorySums, are_common, rows_at, sums_by
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.hashing import mixed
from tightknit.tables.table import Categories, Schema, Table

Keys = NDArray[np.int64]

_MOST_COLUMNS, _MOST_INPUTS, _MOST_CELLS = 10, 160, 4e7
_LEAST_SHARE = 0.02  # the share of rows whose combination must recur in other folds
_COUNT_GAIN = 0.3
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

    def merged(self, earlier: "Combination") -> "Combination":
        """Return the mean of this encoding and an earlier one, weighted by each key's rows."""
        keys, places = np.unique(np.r_[self.keys, earlier.keys], return_inverse=True)
        values = np.vstack([self.values[:-1], earlier.values[:-1]])
        counts = np.expm1(values[:, -1:] / _COUNT_GAIN)
        means = sums_by(places, counts * values, 0) / sums_by(places, counts, 0)
        return replace(
            earlier, keys=keys, values=np.pad(means, ((0, 1), (0, 0))).astype(np.float32)
        )


@stored("combinations", "vocabularies combinations")
@dataclass(frozen=True)
class Combinations(LabelBlock):
    """A block of target and count encodings for combinations of categorical columns.

    It encodes single columns, pairs of columns, and sets of all the columns but one. Such
    combinations often identify an entity, such as a customer.
    """

    combinations: tuple[Combination, ...]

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
        tried = (_KeyedRows(some, codes, training.folds) for some in sets)
        recurring = [keyed for keyed in tried if keyed.recurs]

        def learn(rows: Supervision) -> Learned | None:
            amounts = np.asfortranarray(np.c_[rows.is_known, rows.weighted(rows.residuals)])
            found = [pair for keyed in recurring if (pair := keyed.fit(amounts, rows.is_known))]
            if not found:
                return None
            fitted, inputs = zip(*found, strict=True)
            return Learned(cls(vocabularies, fitted), np.hstack(inputs))

        return learn if recurring else None

    def merged(self, earlier: Self, shares: Shares) -> Self:
        if len(earlier.combinations[0].centres) != len(self.combinations[0].centres):
            return self
        new = {each.columns: each for each in self.combinations}
        both = (new[e.columns].merged(e) if e.columns in new else e for e in earlier.combinations)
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
        self, columns: tuple[int, ...], codes: dict[int, Keys], folds: NDArray[np.intp]
    ) -> None:
        self._columns = columns
        self._keys, places = np.unique(_keys(columns, codes), return_inverse=True)
        self._sums = CategorySums(places, folds)

    @property
    def recurs(self) -> bool:
        """Whether enough rows have a combination that recurs in the other folds."""
        n_others = self._sums.out_of_half(np.ones((len(self._sums.places), 1)), 0)[1]
        return bool(np.mean(n_others >= LEAST_HOLDERS) >= _LEAST_SHARE)

    def fit(
        self, amounts: Floats, is_known: NDArray[np.bool_]
    ) -> tuple[Combination, NDArray[np.float32]] | None:
        """Return the encoding and its inputs for these rows, or None if no combination recurs.

        `amounts` has each row's count, weight and weighted residuals.
        """
        (totals, others), is_halved = (
            self._sums.out_of_half(amounts, len(self._keys)),
            self._sums.is_halved,
        )
        if not (is_kept := (values := _values(totals))[:, -1] > 0).any():
            return None
        counts = totals[:, 0].take(self._sums.places)
        others[:, 0] = np.where(is_halved, counts - 1, others[:, 0])
        is_usual = are_common(is_halved, counts, _STRENGTH) | ~is_known
        inputs = np.where(is_usual[:, None], rows_at(values, self._sums.places), _values(others))
        centres = amounts[:, 0] @ inputs / is_known.sum()
        kept = self._keys[is_kept], np.vstack([values[is_kept], np.zeros_like(values[:1])])
        return Combination(self._columns, *kept, centres), inputs - centres.astype(np.float32)


def _values(sums: Floats) -> NDArray[np.float32]:
    values, counts = np.empty_like(sums[:, 1:], np.float32), sums[:, :1].astype(np.float32)
    values[:, :-1] = sums[:, 2:] / (np.maximum(sums[:, 1:2], 0) + _STRENGTH)
    values[:, -1:] = _COUNT_GAIN * np.log1p(counts)
    values *= counts > LEAST_HOLDERS - 0.5
    return values
