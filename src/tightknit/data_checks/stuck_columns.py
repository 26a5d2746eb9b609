"""Detecting stuck columns, which varied in training and now hold one value in every row.

A failed join or a broken sensor leaves such a column, though its value may be a usual one.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import is_sparse
from tightknit.model.model import Model
from tightknit.model.seen_rows import Overlap
from tightknit.model.summary import LEAST_ROWS, Summary, spread_rows
from tightknit.runtime.diagnostics import cell, counted
from tightknit.tables.table import Table

_LEAST_DISCRETE_ROWS = 50  # A smaller batch with one label may well be one customer's or one day's.
_BY_CHANCE = 1e-6
_ROWS_LOOKED_AT, _FIRST_ROWS = 2000, 32


def may_be_stuck(summary: Summary, sample: NDArray[Any]) -> bool:
    """Return whether a column that varied has one value in a sample of an all-numeric table."""
    return bool(((sample == sample[0]).all(axis=0) & ~summary.numbers.are_constant).any())


class StuckWatch:
    """A monitor that finds the columns which hold one value in all the chunks of a table.

    One is reported if neither chance nor the order of the rows explains it. So the rows must be
    over twice as many as the longest run of one value in training, which spares a month or a store
    of a table that is sorted by it. Training rows and what-if grids are not reported.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._overlap, self._is_grid = model, Overlap(model.seen), False
        self._values: dict[int, Any] = {}  # by position, the columns that have had just one so far
        self._varied: set[int] = set()
        self._n_rows = 0

    def add(self, table: Table) -> None:
        for i, value in _only_values(table):
            if self._values.setdefault(i, value) != value or value is None:
                self._varied.add(i)
        self._n_rows += len(table)
        suspects = self._suspects()
        if any(self._is_stuck(i, self._n_rows) for i in suspects):
            self._overlap.add(table.take(slice(None, None, 1 + len(table) // _ROWS_LOOKED_AT)))
            self._is_grid = _is_what_if_grid(table, self._varied, len(suspects))

    def findings(self, gaps: dict[int, int]) -> dict[int, str]:
        """Return a message for each stuck column, given each column's number of missing values."""
        if self._is_grid:
            return {}
        counts = {i: self._n_rows - gaps.get(i, 0) for i in self._suspects()}
        found = {
            i: f"all {counted(count, 'value')} are {self._shown(i)}, where they varied in "
            "training. Is it stuck?"
            for i, count in counts.items()
            if self._is_stuck(i, count)
        }
        return {} if found and self._overlap.may_be_whole else found

    def _suspects(self) -> list[int]:
        """Return the columns that have held one value, apart from those that well might."""
        model, schema = self._model, self._model.encoder.schema
        if not model.summary or self._n_rows < LEAST_ROWS:
            return []
        constant = {schema.numeric[j] for j in np.flatnonzero(model.summary.numbers.are_constant)}
        spared = constant | self._varied | {model.roles.exposure, model.roles.time}
        return sorted(i for i in self._values.keys() - spared if schema.kinds[i] != "date")

    def _is_stuck(self, i: int, count: int) -> bool:
        summary, encoder, value = self._model.summary, self._model.encoder, self._values[i]
        assert summary
        if summary.longest_runs is not None and count <= 2 * summary.longest_runs[i]:
            return False
        least = _LEAST_DISCRETE_ROWS
        if labels := summary.labels.get(i):
            known = encoder.vocabularies[i].place
            n_before = labels.counts[known[value]] if value in known else labels.most_of_a_rare
            n_gaps = labels.counts[known[None]] if None in known else 0
            share = (n_before + 1) / (labels.counts.sum() - n_gaps + labels.n_rare_rows + 1)
        else:
            usual, j = summary.numbers, encoder.schema.numeric.index(i)
            if np.isnan(usual.low[j]):
                return False
            quantiles = usual.quantiles[j][~np.isnan(usual.quantiles[j])]
            share = (np.count_nonzero(quantiles == value) + 1) / max(1, len(quantiles))
            least = LEAST_ROWS if usual.mean_sizes[j] > 0 else least
        return bool(count >= least and min(share, 1.0) ** count < _BY_CHANCE)

    def _shown(self, i: int) -> str:
        """Return the value in words. Most numbers are not given, so a sweep repeats one warning."""
        value = self._values[i]
        if isinstance(value, str):
            return repr(value if len(value) <= 60 else value[:57] + "...")
        if self._model.encoder.schema.kinds[i] == "boolean":
            return cell(bool(value))
        return "the same" if value else "0"


def _only_values(table: Table) -> Iterator[tuple[int, Any]]:
    """Yield the position of each column that is not empty, with its one value or else None."""
    if not len(table) or is_sparse(table.numbers):
        return
    sample = spread_rows(table.numbers, _ROWS_LOOKED_AT, LEAST_ROWS)
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    if len(sample) < len(table) and len(unsettled := np.flatnonzero(~(low < high))):
        whole = table.numbers[:, unsettled]
        low[unsettled], high[unsettled] = np.fmin.reduce(whole), np.fmax.reduce(whole)
    for i, least, most in zip(table.schema.numeric, low.tolist(), high.tolist(), strict=True):
        if least == least:
            yield i, least if least == most else None
    for i, column in table.categories_at.items():
        if len(set(column.codes[:_FIRST_ROWS].tolist()) - {-1}) > 1:  # the usual case, and quick
            yield i, None
        elif len(codes := column.codes[column.codes >= 0]):
            yield i, column.labels[codes[0]] if (codes == codes[0]).all() else None


def _is_what_if_grid(table: Table, varied: set[int], n_fixed: int) -> bool:
    """Return whether the rows sweep some columns on purpose, with the others held fixed.

    That is so if one column varies among several, or if those that vary form an even grid.
    """
    if len(varied) == 1 and n_fixed > 1:
        return True
    if not varied or not varied <= set(table.schema.numeric):
        return False
    for i in varied:
        values, counts = np.unique(table.number_column(i), return_counts=True)
        steps = np.diff(values)
        if np.ptp(counts) or not np.allclose(steps, steps[:1], rtol=1e-3, atol=0):
            return False
    return True
