"""The way to a prediction for input that needs no parsing: an array of numbers, or a few rows."""

from typing import Any

import numpy as np

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.data_checks.drift import DriftWatch, looks_usual
from tightknit.model.model import Model
from tightknit.tables.table import Table


def quick_scores(
    model: Model, X: Any, hardware: Hardware, softmax: bool
) -> tuple[Floats, Any] | None:
    """With the rows' numbers, or None for any other input.

    An infinite number is a FloatingPointError.
    """
    if model.takes_as_it_is(X):
        scores, n_unusual = model.pipeline(hardware, softmax).with_loss(X)
        if n_unusual != 0 and not looks_usual(model, X):
            _warn_of_drift(model, Table(model.encoder.schema, X))
        return scores, X
    if model.encoder.is_sparse or (table := model.shortcut.read(X)) is None:
        return None
    scores, n_unusual = model.compiled_scores(table, hardware, softmax)
    if n_unusual != 0 or (len(table) > 1 and np.isnan(table.numbers).any()):
        _warn_of_drift(model, table)
    return scores, table.numbers


def _warn_of_drift(model: Model, table: Table) -> None:
    (watch := DriftWatch(model)).add(table)
    watch.warn()
