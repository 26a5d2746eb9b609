"""Turning the setting `class_weight` into a weight for each row."""

from dataclasses import replace
from typing import Any

import numpy as np

from tightknit.runtime.checks import check_number, refuse_setting
from tightknit.runtime.diagnostics import InputError, option
from tightknit.tables.rows import Rows
from tightknit.tasks.classification.task import Classification

_OPTION = option("class_weight")


def weighted_by_class(rows: Rows, class_weight: Any, task: Classification) -> Rows:
    """Return the rows with each one's weight multiplied by that of its class."""

    def class_totals(piece: Rows) -> Any:
        return np.bincount(task.indices(piece.y.values), piece.weights, len(task.classes))

    def weighted(piece: Rows) -> Rows:
        given = 1.0 if piece.weights is None else piece.weights
        weights = factors[task.indices(piece.y.values)] * given
        return replace(piece, weights=weights).without_absent()

    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = class_totals(rows)
        if rows.unsampled:
            local = sum(map(class_totals, rows.unsampled.pieces(0)))
            totals = totals + sum(rows.ranks.gathered(local))
        factors = totals.sum() / (len(totals) * np.where(totals > 0, totals, 1))
    elif isinstance(class_weight, dict):
        classes = task.classes.tolist()
        # As in scikit-learn: if each class here has a weight, the others are another fold's.
        if class_weight.keys() - set(classes) and set(classes) - class_weight.keys():
            label = next(label for label in class_weight if label not in classes)
            raise InputError(f"{_OPTION} names {label!r}, but the classes are {classes}.")
        given = [class_weight.get(label, 1) for label in classes]
        factors = np.array([check_number("each class_weight", w, zero=True) for w in given])
    else:
        refuse_setting("class_weight", "be 'balanced' or a dict", class_weight)
    if not len(rows := rows.changed(weighted)):
        raise InputError(f"{_OPTION} gives every row the weight zero.")
    return rows
