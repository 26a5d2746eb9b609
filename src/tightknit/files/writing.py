"""Writing Arrow tables as Parquet, or as CSV that a spreadsheet can safely open."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

# Spreadsheets run such a cell as a formula, unless it is a number or the sign alone.
_FORMULA = re.compile(r"[=@\t\r].|[-+](?![\d.,]+(?:[eE][-+]?\d+)?$).", re.DOTALL)


def csv_chunks(pieces: Iterable[Any]) -> Iterator[str]:
    """The text, a few thousand rows at a time."""
    for number, table in enumerate(pieces):
        header = [list(map(_as_text, table.column_names))] * (number == 0)
        rows = chain(header, zip(*map(_texts, table.columns), strict=True))
        while chunk := list(islice(rows, 4096)):
            text = io.StringIO()
            csv.writer(text, lineterminator="\n").writerows(chunk)
            yield text.getvalue()


def write_parquet(pieces: Iterator[Any], file: BinaryIO) -> None:
    """The first piece settles each column's type."""
    from pyarrow import parquet

    first = next(pieces)
    with parquet.ParquetWriter(file, first.schema) as writer:
        for piece in chain([first], pieces):
            writer.write_table(piece.cast(first.schema))


def _texts(column: Any) -> Iterable[str]:
    """Each number gets the fewest digits that give it back exactly."""
    if pa.types.is_string(column.type):
        return map(_as_text, column.fill_null("").to_numpy())
    return map(str, column.to_numpy().astype(np.dtypes.StringDType()))


def _as_text(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) else cell
