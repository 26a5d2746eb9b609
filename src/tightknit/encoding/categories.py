"""The inputs for categories: one-hot columns, embeddings and target encoding."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.ridge import Ridge, is_affordable
from tightknit.encoding.block import Block, Inputs, Sources, Style, Supervision
from tightknit.runtime.stored_names import stored
from tightknit.tables.table import Categories, Schema, Table

Indices = NDArray[np.intp]

_MOST_LEVELS = 1024  # of one embedded column; each is updated at every step
_LEAST_ROWS_A_LEVEL = 10  # rarer ones would only be learned by heart
_LEAST_LABELS = 100
_STRENGTHS = 2.0 ** np.arange(-3, 12)  # in rows that say "no effect"


@stored("vocabulary", "labels")
@dataclass(frozen=True)
class Vocabulary:
    """The labels of a column that the network can tell apart."""

    labels: tuple[str | None, ...]  # None stands for a missing value

    @classmethod
    def fit(cls, column: Categories, most: int, least_rows: int = 1) -> "Vocabulary":
        """The commonest labels."""
        labels = (None, *column.labels)
        counts = np.bincount(column.codes + 1, minlength=len(labels))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:most])
        return cls(tuple(labels[i] for i in commonest[counts[commonest] >= least_rows]))

    def __len__(self) -> int:
        return len(self.labels)

    def places(self, column: Categories) -> NDArray[np.intp]:
        """Each row's place among the labels. Any other label's is one past the last."""
        place, other = self.place, len(self)
        return np.array([place.get(label, other) for label in (*column.labels, None)])[column.codes]

    @cached_property
    def place(self) -> dict[str | None, int]:
        return {label: i for i, label in enumerate(self.labels)}


@dataclass(frozen=True)
class LabelBlock(Block):
    vocabularies: dict[int, Vocabulary]  # by the column's position

    def is_sound(self, schema: Schema) -> bool:
        return set(self.vocabularies) <= set(schema.labelled)


@stored("one_hot", "vocabularies")
class OneHot(LabelBlock):
    @classmethod
    def fit(cls, table: Table, style: Style, more_to_come: bool) -> Self | None:
        vocabularies = {
            i: Vocabulary.fit(column, style.most_one_hot + 1)
            for i, column in table.categories_at.items()
            if not is_embedded(column, style)
        }
        return cls(vocabularies) if vocabularies else None

    def sources(self, schema: Schema) -> Sources:
        return Sources([i for i, known in self.vocabularies.items() for _ in known.labels])

    def transform(self, table: Table, out: Inputs) -> None:
        start = 0
        for i, vocabulary in self.vocabularies.items():
            places = vocabulary.places(table.categories_at[i])
            known = np.flatnonzero(places < len(vocabulary))
            out.direct[known, start + places[known]] = 1
            start += len(vocabulary)


@stored("levels", "vocabularies")
class Levels(LabelBlock):
    """Each label's row of the embeddings. A column has one more row, for all other labels."""

    @classmethod
    def fit(cls, table: Table, style: Style, more_to_come: bool) -> Self | None:
        vocabularies = {
            i: Vocabulary.fit(column, _MOST_LEVELS, 1 if more_to_come else _LEAST_ROWS_A_LEVEL)
            for i, column in table.categories_at.items()
            if is_embedded(column, style)
        }
        return cls(vocabularies) if vocabularies else None

    @property
    def n_levels(self) -> int:
        return sum(len(vocabulary) + 1 for vocabulary in self.vocabularies.values())

    def sources(self, schema: Schema) -> Sources:
        return Sources(levels=list(self.vocabularies))

    def transform(self, table: Table, out: Inputs) -> None:
        start = 0
        for j, (i, vocabulary) in enumerate(self.vocabularies.items()):
            out.levels[:, j] = start + vocabulary.places(table.categories_at[i])
            start += len(vocabulary) + 1


def is_embedded(column: Categories, style: Style) -> bool:
    return style.embed_categories and len(column.labels) > style.most_one_hot


@stored("target_encoding", "vocabularies values")
@dataclass(frozen=True)
class TargetEncoding(LabelBlock):
    """For labels too many to learn one by one: the mean of their rows' residuals, shrunk to zero.

    A training row gets the value that the other folds give, or a network would read its target.
    """

    values: dict[int, Floats]  # (labels + 1, outputs); the last row is for any other label

    @classmethod
    def fit_to_targets(
        cls, table: Table, style: Style, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        vocabularies = {
            i: Vocabulary.fit(column, len(table))
            for i, column in table.categories_at.items()
            if is_embedded(column, style) and len(column.labels) >= _LEAST_LABELS
        }
        if not vocabularies:
            return None
        direct, residuals, weights, folds = supervision()
        if is_affordable(len(direct), direct.shape[1], residuals.shape[1]):
            strength = max(1.0, direct.shape[1])
            residuals = residuals - Ridge(direct, residuals, weights).predict(direct, strength)
        values, inputs = {}, []
        for i, vocabulary in vocabularies.items():
            places, n_labels = vocabulary.places(table.categories_at[i]), len(vocabulary) + 1
            values[i], out_of_fold = _shrunken_means(places, n_labels, folds, residuals, weights)
            inputs.append(out_of_fold)
            residuals = residuals - out_of_fold
        return cls(vocabularies, values), np.hstack(inputs)

    def sources(self, schema: Schema) -> Sources:
        return Sources([i for i, values in self.values.items() for _ in values.T])

    def transform(self, table: Table, out: Inputs) -> None:
        start = 0
        for i, values in self.values.items():
            places = self.vocabularies[i].places(table.categories_at[i])
            out.direct[:, start : start + values.shape[1]] = values[places]
            start += values.shape[1]

    def is_sound(self, schema: Schema) -> bool:
        sizes = {i: len(vocabulary) + 1 for i, vocabulary in self.vocabularies.items()}
        return super().is_sound(schema) and sizes == {i: len(v) for i, v in self.values.items()}


def _shrunken_means(
    places: Indices, n_labels: int, folds: Indices, values: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """For each label, and for each row without its fold, at the strength that predicts best."""
    weighted = np.column_stack([weights, weights[:, None] * values])
    cells = np.unique(places * (folds.max() + 1) + folds, return_inverse=True)[1]
    totals: Any = np.column_stack([np.bincount(places, column, n_labels) for column in weighted.T])
    in_fold = np.column_stack([np.bincount(cells, column) for column in weighted.T])
    others = totals[places] - in_fold[cells]

    def means(sums: Floats, strength: float) -> Floats:
        return sums[:, 1:] / (sums[:, :1] + strength)

    def error(strength: float) -> float:
        return float(np.sum(weights[:, None] * np.square(values - means(others, strength))))

    strength = min(_STRENGTHS.tolist(), key=error)
    return means(totals, strength), means(others, strength)
