"""The metrics of classification, from accuracy to the area under the ROC curve."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.missing_targets import where_known
from tightknit.metrics.accumulator import Chunk, MetricAccumulator, over_known_targets
from tightknit.metrics.intervals import Metric, Replicates
from tightknit.tasks.classification.costs import Costs

METRICS = {
    "accuracy": Metric("accuracy", True, True),
    "label_accuracy": Metric("accuracy a label", True, True),
    "log_loss": Metric("log loss"),
    "auc": Metric("AUC", True, True),
    "average_precision": Metric("average precision", True, True),
    "precision": Metric("precision", True, True),
    "recall": Metric("recall", True, True),
    "f1": Metric("F1", True, True),
    "balanced_accuracy": Metric("balanced accuracy", True, True),
    "cost": Metric("mean cost"),
}
# The metrics that depend on a threshold, each with one that does not, which picks the epoch.
THRESHOLDED = {"f1": "average_precision", "balanced_accuracy": "auc", "accuracy": "auc"}

_LEAST_LOG = math.log(1e-15)  # so that a class that the model lacks costs a finite amount
_MOST_RANKED_ROWS, _MOST_RANKED_CELLS = 1_000_000, 4_000_000


class ClassAccumulator(MetricAccumulator):
    """Accumulates classification metrics over chunks of rows.

    The targets are class indices, with -1 for an unknown class, or a multilabel array of 0, 1 and
    NaN. The rows, or a sample of them, are also kept for the AUC and the average precision. Of two
    classes, `positive` is the index of the one that is scored, and that the ranking is for.
    """

    def __init__(
        self, n_classes: int, multilabel: bool, positive: int = 1, costs: Costs | None = None
    ) -> None:
        super().__init__(METRICS, n_classes)
        self._costs = costs
        self._n_classes, self._multilabel, self._positive = n_classes, multilabel, positive
        self._is_binary = n_classes == 2 and not multilabel
        self._ranked: list[list[NDArray[Any]]] = []  # draws, groups, weights, truth and ranking
        self._ranked_share, self._n_known = 1.0, np.zeros(n_classes)  # each label's rows
        # For each class, the sum of its rows' weights, and that of their squares.
        self._moments = {name: np.zeros((2, n_classes)) for name in ("actual", "called")}

    def terms(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        (choices, ranking, logs), truth, weights, _, groups, hashes = chunk
        right = (choices == truth) & (truth >= 0)
        terms = {
            "accuracy": (right | (is_missing := np.isnan(truth))).reshape(len(right), -1).all(1)
        }
        if self._multilabel:
            choices, terms["known"] = choices * ~is_missing, ~is_missing
            self._n_known += np.sum(~is_missing, axis=0)
            terms |= {"label_accuracy": right, "actual": truth > 0, "called": choices > 0}
            terms["hits"] = right & (truth > 0)
        else:  # A row adds to one class's sums alone. The last column is for unknown classes.
            width = self._n_classes + 1
            self.add_sums("actual", groups * width + truth % width, weights, width)
            self.add_sums("called", groups * width + choices % width, weights, width)
            self.add_sums("hits", groups * width + truth % width, weights * right, width)
        for name, classes in ("actual", truth), ("called", choices):
            rows = np.flatnonzero(classes >= 0)
            rows, known = np.nonzero(classes > 0) if self._multilabel else (rows, classes[rows])
            for power, sums in enumerate(self._moments[name], 1):
                sums += np.bincount(known, weights[rows] ** power, self._n_classes)
        if self._costs:
            terms["cost"] = ~right * np.where(choices == self._positive, *self._costs)
        if logs is not None:
            if self._multilabel:
                logs = where_known(np.where(truth, logs, np.log(-np.expm1(logs))), truth)
            else:
                logs = np.where(truth < 0, _LEAST_LOG, logs[np.arange(len(truth)), truth])
            terms["log_loss"] = 0 - np.maximum(logs, _LEAST_LOG)
        if ranking is not None:
            self._keep([hashes / 2.0**64, groups, weights, truth, ranking])
        return terms

    def from_means(self, means: dict[str, Floats]) -> Replicates:
        means = over_known_targets(means) if self._multilabel else means
        found = super().from_means(means)
        found |= self._of_confusion(means["hits"], means["called"], means["actual"])
        return found | self._of_rankings() if self._ranked else found

    def n_trials(self, name: str) -> float:
        """Return the sample size for the confidence interval of the metric `name`.

        It is the number of rows for an accuracy. Precision rests on the rows that were given a
        class, and the other metrics on those that have it. A mean over the classes rests mostly on
        the rarest, whose luck counts for less the more classes there are.
        """
        if name == "label_accuracy" and (self._n_known < self.n_rows).any():
            return float(1 / np.mean(1 / self._n_known[self._n_known > 0]))
        if name in ("accuracy", "label_accuracy"):
            return self.n_rows
        sums, squares = self._moments["called" if name == "precision" else "actual"]
        sizes = sums * (sums / np.where(squares > 0, squares, np.inf))  # Kish's effective sizes
        if self._is_binary and name not in ("auc", "balanced_accuracy"):
            return float(sizes[self._positive])
        if not len(sizes := sizes[sizes > 0]):
            return 0.0
        return float(max(1, len(sizes) - 1) / np.linalg.norm(1 / sizes))

    def _of_confusion(self, hits: Floats, called: Floats, actual: Floats) -> Replicates:
        """Return the jackknife replicates of precision, recall, F1 and balanced accuracy.

        `hits`, `called` and `actual` are the fractions of the rows that are true positives,
        predicted positives and actual positives, each of shape (replicates, classes). As in
        scikit-learn, 0 / 0 is 0.
        """

        def ratio(above: Floats, below: Floats) -> Floats:
            return np.where(below > 1e-14, above / below, 0.0)

        recalls = ratio(hits, actual)
        found = {"precision": ratio(hits, called), "recall": recalls}
        found["f1"] = ratio(2 * hits, called + actual)
        counts: Any = (actual + called)[0] > 0
        balanced = recalls[:, actual[0] > 0]
        if self._is_binary:
            counts = [self._positive]
        elif self._multilabel:
            specificities = ratio(1 - actual - called + hits, 1 - actual)
            n_sides = 1.0 * (actual > 1e-14) + (1 - actual > 1e-14)
            counts, balanced = slice(None), (recalls + specificities) / n_sides
        means = {name: values[:, counts].mean(axis=1) for name, values in found.items()}
        return means | {"balanced_accuracy": balanced.mean(axis=1)}

    def _keep(self, piece: list[NDArray[Any]]) -> None:
        """Store a chunk of rows for the AUC and the average precision.

        Past a size limit, only a sample is kept, which does not depend on how the rows were
        chunked.
        """
        most = min(_MOST_RANKED_ROWS, _MOST_RANKED_CELLS // piece[-1].shape[1])
        self._ranked.append(piece)
        while self.n_rows * self._ranked_share > most:
            self._ranked_share /= 2
        for i, rows in enumerate(self._ranked):
            if not (is_kept := rows[0] <= self._ranked_share).all():
                self._ranked[i] = [values[is_kept] for values in rows]

    def _of_rankings(self) -> Replicates:
        """Return the replicates of the one-vs-rest AUC and average precision, macro-averaged."""
        _, groups, weights, truth, ranking = map(np.concatenate, zip(*self._ranked, strict=True))
        values, influences = [], np.zeros((2, len(truth)))
        for j, column in enumerate(ranking.T):
            label = self._positive if self._is_binary else j
            rows: Any = ~np.isnan(truth[:, j]) if self._multilabel else slice(None)
            is_positive = truth[rows, j] > 0 if self._multilabel else truth == label
            if is_positive.any() and not is_positive.all():
                areas, of_rows = _areas(column[rows], is_positive, weights[rows])
                values.append(areas)
                influences[:, rows] += of_rows
        found = {}
        for i, name in enumerate(("auc", "average_precision")):
            value = np.mean([areas[i] for areas in values]) if values else np.nan
            by_group = np.bincount(groups, weights * influences[i], self.n_groups)[self.used_groups]
            found[name] = value - np.r_[0, by_group] / max(1, len(values))
        return found


def _areas(ranking: Floats, is_positive: NDArray[np.bool_], weights: Floats) -> tuple[Any, Floats]:
    """Return the AUC and average precision, and their derivatives with respect to row weights."""
    places = np.unique(ranking, return_inverse=True)[1]
    positives, negatives = (np.bincount(places, weights * x) for x in (is_positive, ~is_positive))
    n_positive, n_negative = positives.sum(), negatives.sum()
    beaten = (negatives.cumsum() - negatives / 2) / n_negative
    beating = 1 - (positives.cumsum() - positives / 2) / n_positive
    called = (positives + negatives)[::-1].cumsum()[::-1]
    precisions = positives[::-1].cumsum()[::-1] / called
    auc, average = (np.sum(positives * values) / n_positive for values in (beaten, precisions))
    lifted, diluted = (np.cumsum(positives * values / called) for values in (1, precisions))
    of_negatives = (beating - auc) / n_negative, -diluted / n_positive
    of_average = (precisions - average + lifted - diluted) / n_positive
    derivatives = np.hstack([of_negatives, ((beaten - auc) / n_positive, of_average)])
    return (auc, average), derivatives[:, places + is_positive * len(called)]
