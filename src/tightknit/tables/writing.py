"""Writing columns as Parquet, or as CSV that a spreadsheet can safely open."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

# Named columns of numbers, or of text as objects.
Columns = list[tuple[str, NDArray[Any]]]

# Spreadsheets run such a cell as a formula, unless it is a number or the sign alone.
_FORMULA = re.compile(r"[=@\t\r].|[-+](?![\d.,]+(?:[eE][-+]?\d+)?$).", re.DOTALL)


def csv_chunks(pieces: Iterable[Columns]) -> Iterator[str]:
    """The text, a few thousand rows at a time."""
    for number, columns in enumerate(pieces):
        header = [[_as_text(name) for name, _ in columns]] * (number == 0)
        rows = chain(header, zip(*(_texts(cells) for _, cells in columns), strict=True))
        while chunk := list(islice(rows, 4096)):
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(chunk)
            yield text.getvalue()


def write_parquet(pieces: Iterator[Columns], file: BinaryIO) -> None:
    """The first piece settles each column's type."""
    import pyarrow as pa
    from pyarrow import parquet

    def table(columns: Columns) -> Any:
        arrays = [
            pa.array(cells, pa.string(), mask=cells == "") if cells.dtype == object else cells
            for _, cells in columns
        ]
        return pa.table(arrays, [name for name, _ in columns])

    first = table(next(pieces))
    with parquet.ParquetWriter(file, first.schema) as writer:
        for piece in chain([first], map(table, pieces)):
            writer.write_table(piece.cast(first.schema))


def _texts(cells: NDArray[Any]) -> Iterable[str]:
    """Each number gets the fewest digits that give it back exactly."""
    if cells.dtype == object:
        return map(_as_text, cells)
    return map(str, cells.astype(np.dtypes.StringDType()))


def _as_text(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) else cell
