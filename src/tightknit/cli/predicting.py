"""The `predict` command."""

import gzip
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.cli.fitted import (
    UnknownLabels,
    is_classifier,
    is_multilabel,
    load_model,
    quantiles_of,
)
from tightknit.cli.outputs import check_output
from tightknit.cli.terminal import inert
from tightknit.reading.needs import Needs
from tightknit.reading.source import Source
from tightknit.runtime.atomic_files import replacing
from tightknit.tables.columns import label_of
from tightknit.tables.sheet import Sheet
from tightknit.tables.table import Table
from tightknit.tables.writing import Columns, csv_chunks, write_parquet

_OTHER_FORMATS = re.compile(r"\.(xlsx?|jsonl?|np[yz]|arff|tsv|feather|parquet\.gz)(\.gz)?$", re.I)


def predict(
    model_path: Path,
    source: Source,
    out: Path | None,
    proba: bool,
    keep: Sequence[str],
    n_jobs: int | None,
    device: str,
) -> None:
    out = None if str(out) == "-" else out
    if out:
        check_output(out, [model_path, *(path for path, _ in source.paths)])
        if other := _OTHER_FORMATS.search(out.name):
            raise ValueError(
                f"Predictions are written as .csv, .csv.gz or .parquet, not {other[0]}."
            )
    model = load_model(model_path, n_jobs, device)
    if proba and not hasattr(model, "predict_proba"):
        cause = f"the {model.settings_['loss']} loss" if is_classifier(model) else "regression"
        raise ValueError(f"--proba does not apply: {cause} gives no probabilities.")
    pieces = _pieces(model, source, proba, keep)
    if out and out.suffix.lower() in (".parquet", ".pq"):
        with replacing(out) as file:
            write_parquet(pieces, file)
    else:
        _write(csv_chunks(pieces), out)


def _pieces(model: Any, source: Source, proba: bool, keep: Sequence[str]) -> Iterator[Columns]:
    needs, unknown_labels, as_text = Needs.of(model._fitted), UnknownLabels(model), set[str]()
    names: list[str] = []
    for reader in needs.readers(source, model._fitted.row_bytes, keep):
        sheet = reader.sheet
        names = names or list(dict.fromkeys(map(sheet.find, keep)))
        kept = {name: _copy(sheet, sheet.find(name), name in as_text) for name in names}
        as_text.update(name for name, cells in kept.items() if cells.dtype == object)
        unknown_labels.add(X := needs.read_features(reader))
        columns = _predictions(model, X) + (_probabilities(model, X) if proba else [])
        taken = {name.lower() for name, _ in columns}
        copies = [(name + "_given" * (name.lower() in taken), own) for name, own in kept.items()]
        yield copies + columns
    unknown_labels.warn()


def _copy(sheet: Sheet, name: str, as_text: bool) -> NDArray[Any]:
    numbers = None if as_text else sheet.numbers(name)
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


def _write(chunks: Iterable[str], out: Path | None) -> None:
    if out is None:
        for chunk in map(inert, chunks) if sys.stdout.isatty() else chunks:
            sys.stdout.buffer.write(chunk.encode())
        sys.stdout.buffer.flush()
        return
    with replacing(out) as file:
        for data in map(str.encode, chunks):
            file.write(gzip.compress(data, mtime=0) if out.suffix.lower() == ".gz" else data)
