"""The `evaluate` command, and the scores that `train --test` prints too."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tightknit.cli.fitted import is_classifier, is_multilabel, load_model, quantiles_of
from tightknit.cli.reading import Dialect
from tightknit.cli.terminal import counted, show
from tightknit.tables.columns import label_of
from tightknit.tables.sheet import listing
from tightknit.tables.table import Table

_LEAST_PROBABILITY = 1e-15  # Keeps the log loss finite.


def evaluate(
    model_path: Path, data: Path, as_json: bool, n_jobs: int | None, dialect: Dialect
) -> None:
    model, needs = load_model(model_path, n_jobs)
    results = scores(model, *needs.read_examples(data, dialect))
    defined = {name: value if math.isfinite(value) else None for name, value in results.items()}
    show(json.dumps(defined) if as_json else as_lines(results))


def as_lines(results: dict[str, float]) -> str:
    width = max(map(len, results))
    return "\n".join(
        f"{name:<{width}}  {value if name == 'rows' else format(value, '.6g')}"
        for name, value in results.items()
    )


def scores(model: Any, X: Table, y: Table) -> dict[str, float]:
    score = _labels if is_multilabel(model) else _classes if is_classifier(model) else _amounts
    return {"rows": len(X)} | {name: float(value) for name, value in score(model, X, y).items()}


def _log_loss(probabilities_of_truth: Any) -> Any:
    return -np.log(np.maximum(probabilities_of_truth, _LEAST_PROBABILITY), dtype=float).mean() + 0


def _classes(model: Any, X: Table, y: Table) -> dict[str, Any]:
    if y.categories:
        labels, codes = y.categories[0].labels, y.categories[0].codes
        place = {label_of(value): index for index, value in enumerate(model.classes_)}
    else:
        values, codes = np.unique(y.numbers[:, 0], return_inverse=True)  # type: ignore[assignment]
        labels = tuple(map(label_of, values))
        place = {label_of(float(value)): index for index, value in enumerate(model.classes_)}
    truth = np.array([place.get(label, -1) for label in labels])[codes]
    known = truth >= 0
    if not known.all():
        warnings.warn(
            f"The model has no class {listing(label for label in labels if label not in place)}, "
            f"so it is wrong on {counted((~known).sum(), 'row')}.",
            stacklevel=2,
        )
    results = {"accuracy": np.mean(known & (model.predict(X) == model.classes_[truth]))}
    if hasattr(model, "predict_proba"):
        results["log_loss"] = _log_loss(known * model.predict_proba(X)[np.arange(len(X)), truth])
    return results


def _labels(model: Any, X: Table, y: Table) -> dict[str, Any]:
    right = model.predict(X) == y.numbers
    results = {"accuracy": right.all(axis=1).mean(), "label_accuracy": right.mean()}
    if hasattr(model, "predict_proba"):
        probabilities = model.predict_proba(X)
        results["log_loss"] = _log_loss(np.where(y.numbers, probabilities, 1 - probabilities))
    return results


def _amounts(model: Any, X: Table, y: Table) -> dict[str, Any]:
    quantiles = np.array(quantiles_of(model))
    # (rows, targets, quantiles or 1)
    errors = y.numbers[:, :, None] - model.predict(X).reshape(*y.numbers.shape, -1)
    central = errors[:, :, np.abs(quantiles - 0.5).argmin() if len(quantiles) else 0]
    squared, variances = np.mean(central**2, axis=0), y.numbers.var(axis=0)
    results = {
        "rmse": np.sqrt(squared.mean()),
        "mae": np.abs(central).mean(),
        "r2": np.mean(1 - squared / variances) if np.ptp(y.numbers, axis=0).all() else math.nan,
    }
    if len(quantiles):
        results["quantile_loss"] = np.maximum(quantiles * errors, (quantiles - 1) * errors).mean()
    return results
