"""The reasons for a row's anomaly score: its odd cells, each with the value that was expected."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.prediction.batches import Columns
from tightknit.report.description import cells_of
from tightknit.tables.kinds import label_of
from tightknit.tables.table import Table
from tightknit.tasks.autoencoding.networks import Networks


@dataclass(frozen=True, eq=False)
class OddCells:
    """How odd each cell of some rows is, and what was expected in its place.

    Attributes
    ----------
    values : ndarray of shape (rows, columns)
        Each cell's surprise, given the rest of its row. It is 0 for a gap, or an expected value.
    expected : ndarray of shape (rows, columns)
        What `impute` would put in each cell, if it alone were missing.
    data : ndarray of shape (rows, columns)
        The cells as they were read: numbers, or objects if there are labels or dates.
    feature_names : list of str
    """

    values: Floats
    expected: NDArray[Any]
    data: NDArray[Any]
    feature_names: list[str]

    def reasons(self, row: int, n: int = 3) -> list[dict[str, Any]]:
        """Return a row's oddest cells, each with its `column`, `value`, `expected` and `surprise`.

        Parameters
        ----------
        row : int
        n : int, default=3
            The most cells to return.
        """
        parts = (
            self.feature_names,
            *(a[row].tolist() for a in (self.data, self.expected, self.values)),
        )
        keys, order = (
            ("column", "value", "expected", "surprise"),
            np.argsort(-self.values[row], kind="stable"),
        )
        chosen = (i for i in order[:n] if self.values[row, i] > 0)
        return [{key: part[i] for key, part in zip(keys, parts, strict=True)} for i in chosen]


def odd_cells(table: Table, networks: Networks, n_wanted: int | None = None) -> OddCells:
    """Return the odd cells of a table. With `n_wanted`, only so many a row get expected values."""
    table = replace(table, numbers=dense(table.numbers))
    surprises, data = networks.over(table, networks.surprises), cells_of(table)
    expected, first = np.full_like(data, np.nan), 0
    for cells in networks.chunks(table):
        span, first = slice(first, stop := first + len(cells.gaps)), stop
        is_done = np.zeros(cells.gaps.shape, bool)
        while (is_due := _are_oddest(surprises[span], n_wanted) & ~is_done).any():
            for i in np.flatnonzero(is_due.any(axis=0)).tolist():
                values = networks.expected(cells.inputs[is_due[:, i]], i)
                if table.schema.kinds[i] == "date":
                    values = cells_of(Table.of([("date", values)], None))[:, 0]
                expected[span][is_due[:, i], i] = values
            # The very value that was expected is no reason, and the next oddest takes its place.
            surprises[span][is_due & (expected[span] == data[span])] = 0
            is_done |= is_due
    return OddCells(surprises, expected, data, list(table.schema.by_name()))


def _are_oddest(surprises: Floats, n_cells: int | None) -> NDArray[np.bool_]:
    ranks = np.argsort(np.argsort(-surprises, axis=1, kind="stable"), axis=1)
    return ranks < (n_cells or np.inf)


def reason_columns(
    table: Table, networks: Networks, rows: NDArray[np.intp], n_reasons: int
) -> Columns:
    """Return the output columns of the oddest cells in these `rows`. Other rows get empty cells."""
    found, columns = odd_cells(table.take(rows), networks, n_reasons), list[Any]()
    reasons = [found.reasons(row, n_reasons) for row in range(len(rows))]
    for k in range(min(n_reasons, len(found.feature_names))):
        texts, surprises = np.full((3, len(table)), "", object), np.ma.masked_all(len(table))
        for row, (reason, *_) in (
            (row, each[k:]) for row, each in zip(rows, reasons, strict=True) if each[k:]
        ):
            kind = table.schema.by_name()[reason["column"]]
            texts[:, row] = reason["column"], *as_texts(reason, kind)
            surprises[row] = reason["surprise"]
        names = (f"reason_{k + 1}{end}" for end in ("", "_value", "_expected", "_surprise"))
        columns += zip(names, [*texts, surprises], strict=True)
    return columns


def as_texts(reason: dict[str, Any], kind: str) -> tuple[str, str]:
    """Return a reason's value, in full, and what was expected, to six digits."""
    value, expected = reason["value"], reason["expected"]
    if kind == "boolean":
        return str(bool(value)).lower(), str(bool(expected)).lower()
    expected = float(f"{expected:.6g}") if isinstance(expected, float) else expected
    return label_of(value), "" if expected is None or expected != expected else label_of(expected)
