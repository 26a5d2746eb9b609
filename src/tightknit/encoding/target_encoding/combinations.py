"""Target and count encodings of combinations of high-cardinality columns, such as user and item."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import BlockInputs, EncoderConfig, Sources, Supervision
from tightknit.encoding.categories import LabelBlock, Vocabulary, is_embedded
from tightknit.encoding.target_encoding.blurring import FOR_LABELS, blurred, sums_by
from tightknit.encoding.target_encoding.categories import linear_part
from tightknit.runtime.stored_names import stored
from tightknit.tables.hashing import mixed
from tightknit.tables.table import Categories, Schema, Table

Keys = NDArray[np.int64]

_MOST_COLUMNS, _MOST_INPUTS, _MOST_CELLS = 10, 160, 4e7
_LEAST_ROWS = 2  # Storing a combination that only one row has would disclose that row.
_LEAST_SHARE = 0.02  # the share of rows whose combination must recur in other folds
_COUNT_GAIN = 0.3


@stored("combination", "columns keys values centres")
@dataclass(frozen=True)
class Combination:
    """The target and count encoding of one set of categorical columns, taken together.

    Each combination of their categories is hashed to a key. A key is encoded as the mean residuals
    of its rows, shrunk with a pseudo-count of one, followed by the logarithm of its row count.
    """

    columns: tuple[int, ...]
    keys: Keys  # sorted
    values: NDArray[np.float32]  # (keys + 1, inputs); the last row is for any other key
    centres: Floats  # the training means, which are subtracted from the values

    def of(self, codes: dict[int, Keys]) -> Floats:
        keys = _keys(self.columns, codes)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.values[np.where(self.keys[places] == keys, places, -1)] - self.centres

    def sums(self) -> Floats:
        """Return each key's row count, total weight and sums of residuals, for a warm start.

        They are recovered from the stored encodings, assuming that every row had a weight of 1.
        """
        counts = np.expm1(self.values[:-1, -1:] / _COUNT_GAIN)
        return np.hstack([counts, counts, self.values[:-1, :-1] * (counts + 1)])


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
    def fit_to_targets(
        cls, table: Table, config: EncoderConfig, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        shares = {i: _repeated(c) for i, c in table.categories_at.items() if is_embedded(c, config)}
        columns = [i for i in sorted(shares, key=lambda i: -shares[i]) if shares[i] > 0.25]
        if len(columns) < 2 and len(config.target_encoded) < 2:
            return None
        rows = supervision()
        width, earlier = 1 + rows.targets.shape[1], rows.earlier.get(cls)
        if earlier and len(earlier.combinations[0].centres) == width:
            priors = {combination.columns: combination for combination in earlier.combinations}
            vocabularies = earlier.with_labels(table, len(table), _LEAST_ROWS).vocabularies
        else:
            most_inputs = min(_MOST_INPUTS, _MOST_CELLS / len(table))
            priors = dict.fromkeys(_sets(columns, most_inputs / width))
            vocabularies = {
                i: Vocabulary.fit(table.categories_at[i], len(table), _LEAST_ROWS)
                for i in sorted(set().union(*priors))
            }
        residuals = rows.targets - linear_part(rows)(rows.direct)
        codes = _codes(vocabularies, table)
        tried = (_fit(some, codes, residuals, rows, prior) for some, prior in priors.items())
        if not (found := list(filter(None, tried))):
            return None
        fitted, inputs = zip(*found, strict=True)
        return cls(vocabularies, fitted), np.hstack(inputs)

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
    """Return the fraction of rows whose category occurs more than `_LEAST_ROWS` times."""
    return float(np.mean(np.bincount(column.codes + 1)[column.codes + 1] > _LEAST_ROWS))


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


def _fit(
    columns: tuple[int, ...],
    codes: dict[int, Keys],
    residuals: Floats,
    rows: Supervision,
    prior: Combination | None,
) -> tuple[Combination, NDArray[np.float32]] | None:
    """Fit the target and count encoding of one set of columns.

    Return it with its out-of-fold values for the training rows, or return None if too few rows have
    a combination of categories that recurs. In a warm start, `prior` is the earlier encoding, whose
    row counts, weights and weighted residuals are added to the new ones.
    """
    keys = np.r_[_keys(columns, codes), prior.keys if prior else np.empty(0, np.int64)]
    keys, places = np.unique(keys, return_inverse=True)
    places, prior_places = np.split(places, [len(residuals)])
    amounts = np.c_[np.ones(len(places)), rows.weights, rows.weights[:, None] * residuals]
    totals = sums_by(places, amounts, len(keys))
    if prior:
        totals[prior_places] += rows.trust * prior.sums()
    cells = np.unique(places * (rows.folds.max() + 1) + rows.folds, return_inverse=True)[1]
    inputs = _values(totals[places] - sums_by(cells, amounts, 0)[cells])
    values = _values(totals)
    is_kept = values[:, -1] > 0
    if np.mean(inputs[:, -1] > 0) < _LEAST_SHARE and not (prior and is_kept.any()):
        return None
    if len(columns) == 1:
        inputs[:, :-1] = blurred(inputs[:, :-1], places, multiplier(columns[0]), FOR_LABELS)
    centres = inputs.mean(axis=0, dtype=np.float64)
    fitted = Combination(columns, keys[is_kept], np.pad(values[is_kept], ((0, 1), (0, 0))), centres)
    return fitted, inputs - centres.astype(np.float32)


def _values(sums: Floats) -> NDArray[np.float32]:
    counts, means = sums[:, :1], sums[:, 2:] / (np.maximum(sums[:, 1:2], 0) + 1)
    values = np.hstack([means, _COUNT_GAIN * np.log1p(counts)])
    return np.asarray(values * (counts > _LEAST_ROWS - 0.5), np.float32)
