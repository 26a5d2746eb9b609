"""The comparison of new rows with the training data, for each column and for the predictions."""

import sys
from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.data_checks.drift import DriftWatch
from tightknit.data_checks.shifts import Shares
from tightknit.model.model import Model
from tightknit.model.summary import count_below, count_outside, n_summarised_rows
from tightknit.tables.table import Categories, Table

_LEAST_COUNT = 10  # of a label in training, for its share to be tested
_MOST_BINS = 12

Facts = dict[str, Any]


class Comparison(DriftWatch):
    """A drift monitor that reads every value, and gives statistics for every column.

    Drift is the Kolmogorov-Smirnov distance at the training deciles for a numeric column, and the
    total variation distance for a categorical one. `predict` gives a table's monitored predictions.
    """

    _n_cells_watched = sys.maxsize
    _few_rows = 0

    def __init__(self, model: Model, predict: Callable[[Table], Floats]) -> None:
        super().__init__(model)
        self._range: Any = np.nan, np.nan
        self._known: dict[int, Any] = defaultdict(int)  # by column, each category's row count
        self._predict, self._predictions_below = predict, np.zeros((), np.intp)

    def add(self, table: Table) -> Table:
        if len(table) and (usual := self._model.prediction_summary):
            predicted = self._predict(table)[:, : len(usual.names)]
            self._predictions_below = self._predictions_below + count_below(predicted, usual.edges)
        return super().add(table)

    def columns(self) -> dict[str, Facts]:
        """Return the statistics and the findings of each column, and then of each prediction."""
        findings, n_rows, summary = self._findings(), max(1, self.n_rows), self._summary
        gaps, numeric = self._gaps(), {i: j for j, i in enumerate(self._schema.numeric)}
        columns, tested = dict[str, Facts](), dict[str, Shares]()
        for i, (name, kind) in enumerate(self._schema.by_name().items()):
            facts: Facts = {"kind": kind, "rows": self.n_rows, "missing": gaps.get(i, 0) / n_rows}
            facts["missing_in_training"] = summary and float(summary.n_missing[i] / summary.n_rows)
            own, shares = self._of_numbers(numeric[i]) if i in numeric else self._of_labels(i)
            columns[name] = facts | own | {"findings": findings.get(name, [])}
            if shares and kind != "date" and i != self._model.roles.time:  # Time always moves on.
                tested[name] = shares
        for name, (facts, shares) in self._of_predictions().items():
            while name in columns:
                name += "_"
            columns[name], tested[name] = facts, shares
        n_tests = sum(len(shares.now) for shares in tested.values())
        for name, shares in tested.items():  # Any other finding is more specific.
            if not columns[name]["findings"] and (finding := shares.finding(n_tests)):
                columns[name]["findings"] = [finding]
        return columns

    def _add_labels(self, i: int, column: Categories) -> None:
        super()._add_labels(i, column)
        vocabulary = self._encoder.vocabularies[i]
        self._known[i] += np.bincount(vocabulary.places(column), minlength=len(vocabulary) + 1)

    def _add_numbers(self, numbers: NDArray[Any]) -> None:
        super()._add_numbers(numbers)
        ends = zip((np.fmin, np.fmax), self._range, strict=True)
        self._range = [end(so_far, end.reduce(numbers, axis=0)) for end, so_far in ends]
        if self._summary:
            usual = self._summary.numbers
            self._counts["past"] += count_outside(numbers, usual.low, usual.high)
            self._counts["below"] += count_below(numbers, usual.deciles)

    def _of_numbers(self, j: int) -> tuple[Facts, Shares | None]:
        counts, summary = self._counts, self._summary
        facts: Facts = dict.fromkeys(("range", "range_in_training", "outside", "drift", "bins"))
        if n_values := counts and self.n_rows - counts["gaps"][j]:
            facts["range"] = [float(end[j]) for end in self._range]
        if not (summary and (usual := summary.numbers).low[j] <= usual.high[j]):
            return facts, None
        facts["range_in_training"] = [float(usual.low[j]), float(usual.high[j])]
        if not n_values:
            return facts, None
        facts["outside"] = float(counts["past"][j] / self.n_rows)
        n_before = min(summary.n_rows, n_summarised_rows(len(usual.low)))
        n_before *= 1 - summary.n_missing[self._schema.numeric[j]] / summary.n_rows
        below = np.minimum(usual.below[j].astype(np.float64), 1)
        now = counts["below"][j] / n_values
        shares = Shares(_at_most(usual.deciles[j]), now, n_values, below, below, n_before)
        return facts | _of_edges(usual.deciles[j], shares), shares

    def _of_labels(self, i: int) -> tuple[Facts, Shares | None]:
        facts: Facts = {"unseen": self._n_unseen[i] / max(1, self.n_rows)}
        facts["unseen_labels"] = [label for label, _ in self._unseen[i].most_common(20)]
        if not (self._summary and self.n_rows):
            return facts | {"drift": None, "bins": None}, None
        counts = np.append(self._summary.labels[i].counts, self._summary.labels[i].n_rare_rows)
        now, before = self._known[i] / self.n_rows, counts / counts.sum()
        facts["drift"] = float(np.abs(now - before).sum() / 2)
        labels, order = self._encoder.vocabularies[i].labels, np.argsort(-counts[:-1], stable=True)
        names = ["missing" if labels[k] is None else repr(labels[k]) for k in order]
        shown = order[:_MOST_BINS]
        bins = list(zip(names, before[shown].tolist(), now[shown].tolist(), strict=False))
        rest = "all others", *(float(np.delete(each, shown).sum()) for each in (before, now))
        facts["bins"] = list(map(list, bins + [rest] * any(rest[1:])))
        order = order[counts[order] >= _LEAST_COUNT]
        ends = before[order], before[order]
        return facts, Shares(names[: len(order)], now[order], self.n_rows, *ends, counts.sum())

    def _of_predictions(self) -> dict[str, tuple[Facts, Shares]]:
        if not (self.n_rows and (usual := self._model.prediction_summary)):
            return {}
        found: dict[str, tuple[Facts, Shares]] = {}
        for k, name in enumerate(usual.names):
            now, ends = (
                self._predictions_below[k] / self.n_rows,
                (usual.least_below, usual.most_below),
            )
            sample = now, self.n_rows, ends[0][k], ends[1][k], usual.n_rows
            shares = Shares(_at_most(usual.edges[k]), *sample)
            facts: Facts = {"kind": "prediction", "rows": self.n_rows, "missing": 0.0}
            facts |= {"missing_in_training": 0.0} | _of_edges(usual.edges[k], shares)
            found[f"prediction: {name}"] = facts | {"findings": []}, shares
        return found


def _at_most(edges: Floats) -> list[str]:
    return [f"at most {edge:.6g}" for edge in edges]


def _of_edges(edges: Floats, shares: Shares) -> Facts:
    """Return a numeric column's drift, and its shares of the bins between the distinct edges."""
    edges, places = np.unique(edges, return_index=True)
    before, now = (
        np.diff(each[places], prepend=0, append=1) for each in (shares.before, shares.now)
    )
    texts = [f"{edge:.6g}" for edge in edges]
    names = [f"up to {texts[0]}", *map(" to ".join, pairwise(texts)), f"over {texts[-1]}"]
    bins = list(map(list, zip(names, before.tolist(), now.tolist(), strict=True)))
    return {"drift": float(np.abs(shares.now - shares.before).max()), "bins": bins}
