"""A uniform sample of a table's rows, drawn in one pass and in bounded memory."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from tightknit.files.reading import Expected
from tightknit.files.source import Source
from tightknit.runtime.budget import Budget
from tightknit.runtime.ranks import Ranks
from tightknit.tables.sources.sheet import Sheet

# Internal columns, named so as not to clash: each row's index on this rank, and its random draw.
_POSITION, _DRAW = "\0position", "\0draw"

Watch = Callable[[Sheet], str | None]  # picks a column whose every distinct value may be needed


class Sample:
    """A uniform random sample of a source's rows, in `sheet`, which is the same on every MPI rank.

    For a single process with no memory limit, the sample is the whole table. `watch` is given the
    first chunk, and returns the name of the column that `add_every_value` may later be called with,
    or None.
    """

    def __init__(
        self, source: Source, expected: Expected, ranks: Ranks, watch: Watch | None = None
    ) -> None:
        self._ranks, self._name, self._exemplars = ranks, source.name, list[Sheet]()
        if source.budget is None and ranks.size == 1:
            self.sheet = Sheet.concatenated(list(source.whole_sheets(expected)), source.name)
            self.n_rows = self.n_in_all = len(self.sheet)  # on this rank, and on all ranks
            self.positions, self.is_local = np.arange(self.n_rows), np.ones(self.n_rows, bool)
            return
        first = next(sheets := source.sheets(expected))
        budget, size, n_bytes = source.budget or Budget(), math.inf, 0
        self._watched, self._seen = watch and watch(first), set[object]()
        generator, kept, self.n_rows = np.random.default_rng([0, ranks.rank]), list[Sheet](), 0
        sheets, first = chain([first], sheets), first.take(np.arange(0))
        # Each row draws a number in [0, 1), and is kept while that is below the sampling fraction.
        for sheet in sheets:
            first.check_alike(sheet)
            n_bytes += sheet.n_bytes  # Later rows may be larger than the first.
            size = min(size, budget.sample_size(n_bytes, self.n_rows + len(sheet)))
            positions, draws = self.n_rows + np.arange(len(sheet)), generator.random(len(sheet))
            marks = {_POSITION: pa.array(positions), _DRAW: pa.array(draws)}
            sheet = replace(sheet, columns=sheet.columns | marks)
            self.n_rows += len(sheet)
            kept.append(self._below([sheet], share := size / max(1, self.n_rows)))
            if sum(map(len, kept)) > 1.6 * size or len(kept) > 1000:
                kept = [self._below(kept, share)]
            self._note_exemplars(sheet, size)
        sizes, counts = zip(*ranks.gathered((size, self.n_rows)), strict=True)
        self.n_in_all = sum(counts)
        self._pool(self._below(kept, min(sizes) / self.n_in_all))

    @property
    def is_whole(self) -> bool:
        return self.n_in_all == len(self.sheet)

    def add_every_value(self, column: str) -> None:
        """Extend the sample with one row for each value of `column` that it lacks.

        This ensures that every class is in the sample. `column` must be the one that the
        constructor's `watch` function chose.
        """
        known = set(_values(self.sheet, column))
        lacking = [
            s.take(np.flatnonzero([v not in known for v in _values(s, column)]))
            for s in self._exemplars
        ]
        self._pool(Sheet.concatenated([self._local, *lacking], self._name))

    def _below(self, sheets: list[Sheet], share: float) -> Sheet:
        sheet = Sheet.concatenated(sheets, self._name)
        is_kept = sheet.columns[_DRAW].to_numpy() < share
        return sheet if is_kept.all() else sheet.take(np.flatnonzero(is_kept))

    def _note_exemplars(self, sheet: Sheet, most: float) -> None:
        """Remember the first row with each class, so that rare classes can be added to the sample.

        The classes are the values of the column that the constructor's `watch` function chose. If
        it has more than `most` distinct values, they cannot be classes, and it is no longer
        tracked.
        """
        if not self._watched:
            return
        column = sheet.column(self._watched)
        firsts = dict(zip(column.raw, np.unique(column.codes, return_index=True)[1], strict=True))
        if new := firsts.keys() - self._seen:
            self._exemplars.append(sheet.take(np.sort([firsts[value] for value in new])))
            self._seen |= new
        if len(self._seen) > most:
            self._watched, self._seen, self._exemplars = None, set(), []

    def _pool(self, local: Sheet) -> None:
        """Gather the sampled rows of all MPI ranks into `self.sheet`. `local` holds this rank's."""
        self._local, self.positions = local, local.columns[_POSITION].to_numpy()
        columns = {k: v for k, v in local.columns.items() if k not in (_POSITION, _DRAW)}
        sheets = self._ranks.gathered(replace(local, columns=columns))
        self.sheet = Sheet.concatenated(sheets, self._name)
        owners = np.repeat(np.arange(len(sheets)), list(map(len, sheets)))
        self.is_local = owners == self._ranks.rank


def _values(sheet: Sheet, name: str) -> list[str]:
    column = sheet.column(name)
    return list(np.array(column.raw, object)[column.codes])
