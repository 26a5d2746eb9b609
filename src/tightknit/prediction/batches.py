"""Predictions for files, as named columns beside any that are copied across."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.data_checks.drift import DriftWatch
from tightknit.files.source import Source
from tightknit.inspection.shapley import Explainer
from tightknit.model.model import Model
from tightknit.model.task import Classification
from tightknit.report.description import output_names
from tightknit.tables.kinds import label_of
from tightknit.tables.sources.cells import are_numbers
from tightknit.tables.sources.sheet import Sheet
from tightknit.tables.table import Table
from tightknit.tasks.regression.error_bars import deviations_of

Columns = list[tuple[str, NDArray[Any]]]  # of numbers, or of text as objects


class Extras(NamedTuple):
    """What is written besides the predictions."""

    proba: bool
    keep: Sequence[str]
    n_reasons: int
    std: bool


def prediction_batches(
    estimator: Any, model: Model, source: Source, extras: Extras
) -> Iterator[Any]:
    reader, watch, (proba, keep, n_reasons, std) = model.reader, DriftWatch(model), extras
    hardware = Hardware(estimator.n_jobs, estimator.device)
    explainer = Explainer(model, hardware) if n_reasons else None
    names, as_text, task = list[str](), set[str](), model.task
    for parser in reader.parsers(source, watch.notes, model.row_bytes, keep, may_be_empty=True):
        sheet = parser.sheet
        names = names or list(dict.fromkeys(map(sheet.find, keep)))
        kept = {name: _copy(sheet, sheet.find(name), name in as_text) for name in names}
        as_text.update(name for name, cells in kept.items() if cells.dtype == object)
        table = watch.add(reader.read_features(parser))
        with sheet.places.cited():
            predicted = estimator.predict(table)
        columns = _predictions(model, predicted)
        if proba and isinstance(task, Classification):
            labels = task.names if task.multilabel else map(label_of, task.classes)
            columns += _named([f"p_{label}" for label in labels], estimator.predict_proba(table))
        if std:
            deviations = deviations_of(model, table, hardware)
            columns += _named([f"{name}_std" for name in task.names], deviations)
        if explainer:
            columns += _reasons(explainer, model, table, predicted, n_reasons)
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
    task = model.task
    names = task.names if isinstance(task, Classification) else output_names(model)
    if isinstance(task, Classification) and task.classes.dtype.kind not in "biu":
        labels = dict(zip(task.classes.tolist(), map(label_of, task.classes), strict=True))
        predicted = np.array([labels[value] for value in predicted.tolist()], object)
    return _named(names, predicted)


def _reasons(
    explainer: Explainer, model: Model, table: Table, predicted: NDArray[Any], n_reasons: int
) -> Columns:
    """Each output's largest effects, each with its column. Of many classes, the predicted one's."""
    task, outputs = model.task, output_names(model)
    names = np.array([*model.encoder.schema.by_name(), ""], object)
    shown = np.tile(np.arange(len(outputs)), (len(table), 1))
    if isinstance(task, Classification) and len(outputs) > len(task.names):
        shown = task.indices(predicted[:, None])[:, None]
    shape = len(table), shown.shape[1], min(n_reasons, len(names) - 1)
    reasons, effects = np.full(shape, -1), np.zeros(shape)
    for row, (columns, values) in enumerate(explainer.rows(table)):
        order = np.argsort(-np.abs(values := values[:, shown[row]].T), kind="stable")[:, : shape[2]]
        reasons[row, :, : order.shape[1]] = columns[order]
        effects[row, :, : order.shape[1]] = np.take_along_axis(values, order, 1)
    found: Columns = []
    for j, k in np.ndindex(shape[1:]):
        name = f"{outputs[j]}_" * (shape[1] > 1) + f"reason_{k + 1}"
        found += [(name, names[reasons[:, j, k]]), (f"{name}_effect", effects[:, j, k])]
    return found


def _named(names: Sequence[str], values: Any) -> Columns:
    return list(zip(names, values.reshape(len(values), len(names)).T, strict=True))


def _array(cells: NDArray[Any]) -> Any:
    return pa.array(cells, pa.string(), mask=cells == "") if cells.dtype == object else cells
