"""Inputs for columns with too many categories to learn one by one.

A label's effect is the mean of its rows' residuals, shrunk towards zero. A training row gets the
effect that the other folds give, or the network would read its target from it.
"""

from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.models.member import Course
from tightknit.models.ridge import Ridge, is_affordable, real_targets
from tightknit.models.rows import Rows
from tightknit.models.splits import held_out_masks
from tightknit.runtime.threads import blas_threads
from tightknit.tables.encoder import Effects, Encoder
from tightknit.tables.vocabulary import Vocabulary

_LEAST_LABELS = 100
_MOST_OUTPUTS = 16
_N_FOLDS = 20
_STRENGTHS = 2.0 ** np.arange(-3, 12)  # in rows that say "no effect"


def add_effects(
    encoder: Encoder, rows: Rows, course: Course, seed: int, n_threads: int
) -> tuple[Encoder, DataSet]:
    """The encoder with effects, and the course's data with their columns put in."""
    data, columns = course.data, rows.table.categories
    crowded = [i for i in encoder.embedded if len(columns[i].labels) >= _LEAST_LABELS]
    if not crowded:
        return encoder, data
    direct, weights = data.features[:, : encoder.n_direct], data.row_weights
    residuals = _standard_targets(course)
    if is_affordable(len(direct), encoder.n_direct, residuals.shape[1]):
        with blas_threads(n_threads):
            strength = max(1.0, direct.shape[1])
            residuals -= Ridge(direct, residuals, weights).predict(direct, strength)

    masks = held_out_masks(
        len(data), 1 / _N_FOLDS, np.random.default_rng([seed, 2]), None, rows.groups
    )
    folds = np.argmax(list(islice(masks, _N_FOLDS)), axis=0)
    effects, inputs = {}, []
    for i in crowded:
        vocabulary = Vocabulary.fit(columns[i], len(data))
        places = vocabulary.places(columns[i])
        values, unseen = _shrunken_means(places, len(vocabulary) + 1, folds, residuals, weights)
        effects[i] = Effects(vocabulary, values)
        inputs.append(unseen)
        residuals -= unseen
    features = np.hstack(
        [direct, *inputs, data.features[:, encoder.n_direct :]], dtype=direct.dtype
    )
    return replace(encoder, effects=effects), replace(data, features=features)


def _standard_targets(course: Course) -> Floats:
    """Of the first outputs or, among many classes, of the commonest."""
    data, indexed = course.data, course.loss.targets == "classes"
    outputs = np.arange(course.architecture.widths[-1])
    if indexed:
        outputs = np.argsort(-course.baseline.scores, kind="stable")
    targets = real_targets(data, outputs[:_MOST_OUTPUTS], indexed).astype(np.float64)
    return (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-9)


def _shrunken_means(
    places: NDArray[np.intp],
    n_labels: int,
    folds: NDArray[np.intp],
    values: Floats,
    weights: Floats,
) -> tuple[Floats, Floats]:
    """For each label, and for each row without its fold, at the strength that predicts best."""
    weighted = np.column_stack([weights, weights[:, None] * values])
    cells = np.unique(places * _N_FOLDS + folds, return_inverse=True)[1]
    totals: Any = np.column_stack([np.bincount(places, column, n_labels) for column in weighted.T])
    own = np.column_stack([np.bincount(cells, column) for column in weighted.T])
    others = totals[places] - own[cells]

    def means(sums: Floats, strength: float) -> Floats:
        return sums[:, 1:] / (sums[:, :1] + strength)

    def error(strength: float) -> float:
        return float(np.sum(weights[:, None] * np.square(values - means(others, strength))))

    strength = min(_STRENGTHS.tolist(), key=error)
    return means(totals, strength), means(others, strength)
