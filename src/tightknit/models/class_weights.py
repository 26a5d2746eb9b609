"""From the setting class_weight to a weight for each row."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.models.remainder import Remainder
from tightknit.models.rows import Rows
from tightknit.models.tasks import Classification
from tightknit.runtime.checks import check_number


def weighted_by_class(
    rows: Rows, remainder: Remainder | None, class_weight: Any, task: Classification | None
) -> tuple[Rows, Remainder | None]:
    if class_weight is None or task is None:
        return rows, remainder
    if task.multilabel:
        raise ValueError("class_weight needs one label a row. Use sample_weight instead.")
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = rows.class_totals(task)
        if remainder:
            own = sum(piece.class_totals(task) for piece in remainder.pieces(0))
            totals = totals + sum(remainder.ranks.gathered(own))
        factors = totals.sum() / (len(totals) * np.where(totals > 0, totals, 1))
    elif isinstance(class_weight, dict):
        classes = task.classes.tolist()
        for label in class_weight.keys() - set(classes):
            raise ValueError(f"class_weight names {label!r}, but the classes are {classes}.")
        given = [class_weight.get(label, 1) for label in classes]
        factors = np.array([check_number("each class_weight", w, zero=True) for w in given])
    else:
        raise ValueError(f"class_weight must be 'balanced' or a dict; got {class_weight!r}.")
    rows = rows.weighted_by_class(factors, task)
    if not len(rows.table):
        raise ValueError("class_weight gives every row the weight zero.")
    if remainder is None:
        return rows, None

    def pieces(extra: int) -> Iterator[Rows]:
        weighted = (piece.weighted_by_class(factors, task) for piece in remainder.pieces(extra))
        return (piece for piece in weighted if len(piece.table))

    return rows, replace(remainder, pieces=pieces)
