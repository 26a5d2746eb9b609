"""The `evaluate` command, and the scores that `train --test` prints too."""

import json
import math
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.cli.fitted import UnknownLabels, is_classifier, is_multilabel, load_model
from tightknit.cli.terminal import aligned, show
from tightknit.models.metrics import Tally
from tightknit.reading.needs import Needs
from tightknit.reading.source import Source
from tightknit.tables.columns import label_of
from tightknit.tables.sheet import counted, listing
from tightknit.tables.table import Table


def evaluate(
    model_path: Path, source: Source, as_json: bool, n_jobs: int | None, device: str
) -> None:
    model = load_model(model_path, n_jobs, device)
    results = scores(model, Needs.of(model._fitted).examples(source, model._fitted.row_bytes))
    defined = {name: value if math.isfinite(value) else None for name, value in results.items()}
    show(json.dumps(defined) if as_json else as_lines(results))


def as_lines(results: dict[str, float]) -> str:
    shown = {name: f"{value:.{15 if name == 'rows' else 6}g}" for name, value in results.items()}
    return aligned(shown.items())


def scores(model: Any, pieces: Iterable[tuple[Table, Table]]) -> dict[str, float]:
    fitted, strangers, n_strange = model._fitted, set[str](), 0
    tally, unknown_labels = Tally(fitted), UnknownLabels(model)
    for X, y in pieces:
        unknown_labels.add(X)
        truth = y.numbers
        if is_classifier(model) and not is_multilabel(model):
            truth, unknown = class_indices(model, y)
            strangers.update(unknown)
            n_strange += int(np.sum(truth < 0))
        tally.add(model._scores(X), truth)
    unknown_labels.warn()
    if strangers:
        warnings.warn(
            f"The model has no class {listing(sorted(strangers))}, "
            f"so it is wrong on {counted(n_strange, 'row')}.",
            stacklevel=2,
        )
    return {"rows": tally.n_rows} | tally.results()


def class_indices(model: Any, y: Table) -> tuple[NDArray[Any], list[str]]:
    """Each row's place among the model's classes, or -1, and the labels that have none."""
    if y.categories:
        labels, codes = y.categories[0].labels, y.categories[0].codes
        place = {label_of(value): index for index, value in enumerate(model.classes_)}
    else:
        values, codes = np.unique(y.numbers[:, 0], return_inverse=True)  # type: ignore[assignment]
        labels = tuple(map(label_of, values))
        place = {label_of(float(value)): index for index, value in enumerate(model.classes_)}
    indices = np.array([place.get(label, -1) for label in labels])[codes]
    return indices, [label for label in labels if label not in place]
