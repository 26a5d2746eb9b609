"""Predictions for files, as named columns beside any that are copied across."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tightknit.estimators.inputs import opened
from tightknit.files.options import Files
from tightknit.model.drift import DriftWatch
from tightknit.model.model import Model
from tightknit.model.tasks import Classification
from tightknit.tables.kinds import label_of
from tightknit.tables.sheet import Sheet

Columns = list[tuple[str, NDArray[Any]]]  # of numbers, or of text as objects


def prediction_batches(
    estimator: Any, model: Model, files: Files, proba: bool, keep: Sequence[str]
) -> Iterator[Any]:
    (schema, source), watch = opened(model, files), DriftWatch(model.encoder)
    names, as_text, task = list[str](), set[str](), model.task
    for parser in schema.parsers(source, model.row_bytes, keep):
        sheet = parser.sheet
        names = names or list(dict.fromkeys(map(sheet.find, keep)))
        kept = {name: _copy(sheet, sheet.find(name), name in as_text) for name in names}
        as_text.update(name for name, cells in kept.items() if cells.dtype == object)
        table = watch.add(schema.read_features(parser))
        columns = _predictions(model, estimator.predict(table))
        if proba and isinstance(task, Classification):
            labels = task.names if task.multilabel else map(label_of, task.classes)
            columns += _named([f"p_{label}" for label in labels], estimator.predict_proba(table))
        taken = {name.lower() for name, _ in columns}
        names_given = [name + "_given" * (name.lower() in taken) for name in kept]
        columns[:0] = zip(names_given, kept.values(), strict=True)
        yield pa.table([_array(cells) for _, cells in columns], [name for name, _ in columns])
    watch.warn()


def _copy(sheet: Sheet, name: str, as_text: bool) -> NDArray[Any]:
    numbers = None if as_text else sheet.numbers(name)
    if numbers is not None and not np.isnan(numbers).any():  # gaps have made floats of integers
        return numbers
    column = sheet.column(name)
    return np.array(column.texts, object)[column.codes]


def _predictions(model: Model, predicted: NDArray[Any]) -> Columns:
    task, names, quantiles = model.task, list(model.task.names), model.loss.quantiles
    if len(quantiles) > 1:
        names = [f"{name}_q{quantile:g}" for name in names for quantile in quantiles]
    if isinstance(task, Classification) and task.classes.dtype.kind not in "biu":
        labels = {value: label_of(value) for value in task.classes.tolist()}
        predicted = np.array([labels[value] for value in predicted.tolist()], object)
    return _named(names, predicted)


def _named(names: Sequence[str], values: Any) -> Columns:
    return list(zip(names, values.reshape(len(values), -1).T, strict=True))


def _array(cells: NDArray[Any]) -> Any:
    return pa.array(cells, pa.string(), mask=cells == "") if cells.dtype == object else cells
