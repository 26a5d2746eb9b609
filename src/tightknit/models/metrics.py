"""How good a model's scores are, in the user's terms. All rows count equally."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.losses import Quantile
from tightknit.models.model import Model
from tightknit.models.tasks import Classification

_LEAST_LOG = math.log(1e-15)  # so that a class that the model lacks costs a finite amount


def metrics(model: Model, scores: Floats, truth: NDArray[Any]) -> dict[str, float]:
    """`truth` is (rows,) of class indices, with -1 for an unknown class, or (rows, targets)."""
    tally = Tally(model)
    tally.add(scores, truth)
    return tally.results()


class Tally:
    """The metrics of rows that come a piece at a time."""

    def __init__(self, model: Model) -> None:
        self._model, self.n_rows = model, 0
        self._means: dict[str, Any] = {}
        self._origin: Any = None  # a row's targets; variances about it keep their digits

    def add(self, scores: Floats, truth: NDArray[Any]) -> None:
        if isinstance(self._model.task, Classification):
            means = _classes(self._model, scores, truth)
        else:
            self._origin = truth[0].astype(float) if self._origin is None else self._origin
            means = _amounts(self._model, scores, truth, self._origin)
        self.n_rows += len(truth)
        share = len(truth) / self.n_rows
        for name, mean in means.items():
            self._means[name] = (1 - share) * self._means.get(name, 0.0) + share * mean

    def results(self) -> dict[str, float]:
        means = dict(self._means)
        if "squared" in means:
            squared, variance = means.pop("squared"), means.pop("square") - means.pop("offset") ** 2
            r2 = np.mean(1 - squared / variance) if (variance > 0).all() else math.nan
            means = {"rmse": np.sqrt(squared.mean()), "mae": means["mae"], "r2": r2} | means
        return {name: float(value) for name, value in means.items()}


def main_error(results: dict[str, float]) -> tuple[str, float]:
    """The one figure to judge by. Lower is better."""
    for name in ("log_loss", "quantile_loss", "rmse"):
        if name in results:
            return name, results[name]
    return "error rate", 1 - results["accuracy"]


def central(model: Model, scores: Floats) -> Floats:
    """(rows, targets) of predictions: of several quantiles, the one nearest 0.5."""
    nearest = np.abs(np.array(model.recipe.quantiles or [0.5]) - 0.5).argmin()
    return model.amounts(scores).reshape(len(scores), len(model.task.names), -1)[:, :, nearest]


def _classes(model: Model, scores: Floats, truth: NDArray[Any]) -> dict[str, Any]:
    right = model.choices(scores) == truth
    results = {"accuracy": right.reshape(len(right), -1).all(axis=1).mean()}
    if truth.ndim == 2:
        results["label_accuracy"] = right.mean()
    if model.gives_probabilities:
        if truth.ndim == 2:
            logs = model.log_probabilities(np.where(truth, scores, -scores))
        else:
            logs = model.log_probabilities(scores)[np.arange(len(truth)), truth]
            logs[truth < 0] = _LEAST_LOG
        results["log_loss"] = 0 - np.maximum(logs, _LEAST_LOG).mean()
    return results


def _amounts(model: Model, scores: Floats, truth: NDArray[Any], origin: Floats) -> dict[str, Any]:
    errors, offsets = truth - central(model, scores), truth - origin
    results = {
        "squared": np.mean(errors**2, axis=0),
        "mae": np.abs(errors).mean(),
        "offset": offsets.mean(axis=0),
        "square": np.mean(offsets**2, axis=0),
    }
    if model.recipe.quantiles:
        levels = np.array(model.recipe.quantiles)
        amounts = model.amounts(scores).reshape(*truth.shape, -1)
        results["quantile_loss"] = Quantile().value(np, amounts, truth[:, :, None], levels).mean()
    return results
