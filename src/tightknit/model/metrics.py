"""How good a model's scores are, in the user's terms."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.model.model import Model, Scores
from tightknit.model.tasks import Classification, Regression, Task, target_values
from tightknit.runtime.diagnostics import counted, listing, warn
from tightknit.tables.kinds import label_of
from tightknit.tables.targets import Targets

_LEAST_LOG = math.log(1e-15)  # so that a class that the model lacks costs a finite amount


def metrics(model: Model, scores: Floats, truth: NDArray[Any]) -> Scores:
    tally = Tally(model)
    tally.add(scores, truth)
    return tally.results()


class Answers:
    """Puts true targets as `Tally` takes them, and counts the rows of classes that a task lacks."""

    def __init__(self, task: Task) -> None:
        self._task, self._strangers, self._n_strange, self.n_rows = task, set[str](), 0, 0

    def of(self, y: Targets) -> NDArray[Any]:
        task, values = self._task, target_values(self._task, y)
        self.n_rows += len(values)
        if not isinstance(task, Classification) or task.multilabel:
            return values
        places = task.places(values)
        self._strangers.update(map(label_of, set(values[places < 0, 0].tolist())))
        self._n_strange += int(np.sum(places < 0))
        return places

    def warn(self) -> None:
        if self._strangers:
            warn(
                f"The model has no class {listing(sorted(self._strangers))}, "
                f"so it is wrong on {counted(self._n_strange, 'row')}."
            )


class Tally:
    """The metrics of rows that come a piece at a time."""

    def __init__(self, model: Model) -> None:
        self._model, self._n_rows, self._weight = model, 0, 0.0
        self._means: dict[str, Any] = {}
        self._origin: Any = None  # a row's targets; variances about it keep their digits
        # Errors are squared in this unit, so that they neither overflow nor vanish.
        scale = model.task.divisors.max() if isinstance(model.task, Regression) else 1.0
        self._unit = math.ldexp(0.5, math.frexp(scale)[1])

    def add(self, scores: Floats, truth: NDArray[Any], weights: Floats | None = None) -> None:
        """`truth` is (rows,) of class indices, with -1 for an unknown class, or (rows, targets)."""
        is_real = isinstance(self._model.task, Regression)
        terms = self._amounts(scores, truth) if is_real else self._classes(scores, truth)
        weight = len(truth) if weights is None else float(weights.sum())
        self._n_rows, self._weight = self._n_rows + len(truth), self._weight + weight
        share = weight / self._weight
        for name, values in terms.items():
            mean = np.average(values, axis=0, weights=weights)
            self._means[name] = (1 - share) * self._means.get(name, 0.0) + share * mean

    def results(self) -> Scores:
        means = dict(self._means)
        if "squared" in means:
            squared, variance = means.pop("squared"), means.pop("square") - means.pop("offset") ** 2
            r2 = np.mean(1 - squared / variance) if (variance > 0).all() else math.nan
            rmse = np.sqrt(squared.mean()) * self._unit
            means = {"rmse": rmse, "mae": means["mae"], "r2": r2} | means
        return {"rows": self._n_rows} | {name: float(np.mean(mean)) for name, mean in means.items()}

    def _classes(self, scores: Floats, truth: NDArray[Any]) -> dict[str, Any]:
        model = self._model
        right = model.choices(scores) == truth
        terms = {"accuracy": right.reshape(len(right), -1).all(axis=1)}
        if truth.ndim == 2:
            terms["label_accuracy"] = right
        if model.gives_probabilities:
            if truth.ndim == 2:
                logs = model.log_probabilities(np.where(truth, scores, -scores))
            else:
                logs = model.log_probabilities(scores)[np.arange(len(truth)), truth]
                logs[truth < 0] = _LEAST_LOG
            terms["log_loss"] = 0 - np.maximum(logs, _LEAST_LOG)
        return terms

    def _amounts(self, scores: Floats, truth: NDArray[Any]) -> dict[str, Any]:
        model, unit = self._model, self._unit
        self._origin = truth[0].astype(float) if self._origin is None else self._origin
        errors, offsets = truth - central(model, scores), (truth - self._origin) / unit
        terms = {"squared": (errors / unit) ** 2, "mae": np.abs(errors)}
        terms |= {"offset": offsets, "square": offsets**2}
        if model.loss.metric:
            amounts = model.amounts(scores).reshape(*truth.shape, -1)
            terms[model.loss.metric] = model.loss.error(amounts, truth[:, :, None])
        return terms


def main_error(model: Model, results: Scores) -> tuple[str, float]:
    """The one figure to judge by. Lower is better."""
    for name in (model.loss.metric, "log_loss", "rmse"):
        if name and name in results:
            return name, results[name]
    return "error rate", 1 - results["accuracy"]


def central(model: Model, scores: Floats) -> Floats:
    """(rows, targets) of predictions: of several quantiles, the one nearest 0.5."""
    nearest = np.abs(np.array(model.loss.quantiles or [0.5]) - 0.5).argmin()
    return model.amounts(scores).reshape(len(scores), len(model.task.names), -1)[:, :, nearest]
