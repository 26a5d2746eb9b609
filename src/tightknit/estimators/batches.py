"""Predictions for files, as named columns beside any that are copied across."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tightknit.files.source import Source
from tightknit.model.drift import DriftWatch
from tightknit.model.model import Model
from tightknit.model.tasks import Classification
from tightknit.tables.cells import are_numbers
from tightknit.tables.kinds import label_of
from tightknit.tables.sheet import Sheet

Columns = list[tuple[str, NDArray[Any]]]  # of numbers, or of text as objects


def prediction_batches(
    estimator: Any, model: Model, source: Source, proba: bool, keep: Sequence[str]
) -> Iterator[Any]:
    reader, watch = model.reader, DriftWatch(model)
    names, as_text, task = list[str](), set[str](), model.task
    for parser in reader.parsers(source, watch.notes, model.row_bytes, keep, may_be_empty=True):
        sheet = parser.sheet
        names = names or list(dict.fromkeys(map(sheet.find, keep)))
        kept = {name: _copy(sheet, sheet.find(name), name in as_text) for name in names}
        as_text.update(name for name, cells in kept.items() if cells.dtype == object)
        table = watch.add(reader.read_features(parser))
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
    sheet.check_single(name)
    if are_numbers(cells := sheet.columns[name]) and not as_text:
        numbers: NDArray[Any] = cells.to_numpy(zero_copy_only=False)
        if not np.isnan(numbers).any():  # gaps have made floats of integers
            return numbers
    column = sheet.column(name)
    # Spaces around a cell of a text file are part of its layout.
    texts = column.raw if sheet.has_nulls else [text.strip(" ") for text in column.raw]
    return np.array(texts, object)[column.codes]


def _predictions(model: Model, predicted: NDArray[Any]) -> Columns:
    task, names, quantiles = model.task, list(model.task.names), model.loss.quantiles
    if len(quantiles) > 1:
        names = [f"{name}_q{quantile:g}" for name in names for quantile in quantiles]
    if isinstance(task, Classification) and task.classes.dtype.kind not in "biu":
        labels = dict(zip(task.classes.tolist(), map(label_of, task.classes), strict=True))
        predicted = np.array([labels[value] for value in predicted.tolist()], object)
    return _named(names, predicted)


def _named(names: Sequence[str], values: Any) -> Columns:
    return list(zip(names, values.reshape(len(values), len(names)).T, strict=True))


def _array(cells: NDArray[Any]) -> Any:
    return pa.array(cells, pa.string(), mask=cells == "") if cells.dtype == object else cells
