"""The `predict` command."""

import gzip
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.cli.fitted import (
    is_classifier,
    is_multilabel,
    load_model,
    quantiles_of,
    warn_of_unknown_labels,
)
from tightknit.cli.outputs import check_output
from tightknit.cli.reading import Dialect
from tightknit.cli.terminal import inert
from tightknit.core.files import replacing
from tightknit.tables.columns import label_of
from tightknit.tables.sheet import Sheet
from tightknit.tables.table import Table
from tightknit.tables.writing import csv_chunks

_OTHER_FORMATS = re.compile(r"\.(xlsx?|jsonl?|np[yz]|arff|tsv|feather|parquet\.gz)(\.gz)?$", re.I)

Columns = list[tuple[str, NDArray[Any]]]


def predict(
    model_path: Path,
    data: Path,
    out: Path | None,
    proba: bool,
    keep: Sequence[str],
    n_jobs: int | None,
    dialect: Dialect,
) -> None:
    out = None if str(out) == "-" else out
    if out:
        check_output(out, [model_path, data])
        if other := _OTHER_FORMATS.search(out.name):
            raise ValueError(
                f"Predictions are written as .csv, .csv.gz or .parquet, not {other[0]}."
            )
    model, needs = load_model(model_path, n_jobs)
    if proba and not hasattr(model, "predict_proba"):
        cause = f"the {model.settings_['loss']} loss" if is_classifier(model) else "regression"
        raise ValueError(f"--proba does not apply: {cause} gives no probabilities.")
    reader = needs.open(data, dialect, keep)
    kept = {name: _copy(reader.sheet, name) for name in map(reader.sheet.find, keep)}
    X = needs.read_features(reader)
    warn_of_unknown_labels(model, X)

    columns = _predictions(model, X) + (_probabilities(model, X) if proba else [])
    taken = {name.lower() for name, _ in columns}
    columns = [
        (name + "_given" * (name.lower() in taken), cells) for name, cells in kept.items()
    ] + columns
    if out and out.suffix.lower() in (".parquet", ".pq"):
        from tightknit.tables.formats.parquet import write_parquet

        with replacing(out) as file:
            write_parquet(columns, file)
    else:
        _write(csv_chunks([(name, _texts(cells)) for name, cells in columns]), out)


def _copy(sheet: Sheet, name: str) -> NDArray[Any]:
    numbers = sheet.numbers(name)
    if numbers is not None and not np.isnan(numbers).any():  # gaps have made floats of integers
        return numbers
    column = sheet.column(name)
    return np.array(column.texts, object)[column.codes]


def _predictions(model: Any, X: Table) -> Columns:
    names, quantiles = model.target_names_, quantiles_of(model)
    if len(quantiles) > 1:
        names = [f"{name}_q{quantile:g}" for name in names for quantile in quantiles]
    predicted = model.predict(X)
    if is_classifier(model) and not is_multilabel(model):
        if model.classes_.dtype.kind in "biu":
            return [(names[0], predicted)]
        labels = {value: label_of(value) for value in model.classes_.tolist()}
        return [(names[0], np.array([labels[value] for value in predicted.tolist()], object))]
    return _named(names, predicted)


def _probabilities(model: Any, X: Table) -> Columns:
    labels = model.target_names_ if is_multilabel(model) else map(label_of, model.classes_)
    return _named([f"p_{label}" for label in labels], model.predict_proba(X))


def _named(names: Sequence[str], values: Any) -> Columns:
    return list(zip(names, values.reshape(len(values), -1).T, strict=True))


def _texts(cells: NDArray[Any]) -> Any:
    """Each number gets the fewest digits that give it back exactly."""
    if cells.dtype == object:
        return cells
    return cells.astype(np.dtypes.StringDType())


def _write(chunks: Iterable[str], out: Path | None) -> None:
    if out is None:
        for chunk in map(inert, chunks) if sys.stdout.isatty() else chunks:
            sys.stdout.buffer.write(chunk.encode())
        sys.stdout.buffer.flush()
        return
    with replacing(out) as file:
        for data in map(str.encode, chunks):
            file.write(gzip.compress(data, mtime=0) if out.suffix.lower() == ".gz" else data)
