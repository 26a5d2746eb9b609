"""Chunks of a text file's or a worksheet's rows, stored as columns of raw cells."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.sources.cells import Cells, joined


class GridPiece(NamedTuple):
    """A chunk of rows, stored as columns, with each row's line number."""

    lines: NDArray[np.intp]
    misfits: NDArray[np.intp]  # each row's number of cells if that is wrong, or else 0
    columns: list[Cells]

    @classmethod
    def concatenated(cls, blocks: Sequence["GridPiece"]) -> "GridPiece":
        filled = [block for block in blocks if len(block.lines)] or blocks[:1]
        if len(filled) == 1:
            return filled[0]
        lines, misfits, columns = zip(*filled, strict=True)
        cells = [joined(list(column)) for column in zip(*columns, strict=True)]
        return cls(np.concatenate(lines), np.concatenate(misfits), cells)

    def cut(self, rows: slice) -> "GridPiece":
        return GridPiece(self.lines[rows], self.misfits[rows], [c[rows] for c in self.columns])


def n_rows_in(blocks: Iterable[GridPiece]) -> int:
    return sum(len(block.lines) for block in blocks)


def part_of(blocks: list[GridPiece], first: int, stop: int) -> list[GridPiece]:
    """Return the chunks, cut so that together they hold only the rows from `first` to `stop`."""
    starts = np.cumsum([0, *(len(block.lines) for block in blocks)]).tolist()
    cuts = (slice(max(0, first - start), max(0, stop - start)) for start in starts)
    return [block.cut(rows) for block, rows in zip(blocks, cuts, strict=False)]
