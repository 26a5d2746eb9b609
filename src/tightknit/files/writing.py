"""Writing Arrow tables as Parquet, or as CSV that a spreadsheet can safely open."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.clocks import offsets_in
from tightknit.tables.kinds import label_of

# Spreadsheets run such a cell as a formula, unless it is the sign alone or a number, with any unit.
_FORMULA = r"(?s)^\s*[-+=@\x{ff0b}\x{ff0d}\x{ff1d}\x{ff20}].|^[\t\r]."
_NUMBER = r"^\s*[-+]\p{Sc}?[\d.,][\d., ]*([eE][-+]?\d+)?(%|\p{Sc}|°?\p{L}{1,8})?\s*$"
# A semicolon or a tab separates cells for some spreadsheets, even in this file.
_NEEDS_QUOTES = r'[",;\t\r\n]'
_ROWS_AT_A_TIME = 65_536


def csv_chunks(pieces: Iterable[Any]) -> Iterator[str]:
    """Yield the CSV text of a series of Arrow tables, many rows at a time."""
    altered: list[str] = []
    for number, table in enumerate(pieces):
        if number == 0:
            yield ",".join(_texts(pa.array(table.column_names), altered).to_pylist()) + "\n"
        for batch in filter(len, table.to_batches(_ROWS_AT_A_TIME)):
            lines = pc.binary_join_element_wise(*(_texts(c, altered) for c in batch.columns), ",")
            yield "".join(f"{line or chr(34) * 2}\n" for line in lines.to_pylist())
    if altered:
        warn(
            f"Text that a spreadsheet would run as a formula, such as {altered[0][:60]!r}, is "
            f"written with ' in front. For the exact text, give {option('out', 'FILE.parquet')}."
        )


def write_parquet(pieces: Iterator[Any], file: BinaryIO) -> None:
    """Write a series of Arrow tables as one Parquet file, with the first table's schema."""
    from pyarrow import parquet

    first = next(pieces)
    with parquet.ParquetWriter(file, first.schema) as writer:
        for piece in chain([first], pieces):
            writer.write_table(piece.cast(first.schema))


def _texts(column: Any, altered: list[str]) -> Any:
    """Format a column as CSV cells, with quotes where needed and with formulas escaped.

    Each number gets the fewest digits that round-trip exactly. If `altered` is empty, the first
    text that had to be escaped is added to it.
    """
    if pa.types.is_integer(column.type):
        return column.cast(pa.string()).fill_null("")  # NumPy would round them.
    if getattr(column.type, "tz", None):
        return _zoned_times(column).fill_null("")
    if pa.types.is_primitive(column.type):  # floats, booleans and times
        numbers = column.to_numpy(zero_copy_only=False).astype(np.dtypes.StringDType())
        return pc.if_else(column.is_null(), "", pa.array(numbers.tolist(), pa.string()))
    if not pa.types.is_string(column.type):  # large strings, dictionaries, bytes and so on
        cells = [None if cell is None else label_of(cell) for cell in column.to_pylist()]
        column = pa.array(cells, pa.string())
    texts = column.fill_null("")
    is_number = pc.match_substring_regex(texts, _NUMBER)
    if (is_formula := pc.and_not(pc.match_substring_regex(texts, _FORMULA), is_number)).true_count:
        altered[:] = altered or texts.filter(is_formula)[:1].to_pylist()
        texts = pc.if_else(is_formula, pc.binary_join_element_wise("'", texts, ""), texts)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(texts, _NEEDS_QUOTES), quoted, texts)


def _zoned_times(column: Any) -> Any:
    """Format times as their local time and its offset. On Windows, Arrow may know no zones."""
    utc = column.cast(pa.timestamp(column.type.unit))
    seconds = utc.fill_null(0).to_numpy().astype("M8[s]").astype(np.float64)
    minutes = (offsets_in(column.type.tz, seconds) // 60).astype(np.int64)
    local = pc.add(utc, pa.array(60 * minutes, pa.duration("s"))).cast(pa.string())
    ends = [f"{'+-'[m < 0]}{abs(m) // 60:02}{abs(m) % 60:02}" for m in minutes.tolist()]
    return pc.binary_join_element_wise(local, "Z" if column.type.tz == "UTC" else ends, "")
