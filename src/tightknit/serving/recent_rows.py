"""The latest rows that a server has predicted, which are kept in memory to measure their drift."""

import threading
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from tightknit.runtime.diagnostics import without_warnings
from tightknit.tables.table import Table

WINDOW = 10_000  # rows
_MOST_BYTES = 50_000_000  # of the requests that they came in
_TABLES_IN_A_BLOCK = 100


class Batch(NamedTuple):
    """Some rows, and by column any change in how they were written, such as another currency."""

    table: Table
    doubts: dict[str, str]


class RecentRows:
    """A bounded window of rows. Any thread may use it."""

    def __init__(self, predictor: Any) -> None:
        self._predictor, self._lock = predictor, threading.Lock()
        self._blocks = deque[tuple[Batch, int]]()
        self._loose: list[Batch] = []  # the latest ones, which are joined into the next block
        self._n_loose_rows = self._n_loose_bytes = 0

    def add(self, batch: Batch, n_bytes: int) -> None:
        with self._lock:
            self._loose.append(batch)
            self._n_loose_rows += len(batch.table)
            self._n_loose_bytes += n_bytes
            is_large = self._n_loose_rows > WINDOW / 10 or self._n_loose_bytes > _MOST_BYTES / 10
            if is_large or len(self._loose) >= _TABLES_IN_A_BLOCK:
                self._close_block()

    def drift(self) -> dict[str, dict[str, Any]]:
        """Return what `check` gives for the rows, or nothing if there are none."""
        with self._lock:
            self._close_block()
            batches = [batch for batch, _ in self._blocks]
        if not batches:
            return {}
        comparison = self._predictor._comparison()
        table, comparison.notes.doubts = _latest(batches)
        with without_warnings():
            comparison.add(table)
        return dict(comparison.columns())

    def _close_block(self) -> None:
        if self._n_loose_rows:
            self._blocks.append((_latest(self._loose), self._n_loose_bytes))
        self._loose, self._n_loose_rows, self._n_loose_bytes = [], 0, 0
        n_rows = sum(len(batch.table) for batch, _ in self._blocks)
        n_bytes = sum(size for _, size in self._blocks)
        while len(self._blocks) > 1 and (
            n_rows - len(self._blocks[0][0].table) >= WINDOW or n_bytes > _MOST_BYTES
        ):
            (table, _), size = self._blocks.popleft()
            n_rows, n_bytes = n_rows - len(table), n_bytes - size


def _latest(batches: list[Batch]) -> Batch:
    table = Table.concatenated([batch.table for batch in batches])
    table = table if len(table) <= WINDOW else table.take(np.arange(len(table))[-WINDOW:])
    return Batch(table, {name: text for batch in batches for name, text in batch.doubts.items()})
