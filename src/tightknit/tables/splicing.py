"""Choosing a sheet's rows, and setting sheets one under another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import stacked
from tightknit.tables.sheet import JOINT, Cells, Sheet, listing


def rows_of(sheet: Sheet, rows: NDArray[np.intp]) -> Sheet:
    def chosen(cells: Cells) -> Cells:
        if not isinstance(cells, str):
            return cells[rows]
        return JOINT.join(map(cells.split(JOINT).__getitem__, rows.tolist())) if len(rows) else ""

    return replace(
        sheet,
        joined={name: chosen(cells) for name, cells in sheet.joined.items()},
        lines=sheet.lines[rows],
        matrix=None if sheet.matrix is None else sheet.matrix[rows],
        origins=None if sheet.origins is None else sheet.origins[rows],
    )


def spliced(sheets: Sequence[Sheet], source: str) -> Sheet:
    """Columns are matched by name. `source` stands for all the files, if there are several."""
    first = sheets[0]
    if len(sheets) == 1:
        return first
    for sheet in sheets:
        check_alike(first, sheet)
    filled = [sheet for sheet in sheets if len(sheet)] or [first]
    whole = replace(
        first,
        joined={name: _joined([sheet.joined[name] for sheet in filled]) for name in first.names},
        lines=np.concatenate([sheet.lines for sheet in filled]),
        matrix=None if first.matrix is None else _stacked([sheet.matrix for sheet in sheets]),
        first_index=min(sheet.first_index for sheet in sheets),
    )
    if all(sheet.source == first.source for sheet in sheets) and first.origins is None:
        return whole
    origins = [
        np.array([sheet.source] * len(sheet), object) if sheet.origins is None else sheet.origins
        for sheet in filled
    ]
    return replace(whole, source=source, origins=np.concatenate(origins))


def check_alike(first: Sheet, other: Sheet) -> None:
    for one, another in ((first, other), (other, first)):
        if extra := [name for name in one.joined if name not in another.joined]:
            raise ValueError(
                f"{one.source} has the column{'s' * (len(extra) > 1)} {listing(extra)}, which "
                f"{another.source} lacks. The files of one table need the same columns."
            )
    if first.delimiter != other.delimiter or (first.matrix is None) != (other.matrix is None):
        raise ValueError(
            f"{first.source} and {other.source} differ in format or delimiter. "
            "The files of one table must be written alike."
        )


def _joined(pieces: list[Cells]) -> Cells:
    if not any(isinstance(cells, str) for cells in pieces):
        return np.concatenate(pieces)
    return JOINT.join(cells if isinstance(cells, str) else _spelled(cells) for cells in pieces)


def _spelled(numbers: NDArray[Any]) -> str:
    return JOINT.join(numbers.astype(str).tolist()).replace("nan", "")


def _stacked(matrices: list[Any]) -> Any:
    width = max(matrix.shape[1] for matrix in matrices)
    return stacked([type(m)((m.data, m.indices, m.indptr), (m.shape[0], width)) for m in matrices])
