"""The `predict` command."""

import gzip
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tightknit.cli.fitted import is_classifier, is_multilabel, load_model, quantiles_of
from tightknit.cli.outputs import check_output
from tightknit.cli.reading import Dialect
from tightknit.cli.terminal import inert
from tightknit.core.files import replacing
from tightknit.tables.columns import label_of
from tightknit.tables.table import Table
from tightknit.tables.writing import csv_chunks

Columns = list[tuple[str, Sequence[str]]]


def predict(
    model_path: Path,
    data: Path,
    out: Path | None,
    proba: bool,
    keep: Sequence[str],
    n_jobs: int | None,
    dialect: Dialect,
) -> None:
    if out:
        check_output(out, [model_path, data])
    model, needs = load_model(model_path, n_jobs)
    if proba and not hasattr(model, "predict_proba"):
        cause = f"the {model.settings_['loss']} loss" if is_classifier(model) else "regression"
        raise ValueError(f"--proba does not apply: {cause} gives no probabilities.")
    reader = needs.open(data, dialect)
    kept = [reader.sheet.column(name) for name in dict.fromkeys(map(reader.sheet.find, keep))]
    X = needs.read_features(reader)

    columns = _predictions(model, X) + (_probabilities(model, X) if proba else [])
    taken = {name for name, _ in columns}
    copies: Columns = [
        (c.name + "_given" * (c.name in taken), [c.texts[code] for code in c.codes.tolist()])
        for c in kept
    ]
    _write(csv_chunks(copies + columns), out)


def _predictions(model: Any, X: Table) -> Columns:
    names, quantiles = model.target_names_, quantiles_of(model)
    if len(quantiles) > 1:
        names = [f"{name}_q{quantile:g}" for name in names for quantile in quantiles]
    predicted = model.predict(X)
    if is_classifier(model) and not is_multilabel(model):
        labels = {value: label_of(value) for value in model.classes_.tolist()}
        return [(names[0], [labels[value] for value in predicted.tolist()])]
    return _named(names, predicted)


def _probabilities(model: Any, X: Table) -> Columns:
    labels = model.target_names_ if is_multilabel(model) else map(label_of, model.classes_)
    return _named([f"p_{label}" for label in labels], model.predict_proba(X))


def _named(names: Sequence[str], values: Any) -> Columns:
    """Each number gets the fewest digits that give it back exactly."""
    texts = values.reshape(len(values), -1).T.astype(np.dtypes.StringDType())
    return list(zip(names, texts, strict=True))


def _write(chunks: Iterable[str], out: Path | None) -> None:
    if out is None:
        for chunk in map(inert, chunks) if sys.stdout.isatty() else chunks:
            sys.stdout.buffer.write(chunk.encode())
        sys.stdout.buffer.flush()
        return
    with replacing(out) as file:
        for data in map(str.encode, chunks):
            file.write(gzip.compress(data, mtime=0) if out.suffix.lower() == ".gz" else data)
