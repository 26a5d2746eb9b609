"""Scoring predictions on rows that come a piece at a time, in bounded memory."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.intervals import METRICS, Replicates, interval
from tightknit.model.decoder import Decoder, Predictions
from tightknit.model.model import Scores
from tightknit.model.task import Classification, Regression, Task, target_values
from tightknit.runtime.diagnostics import counted, listing, warn
from tightknit.tables.hashing import mixed
from tightknit.tables.kinds import label_of
from tightknit.tables.targets import Targets

_LEAST_LOG = math.log(1e-15)  # so that a class that the model lacks costs a finite amount
_MOST_GROUPS, _MOST_SUMS = 256, 500_000
_MOST_RANKED_ROWS, _MOST_RANKED_CELLS = 1_000_000, 4_000_000


class Answers:
    """Puts true targets as `MetricAccumulator` takes them, and counts the rows of classes that a task lacks."""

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


class MetricAccumulator:
    """It keeps sums for each of the jackknife's groups, and rows for the scores that rank them."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._n_rows, task = decoder, 0, decoder.task
        self._width = len(task.classes if isinstance(task, Classification) else task.names)
        self._n_groups = int(np.clip(_MOST_SUMS // self._width, 8, _MOST_GROUPS))
        self._sums: dict[str, Any] = defaultdict(float)  # each is (groups, columns)
        self._origin: Any = None  # a row's targets; variances about it keep their digits
        # Errors are squared in this unit, so that they neither overflow nor vanish.
        scale = task.divisors.max() if isinstance(task, Regression) else 1.0
        self._unit = math.ldexp(0.5, math.frexp(scale)[1])
        self._ranked: list[list[NDArray[Any]]] = []  # draws, groups, weights, truth and evidence
        self._ranked_share = 1.0

    @np.errstate(all="ignore")
    def add(
        self,
        predicted: Predictions,
        truth: NDArray[Any],
        weights: Floats | None = None,
        exposures: Floats | None = None,
        related: NDArray[np.integer] | None = None,
    ) -> "MetricAccumulator":
        """`truth` is (rows,) of class indices, with -1 for an unknown class, or (rows, targets).

        Rows with the same number in `related` share their luck, and so one group.
        """
        draws = mixed(np.arange(self._n_rows, self._n_rows + len(truth)))
        groups = ((draws if related is None else mixed(related)) % self._n_groups).astype(np.intp)
        weights = np.ones(len(truth)) if weights is None else weights
        self._n_rows += len(truth)
        if isinstance(self._decoder.task, Regression):
            terms = self._of_amounts(predicted.values, truth, exposures)
        else:
            terms = self._of_classes(predicted, truth)
        for name, values in (terms | {"weight": np.ones(len(truth))}).items():
            values = values.reshape(len(truth), -1)
            places = groups[:, None] * values.shape[1] + np.arange(values.shape[1])
            self._add_sums(name, places, weights[:, None] * values, values.shape[1])
        if truth.ndim == 1:  # The last column is for unknown classes.
            width, choices = self._width + 1, predicted.values
            self._add_sums("actual", groups * width + truth % width, weights, width)
            self._add_sums("called", groups * width + choices % width, weights, width)
            self._add_sums(
                "hits", groups * width + truth % width, weights * terms["accuracy"], width
            )
        if predicted.evidence is not None:
            self._keep([draws / 2.0**64, groups, weights, truth, predicted.evidence])
        return self

    @np.errstate(all="ignore")
    def replicates(self) -> Replicates:
        """See `metrics/intervals.py`."""
        is_used, sums = self._sums["weight"][:, 0] > 0, {}
        for name, by_group in self._sums.items():
            total = by_group.sum(axis=0)
            sums[name] = np.vstack([total, total - by_group[is_used]])
        means = {name: values / sums["weight"] for name, values in sums.items()}
        if "squared" in means:
            variances = means["square"] - means["offset"] ** 2
            means["r2"] = np.where(variances[0] > 0, 1 - means["squared"] / variances, np.nan)
            means["rmse"] = np.sqrt(means["squared"].mean(axis=1, keepdims=True)) * self._unit
        if "deviance" in means:
            means["deviance"] /= means["exposure"]
        found = {name: values.mean(axis=1) for name, values in means.items()}
        if "hits" in means:
            found |= self._of_confusion(means["hits"], means["called"], means["actual"])
        if self._ranked:
            found |= self._of_rankings(is_used)
        return {name: found[name] for name in METRICS if name in found}

    def results(self, replicates: Replicates | None = None) -> Scores:
        """Each score, and then the ends of each one's interval."""
        replicates = replicates or self.replicates()
        results = {"rows": self._n_rows} | {name: float(r[0]) for name, r in replicates.items()}
        actual = np.sum(self._sums.get("actual", self._sums["weight"]), axis=0)
        n_rarest = (
            self._n_rows * actual[actual > 0].min(initial=np.inf) / self._sums["weight"].sum()
        )
        for name, values in replicates.items():
            n_rows = self._n_rows if name in ("accuracy", "label_accuracy") else n_rarest
            ends = interval(name, values, min(float(n_rows), self._n_rows))
            results[f"{name}_low"], results[f"{name}_high"] = ends
        return results

    def _add_sums(self, name: str, places: NDArray[np.intp], values: Floats, width: int) -> None:
        sums = np.bincount(places.ravel(), values.ravel(), self._n_groups * width)
        self._sums[name] += sums.reshape(-1, width)

    def _of_amounts(self, amounts: Floats, truth: Floats, exposures: Any) -> dict[str, Any]:
        loss, unit = self._decoder.loss, self._unit
        self._origin = truth[0].astype(float) if self._origin is None else self._origin
        errors, offsets = truth - self._decoder.central(amounts), (truth - self._origin) / unit
        terms = {"squared": (errors / unit) ** 2, "mae": np.abs(errors)}
        terms |= {"offset": offsets, "square": offsets**2}
        if loss.metric and amounts.shape[2] == loss.outputs_per_target:
            # A deviance is that of the rate, weighted by the exposure.
            size = np.ones(len(truth)) if exposures is None else exposures
            terms["exposure"] = size = size[:, None, None]
            terms[loss.metric] = size * loss.error(amounts / size, truth[:, :, None] / size)
        return terms

    def _of_classes(self, predicted: Predictions, truth: NDArray[Any]) -> dict[str, Any]:
        choices, logs = predicted.values, predicted.log_probabilities
        right = (choices == truth) & (truth >= 0)
        terms = {"accuracy": right.reshape(len(right), -1).all(axis=1)}
        if truth.ndim == 2:
            terms |= {"label_accuracy": right, "actual": truth > 0, "called": choices > 0}
            terms["hits"] = right & (truth > 0)
        if logs is not None:
            if truth.ndim == 2:
                logs = np.where(truth, logs, np.log(-np.expm1(logs)))
            else:
                logs = np.where(truth < 0, _LEAST_LOG, logs[np.arange(len(truth)), truth])
            terms["log_loss"] = 0 - np.maximum(logs, _LEAST_LOG)
        return terms

    def _of_confusion(self, hits: Floats, called: Floats, actual: Floats) -> Replicates:
        """Each is (replicates, classes) of shares of the rows. As in scikit-learn, 0 / 0 is 0."""

        def ratio(above: Floats, below: Floats) -> Floats:
            return np.where(below > 1e-14, above / below, 0.0)

        recalls = ratio(hits, actual)
        found = {"precision": ratio(hits, called), "recall": recalls}
        found["f1"] = ratio(2 * hits, called + actual)
        counts: Any = (actual + called)[0] > 0
        balanced = recalls[:, actual[0] > 0]
        if self._decoder.is_binary:
            counts = [1]
        elif len(self._decoder.task.names) > 1:
            specificities = ratio(1 - actual - called + hits, 1 - actual)
            n_sides = 1.0 * (actual > 1e-14) + (1 - actual > 1e-14)
            counts, balanced = slice(None), (recalls + specificities) / n_sides
        means = {name: values[:, counts].mean(axis=1) for name, values in found.items()}
        return means | {"balanced_accuracy": balanced.mean(axis=1)}

    def _keep(self, piece: list[NDArray[Any]]) -> None:
        """Past a limit, a sample, which does not depend on where the pieces were cut."""
        most = min(_MOST_RANKED_ROWS, _MOST_RANKED_CELLS // piece[-1].shape[1])
        self._ranked.append(piece)
        while self._n_rows * self._ranked_share > most:
            self._ranked_share /= 2
        for i, rows in enumerate(self._ranked):
            if not (is_kept := rows[0] <= self._ranked_share).all():
                self._ranked[i] = [values[is_kept] for values in rows]

    def _of_rankings(self, is_used: NDArray[np.bool_]) -> Replicates:
        """The mean over the classes that occur, each against the rest."""
        _, groups, weights, truth, evidence = map(np.concatenate, zip(*self._ranked, strict=True))
        values, influences = [], np.zeros((2, len(truth)))
        for j, column in enumerate(evidence.T):
            is_positive = (
                truth[:, j] > 0 if truth.ndim == 2 else truth == j + self._decoder.is_binary
            )
            if is_positive.any() and not is_positive.all():
                areas, of_rows = _areas(column, is_positive, weights)
                values.append(areas)
                influences += of_rows
        found = {}
        for i, name in enumerate(("auc", "average_precision")):
            value = np.mean([areas[i] for areas in values]) if values else np.nan
            by_group = np.bincount(groups, weights * influences[i], self._n_groups)[is_used]
            found[name] = value - np.r_[0, by_group] / max(1, len(values))
        return found


def _areas(evidence: Floats, is_positive: NDArray[np.bool_], weights: Floats) -> tuple[Any, Floats]:
    """The AUC and the average precision, and their derivatives in each row's weight."""
    places = np.unique(evidence, return_inverse=True)[1]
    positives, negatives = (np.bincount(places, weights * x) for x in (is_positive, ~is_positive))
    n_positive, n_negative = positives.sum(), negatives.sum()
    beaten = (negatives.cumsum() - negatives / 2) / n_negative
    beating = 1 - (positives.cumsum() - positives / 2) / n_positive
    called = (positives + negatives)[::-1].cumsum()[::-1]
    precisions = positives[::-1].cumsum()[::-1] / called
    auc, average = (np.sum(positives * values) / n_positive for values in (beaten, precisions))
    lifted, diluted = (np.cumsum(positives * values / called) for values in (1, precisions))
    of_negatives = (beating - auc) / n_negative, -diluted / n_positive
    of_positives = (
        (beaten - auc) / n_positive,
        (precisions - average + lifted - diluted) / n_positive,
    )
    return (auc, average), np.hstack([of_negatives, of_positives])[
        :, places + is_positive * len(called)
    ]
