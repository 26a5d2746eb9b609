"""Target encoding, for columns with too many labels to learn one by one.

A label's value is the mean of its rows' residuals, shrunk towards zero. A training row gets the
value that the other folds give, or the network would read its target from it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.ridge import Ridge, is_affordable
from tightknit.encoding.block import Inputs, Sources, Style, Supervision
from tightknit.encoding.categories import LabelBlock, Vocabulary, is_embedded
from tightknit.runtime.records import stored
from tightknit.tables.table import Schema, Table

_LEAST_LABELS = 100
_STRENGTHS = 2.0 ** np.arange(-3, 12)  # in rows that say "no effect"


@stored("target_encoding", "vocabularies values")
@dataclass(frozen=True)
class TargetEncoding(LabelBlock):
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
    places: NDArray[np.intp],
    n_labels: int,
    folds: NDArray[np.intp],
    values: Floats,
    weights: Floats,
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
