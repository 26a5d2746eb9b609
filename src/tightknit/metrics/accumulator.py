"""Scoring predictions that arrive in chunks, in bounded memory."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.intervals import Metric, Replicates, Scores
from tightknit.metrics.own_metric import Answers, OwnMetric
from tightknit.tables.hashing import mixed

_MOST_GROUPS, _MOST_SUMS = 256, 500_000
_GROUPS_FOR_A_FUNCTION = 32  # fewer, since a user's metric is called again without each


class Predictions(NamedTuple):
    """A model's predictions, in every form that a metric may need."""

    values: NDArray[Any]
    ranking: Floats | None = None  # what ranking metrics, such as the AUC, order the rows by
    log_probabilities: Floats | None = None


class Chunk(NamedTuple):
    """One chunk of rows to score: the predictions, true targets, weights and jackknife groups."""

    predicted: Predictions
    truth: NDArray[Any]
    weights: Floats
    exposures: Floats | None
    groups: NDArray[np.intp]  # each row's group in the jackknife
    hashes: NDArray[np.uint64]  # of the rows' positions, for sampling


# From predictions, true targets and weights to a user's metric's arguments, and the rows in those.
AnswersOf = Callable[[Predictions, NDArray[Any], Floats], tuple[Answers, Any]]


class KeptRows:
    """The rows that a user's own metric is computed on, which are kept since it needs them all."""

    def __init__(self, own: OwnMetric, answers_of: AnswersOf) -> None:
        self._own, self._answers_of, self._chunks = own, answers_of, list[tuple[Any, ...]]()

    def add(self, chunk: Chunk) -> None:
        self._chunks.append((chunk.truth, chunk.weights, chunk.groups, *chunk.predicted))

    def replicates(self, with_groups: bool) -> Replicates:
        """Return the metric's replicates, or none if these predictions are not of its kind."""
        truth, weights, groups, *predicted = joined(self._chunks)
        answers, rows = self._answers_of(Predictions(*predicted), truth, weights)
        if self._own.method not in answers.outputs or not len(answers.y):
            return {}
        groups = groups[rows] % _GROUPS_FOR_A_FUNCTION if with_groups else groups[:0]
        return {str(self._own.name): self._own.replicates(answers, groups)}


def joined(chunks: list[tuple[Any, ...]]) -> list[Any]:
    """Concatenate each of the chunks' arrays. One that is None in the chunks stays None."""
    by_part = zip(*chunks, strict=True)
    return [None if pieces[0] is None else np.concatenate(pieces) for pieces in by_part]


def over_known_targets(means: dict[str, Floats]) -> dict[str, Floats]:
    """Return means over the rows that have each target, from means over all the rows.

    The term "known" marks those rows, and the other terms are 0 elsewhere. A target that no row has
    is left out. A term with one value for the whole row is unchanged.
    """
    shares, is_scored = means["known"], means["known"][0] > 0

    def own(values: Floats) -> Floats:  # A replicate may leave out a target's only rows.
        return np.where(shares > 1e-14, values / shares, values[0] / shares[0])[:, is_scored]

    return {name: own(v) if v.shape == shares.shape else v for name, v in means.items()}


class MetricAccumulator:
    """Computes metrics and their jackknife intervals from predictions that arrive in chunks.

    It keeps only weighted sums for each jackknife group. A task's subclass defines `terms`, the
    per-row values to sum, and overrides `from_means` if a metric is not simply the mean of its
    term. `width` is the number of classes or targets.
    """

    def __init__(self, metrics: Mapping[str, Metric], width: int) -> None:
        self.metrics, self.n_rows = metrics, 0
        self.design_effect = 1.0  # the scores' variance, over what it is with independent errors
        self.n_groups = int(np.clip(_MOST_SUMS // width, 8, _MOST_GROUPS))
        self.sums: dict[str, Any] = defaultdict(float)  # each is (groups, columns)
        self._own_rows: KeptRows | None = None

    def including(self, own: OwnMetric | None, answers_of: AnswersOf) -> Self:
        """Also compute a user's own metric, if there is one and its function is at hand."""
        if own and own.has_function:
            self.metrics = {**self.metrics, str(own.name): own.metric}
            self._own_rows = KeptRows(own, answers_of)
        return self

    def terms(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        """Return the per-row values whose weighted means the metrics are made from."""
        raise NotImplementedError

    def from_means(self, means: dict[str, Floats]) -> Replicates:
        """Return each metric's jackknife replicates, computed from the means of the per-row terms.

        Each array in `means` has shape (replicates, columns).
        """
        return {name: values.mean(axis=1) for name, values in means.items()}

    def n_trials(self, name: str) -> float:
        """Return the sample size for the confidence interval of a proportion, such as accuracy."""
        return self.n_rows

    @np.errstate(all="ignore")
    def add(
        self,
        predicted: Predictions,
        truth: NDArray[Any],
        weights: Floats | None = None,
        exposures: Floats | None = None,
        related: NDArray[np.integer] | None = None,
    ) -> Self:
        """Add a chunk of rows. Rows with the same id in `related` share a jackknife group."""
        hashes = mixed(np.arange(self.n_rows, self.n_rows + len(truth)))
        groups = ((hashes if related is None else mixed(related)) % self.n_groups).astype(np.intp)
        weights = np.ones(len(truth)) if weights is None else weights
        self.n_rows += len(truth)
        terms = self.terms(chunk := Chunk(predicted, truth, weights, exposures, groups, hashes))
        if self._own_rows:
            self._own_rows.add(chunk)
        for name, values in (terms | {"weight": np.ones(len(truth))}).items():
            values = values.reshape(len(truth), -1)
            places = groups[:, None] * values.shape[1] + np.arange(values.shape[1])
            self.add_sums(name, places, weights[:, None] * values, values.shape[1])
        return self

    def add_sums(self, name: str, places: NDArray[np.intp], values: Floats, width: int) -> None:
        """Add `values` to the running sums of the term `name`, which have shape (groups, width).

        `places` holds each value's index in the flattened array of sums.
        """
        sums = np.bincount(places.ravel(), values.ravel(), self.n_groups * width)
        self.sums[name] += sums.reshape(-1, width)

    @property
    def used_groups(self) -> NDArray[np.bool_]:
        return np.asarray(self.sums["weight"][:, 0] > 0)

    def estimates(self) -> dict[str, float]:
        """Return each metric's value on all the rows, with only one call of a user's own metric."""
        found = self._replicates(False) if self._own_rows else self.replicates()
        return {name: float(values[0]) for name, values in found.items()}

    def replicates(self) -> Replicates:
        """Return each metric's value on all the rows, then with each jackknife group left out."""
        return self._replicates(True)

    @np.errstate(all="ignore")
    def _replicates(self, for_intervals: bool) -> Replicates:
        is_used, sums = self.used_groups, {}
        for name, by_group in self.sums.items():
            total = by_group.sum(axis=0)
            sums[name] = np.vstack([total, total - by_group[is_used]])
        found = self.from_means({name: values / sums["weight"] for name, values in sums.items()})
        found |= self._own_rows.replicates(for_intervals) if self._own_rows else {}
        return {name: found[name] for name in self.metrics if name in found}

    def results(self) -> Scores:
        """Return a dict of the row count, each metric, and its confidence interval's bounds."""
        replicates = self.replicates()
        results = {"rows": self.n_rows} | {name: float(r[0]) for name, r in replicates.items()}
        for name, values in replicates.items():
            widened = values[0] + self.design_effect**0.5 * (values - values[0])
            ends = self.metrics[name].interval(widened, self.n_trials(name))
            results[f"{name}_low"], results[f"{name}_high"] = ends
        return results
