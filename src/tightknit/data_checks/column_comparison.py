"""The column-by-column comparison of new rows with the training data, for the `check` report."""

import sys
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.data_checks.drift import DriftWatch
from tightknit.model.model import Model
from tightknit.model.summary import count_below, count_outside
from tightknit.tables.table import Categories


class Comparison(DriftWatch):
    """A drift monitor that reads every value, and gives statistics for every column.

    Drift is the Kolmogorov-Smirnov distance at the training deciles for a numeric column, and the
    total variation distance for a categorical one.
    """

    _n_cells_watched = sys.maxsize

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._range: Any = np.nan, np.nan
        self._known: dict[int, Any] = defaultdict(int)  # by column, each category's row count

    def columns(self) -> dict[str, dict[str, Any]]:
        """Return each column's drift statistics and warning messages, by the column's name."""
        findings, n_rows, summary = self._findings(), max(1, self.n_rows), self._summary
        gaps = self._gaps()
        numeric = {i: j for j, i in enumerate(self._schema.numeric)}
        columns = {}
        for i, (name, kind) in enumerate(self._schema.by_name().items()):
            facts: dict[str, Any] = {"kind": kind, "rows": self.n_rows}
            facts["missing"] = gaps.get(i, 0) / n_rows
            facts["missing_in_training"] = summary and float(summary.n_missing[i] / summary.n_rows)
            facts |= self._number_facts(numeric[i]) if i in numeric else self._label_facts(i)
            columns[name] = facts | {"findings": findings.get(name, [])}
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

    def _number_facts(self, j: int) -> dict[str, Any]:
        counts = self._counts
        facts = dict.fromkeys(("range", "range_in_training", "outside", "drift"))
        if n_values := counts and self.n_rows - counts["gaps"][j]:
            facts["range"] = [float(end[j]) for end in self._range]
        if (usual := self._summary and self._summary.numbers) and usual.low[j] <= usual.high[j]:
            facts["range_in_training"] = [float(usual.low[j]), float(usual.high[j])]
            if n_values:
                facts["outside"] = float(counts["past"][j] / self.n_rows)
                facts["drift"] = float(np.abs(counts["below"][j] / n_values - usual.below[j]).max())
        return facts

    def _label_facts(self, i: int) -> dict[str, Any]:
        facts: dict[str, Any] = {"unseen": self._n_unseen[i] / max(1, self.n_rows), "drift": None}
        facts["unseen_labels"] = [label for label, _ in self._unseen[i].most_common(20)]
        if self._summary and self.n_rows:
            usual = np.append(self._summary.labels[i].counts, self._summary.labels[i].n_rare_rows)
            gaps = self._known[i] / self.n_rows - usual / usual.sum()
            facts["drift"] = float(np.abs(gaps).sum() / 2)
        return facts
