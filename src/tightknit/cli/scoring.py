"""The `evaluate` command, and the scores that `train --test` prints too."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.cli.fitted import is_classifier, is_multilabel, load_model, warn_of_unknown_labels
from tightknit.cli.reading import Dialect
from tightknit.cli.terminal import aligned, counted, show
from tightknit.models.metrics import metrics
from tightknit.tables.columns import label_of
from tightknit.tables.sheet import listing
from tightknit.tables.table import Table


def evaluate(
    model_path: Path, data: Path, as_json: bool, n_jobs: int | None, dialect: Dialect
) -> None:
    model, needs = load_model(model_path, n_jobs)
    results = scores(model, *needs.read_examples(data, dialect))
    defined = {name: value if math.isfinite(value) else None for name, value in results.items()}
    show(json.dumps(defined) if as_json else as_lines(results))


def as_lines(results: dict[str, float]) -> str:
    shown = {name: f"{value:.{15 if name == 'rows' else 6}g}" for name, value in results.items()}
    return aligned(shown.items())


def scores(model: Any, X: Table, y: Table) -> dict[str, float]:
    warn_of_unknown_labels(model, X)
    truth = y.numbers
    if is_classifier(model) and not is_multilabel(model):
        truth, unknown = class_indices(model, y)
        if unknown:
            warnings.warn(
                f"The model has no class {listing(unknown)}, "
                f"so it is wrong on {counted(int(np.sum(truth < 0)), 'row')}.",
                stacklevel=2,
            )
    return {"rows": len(X)} | metrics(model._fitted, model._scores(X), truth)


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
