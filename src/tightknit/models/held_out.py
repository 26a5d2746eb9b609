"""Scores for rows that the scoring member never trained on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import DataSet
from tightknit.models.member import Course, Member

Predictor = Callable[[Any], NDArray[Any]]

_MOST_SCORES = 2_000_000
_MOST_ROWS = 100_000
_MOST_CELLS = 5_000_000  # these rows are copied


class Fold(NamedTuple):
    rows: NDArray[np.intp]  # of the course's validation rows if it has any, or else of its data
    trained: NDArray[np.bool_]  # the course's rows that `predict` learned from
    predict: Predictor


class HeldOut(NamedTuple):
    scores: NDArray[np.float64]
    data: DataSet  # the folds' rows, one fold after another
    folds: list[Fold]
    is_unseen: bool = True  # False if no rows were held out, so that these are training rows


def held_out_scores(
    predictors: Sequence[Predictor], members: list[Member], course: Course
) -> HeldOut:
    """Each row is scored once, by the first member that held it out."""
    data = course.validation or course.data
    most_rows = min(_MOST_ROWS, _MOST_SCORES // course.architecture.widths[-1])
    most_rows = min(most_rows, max(1000, int(_MOST_CELLS / data.values_a_row)))
    unused = np.random.default_rng(0).permutation(len(data)) < most_rows
    folds = []
    for member, predict in zip(members, predictors, strict=True):
        if member.held_out is not None and len(own := np.flatnonzero(member.held_out & unused)):
            unused[own] = False
            folds.append(Fold(own, ~member.held_out, predict))
    is_unseen = bool(folds or course.validation)
    if not folds:

        def mean(features: Any) -> Any:
            return sum(own(features).astype(np.float64) for own in predictors) / len(predictors)

        folds = [Fold(np.flatnonzero(unused), np.ones(len(course.data), bool), mean)]
    scores = np.vstack([fold.predict(data.features[fold.rows]) for fold in folds], dtype=np.float64)
    return HeldOut(scores, data.take(np.hstack([fold.rows for fold in folds])), folds, is_unseen)
