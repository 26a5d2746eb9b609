"""A uniform sample of a table's rows, drawn in one pass and in bounded memory."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.files.source import Source
from tightknit.runtime.budget import Budget
from tightknit.runtime.ranks import Ranks
from tightknit.tables.sheet import Sheet


class Picks(NamedTuple):
    sheet: Sheet
    positions: NDArray[np.int64]  # among this process's rows

    def rows(self, chosen: NDArray[np.bool_]) -> "Picks":
        return Picks(self.sheet.take(np.flatnonzero(chosen)), self.positions[chosen])


@dataclass(frozen=True)
class Sample:
    sheet: Sheet  # the same on every rank
    is_local: NDArray[np.bool_]  # its rows that came from this process
    positions: NDArray[np.int64]  # of those, among this process's rows
    n_rows: int  # this process's, in the sample or not
    n_in_all: int  # every rank's
    _exemplars: Picks | None = None  # the first row with each value of a watched column

    @property
    def is_whole(self) -> bool:
        return self.n_in_all == len(self.sheet)

    @classmethod
    def drawn(
        cls,
        source: Source,
        expected: Collection[str],
        ranks: Ranks,
        watched: Callable[[Sheet], str | None] = lambda sheet: None,
    ) -> "Sample":
        """All the rows, for one process with no limit on memory."""
        if source.budget is None and ranks.size == 1:
            sheet = Sheet.concatenated(list(source.whole_sheets(expected)), source.name)
            n_rows = len(sheet)
            return cls(sheet, np.ones(n_rows, bool), np.arange(n_rows), n_rows, n_rows)
        sheets = source.sheets(expected)
        first = next(sheets)
        size = (source.budget or Budget()).sample_size(first.n_bytes, len(first))
        reservoir, exemplars = _Reservoir(size, ranks.rank), _Exemplars(watched(first), size)
        sheets, first = chain([first], sheets), first.take(np.arange(0))
        for sheet in sheets:
            first.check_alike(sheet)
            picks = Picks(sheet, reservoir.n_rows + np.arange(len(sheet)))
            reservoir.add(picks, source.name)
            exemplars.add(picks)
        sizes, counts = zip(*ranks.gathered((size, reservoir.n_rows)), strict=True)
        local = reservoir.thinned(min(sizes) / sum(counts), source.name)
        pooled = _pooled(local, ranks, source.name)
        found = exemplars.found(source.name)
        return cls(*pooled, local.positions, reservoir.n_rows, sum(counts), found)

    def with_every_value(self, column: str, ranks: Ranks) -> "Sample":
        """Adds a row for each value of the watched column that the sample lacks."""
        sheet, source = self.sheet, self.sheet.source
        lacking = self._exemplars
        if lacking is not None:
            known = set(_values(sheet, column))
            lacking = lacking.rows(
                np.array([v not in known for v in _values(lacking.sheet, column)], bool)
            )
        if not any(ranks.gathered(bool(lacking and len(lacking.positions)))):
            return self
        local = Picks(sheet.take(np.flatnonzero(self.is_local)), self.positions)
        local = _together([local, lacking], source) if lacking else local
        sheet, is_local = _pooled(local, ranks, source)
        return replace(self, sheet=sheet, is_local=is_local, positions=local.positions)


class _Reservoir:
    """Each row draws a number from 0 to 1, and stays while that is below the share wanted."""

    def __init__(self, size: int, rank: int) -> None:
        self._size, self._generator = size, np.random.default_rng([0, rank])
        self._kept, self._draws = list[Picks](), np.empty(0)
        self.n_rows = 0

    def add(self, picks: Picks, source: str) -> None:
        self.n_rows += len(picks.positions)
        draws = self._generator.random(len(picks.positions))
        share = self._size / max(1, self.n_rows)
        self._kept.append(picks.rows(draws < share))
        self._draws = np.append(self._draws, draws[draws < share])
        if len(self._draws) > 1.3 * self._size or len(self._kept) > 1000:
            self.thinned(share, source)

    def thinned(self, share: float, source: str) -> Picks:
        whole, self._kept = _together(self._kept, source), []
        self._kept = [whole.rows(self._draws < share)]
        self._draws = self._draws[self._draws < share]
        return self._kept[0]


class _Exemplars:
    """It gives up on a column with more than `most` values, which cannot be classes."""

    def __init__(self, column: str | None, most: int) -> None:
        self._column, self._most = column, most
        self._seen, self._kept = set[object](), list[Picks]()

    def add(self, picks: Picks) -> None:
        if self._column is None:
            return
        values = _values(picks.sheet, self._column)
        new = set(values) - self._seen
        self._seen |= new
        if len(self._seen) > self._most:
            self._column, self._seen, self._kept = None, set(), []
        elif new:
            firsts = dict(zip(reversed(values), reversed(range(len(values))), strict=True))
            chosen = np.isin(np.arange(len(values)), [firsts[value] for value in new])
            self._kept.append(picks.rows(chosen))

    def found(self, source: str) -> Picks | None:
        return _together(self._kept, source) if self._kept else None


def _values(sheet: Sheet, column: str) -> list[object]:
    # Or each NaN would be a new value.
    return [cell if cell == cell else "" for cell in sheet.columns[column].to_pylist()]


def _together(several: list[Picks], source: str) -> Picks:
    sheets, positions = zip(*several, strict=True)
    return Picks(Sheet.concatenated(sheets, source), np.concatenate(positions))


def _pooled(local: Picks, ranks: Ranks, source: str) -> tuple[Sheet, NDArray[np.bool_]]:
    sheets = ranks.gathered(local.sheet)
    owners = np.repeat(np.arange(ranks.size), list(map(len, sheets)))
    return Sheet.concatenated(sheets, source), owners == ranks.rank
