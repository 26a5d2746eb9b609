"""Scores for rows that the scoring member never trained on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import DataSet
from tightknit.models.member import Course, Member

_MOST_SCORES = 2_000_000
_MOST_ROWS = 100_000


class HeldOut(NamedTuple):
    scores: NDArray[np.float64]
    data: DataSet
    # For each run of rows in turn: its length, and the course's rows that were trained on.
    folds: list[tuple[int, NDArray[np.bool_]]]

    @property
    def is_unseen(self) -> bool:
        """False if no rows were held out, so that these are training rows."""
        return bool(self.folds)


def held_out_scores(
    predictors: list[Callable[[Any], NDArray[Any]]], members: list[Member], course: Course
) -> HeldOut:
    """Each row is scored once, by the first member that held it out."""
    data = course.data
    most_rows = min(_MOST_ROWS, _MOST_SCORES // course.architecture.widths[-1])
    unused = _sample(len(data), most_rows)
    rows, scores, folds = [], [], []
    for member, predict in zip(members, predictors, strict=True):
        if member.held_out is not None and len(own := np.flatnonzero(member.held_out & unused)):
            unused[own] = False
            rows.append(own)
            scores.append(predict(data.features[own]))
            folds.append((len(own), ~member.held_out))
    if folds:
        return HeldOut(np.vstack(scores, dtype=np.float64), data.take(np.hstack(rows)), folds)
    source = course.validation or data
    sample = source.take(np.flatnonzero(_sample(len(source), most_rows)))
    mean = sum(predict(sample.features).astype(np.float64) for predict in predictors) / len(members)
    folds = [(len(sample), np.ones(len(data), bool))] if course.validation else []
    return HeldOut(np.asarray(mean), sample, folds)


def _sample(n_rows: int, most: int) -> NDArray[np.bool_]:
    return np.random.default_rng(0).permutation(n_rows) < most
