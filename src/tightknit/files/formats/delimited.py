"""The reader for CSV and other delimited text.

Arrow parses each block of lines that is regular, and a slower Python parser takes the rest.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tightknit.files.formats.lines import Lines, Text, count, has_hexadecimal
from tightknit.files.formats.records import Splitter
from tightknit.files.grid import Grid
from tightknit.files.header import Header
from tightknit.files.layout import (
    HEAD,
    Line,
    find_delimiter,
    fixed_columns,
    has_doubled_tabs,
    is_value,
)
from tightknit.files.options import FIXED, header_lines
from tightknit.files.pieces import GridPiece
from tightknit.files.reading import Reading
from tightknit.runtime.threads import ahead
from tightknit.tables.notation.numbers import MISSING
from tightknit.tables.parsing.attempts import MARKS, plain_numbers, shows_decimals
from tightknit.tables.sources.cells import TEXT
from tightknit.tables.sources.sheet import Sheet

_MOST_HEAD, _MOST_BLOCK = 4_000_000, 32_000_000  # bytes
_MOST_COMMENTS = 2000  # lines
_ARROW_BLOCK = 1 << 20


def read_csv(text: Text, reading: Reading) -> Iterator[Sheet]:
    lines, kept = _first_lines(text, reading)
    size = sum(map(len, kept))
    delimiter = reading.options.delimiter or find_delimiter(kept or [""])
    splitter = Splitter(text, " " if delimiter == FIXED else delimiter, reading)
    text.n_lines = 0  # They are counted again as they are split.
    head = list(splitter.records("".join(lines)))
    if delimiter == FIXED and (filled := [record for record in head if record.cells]):
        header = Header.of(filled, reading)
        rows = [r.line for r in filled if r.line >= header.start and any(map(is_value, r.cells))]
        shown = [lines[line - 1] for line in (*header.lines, *rows) if line <= len(lines)]
        splitter.fixed, text.n_lines = fixed_columns(shown), (n_above := header.lines[0] - 1)
        head = [record for record in head if record.line <= n_above]
        head += splitter.records("".join(lines[n_above:]))
    if delimiter == "\t" and has_doubled_tabs(head):
        head = [Line(line, list(filter(None, cells))) for line, cells in head]
    grid = Grid(head, reading, delimiter)
    portion, line_size = reading.portion, (size or 1) / (len(kept) or 1)
    n_rows = portion.n_bytes / (line_size + 8 * len(grid.titles) + portion.extra)
    block_size = int(min(_MOST_BLOCK, 1 + n_rows * line_size))
    blocks = _Blocks(text, grid, splitter, delimiter, reading).of_size(block_size)
    with closing(ahead(blocks) if reading.use_threads else blocks) as coming:
        yield from grid.sheets(coming)


def _first_lines(text: Text, reading: Reading) -> tuple[list[str], list[str]]:
    """Return enough lines to show the layout, and those of them that are likely to be rows."""
    first, skip = max(header_lines(reading.options.header), default=0), reading.skip
    lines, rows, comments, size = list[str](), list[str](), list[str](), 0
    while len(rows) < (HEAD if size < _MOST_HEAD else 3) and (line := text.next_line()):
        lines.append(line := text.counted(line))
        if text.n_lines >= first and not skip.has(text.n_lines, line):
            is_comment = line.startswith("#") and len(comments) < _MOST_COMMENTS
            (comments if is_comment else rows).append(line)
            size += len(line)
    return lines, rows if len(rows) > 1 else comments + rows


class _Blocks:
    """A reader of a delimited file's data rows, one block of lines at a time."""

    def __init__(
        self, text: Text, grid: Grid, splitter: Splitter, delimiter: str, reading: Reading
    ) -> None:
        self._text, self._grid, self._delimiter = text, grid, delimiter
        self._splitter, self._skip = splitter, reading.skip
        self._use_threads, expected = reading.use_threads, reading.expected
        verbatim = {name.casefold() for name in expected.verbatim}
        self._numeric = [
            i
            for i, title in enumerate(grid.titles)
            if title in expected.numeric and verbatim.isdisjoint((title.casefold(), str(i + 1)))
        ]
        self._types: dict[int, Any] = {}  # the columns that Arrow is to parse as numbers
        self._mark = "."

    def of_size(self, size: int) -> Generator[GridPiece, None, None]:
        """Yield the file's data rows in chunks of about `size` bytes.

        The first chunk is read as text, so that each column's format can be inferred from its
        cells.
        """
        first = [self._grid.block(self._grid.first_rows), self._next(size)]
        block: GridPiece | None = GridPiece.concatenated([b for b in first if b])
        while block:
            if not self._types:
                self._choose_types(block)
            yield block
            block = self._next(size)

    def _next(self, size: int) -> GridPiece | None:
        if not (lines := self._text.next_block(size)).data:
            return None
        piece = self._by_arrow(lines)
        return piece or self._grid.block(self._splitter.records(str(lines.data, "utf-8")))

    def _by_arrow(self, lines: Lines) -> GridPiece | None:
        """Parse a block of lines with Arrow's fast CSV reader, or return None if that is unsafe.

        It is unsafe if the slower Python parser, `Splitter`, might split the lines differently.
        """
        data, has_quotes, has_marks, _ = lines
        if has_marks or self._delimiter in (" ", FIXED) or not self._delimiter.isascii():
            return None
        n_lines = count(data, "\n")
        if self._skip.may_have(self._text.n_lines + 1, self._text.n_lines + n_lines + 1):
            return None
        if has_quotes and not self._is_well_quoted(data):
            return None
        columns = self._columns(data, has_quotes)
        if self._types and not (columns and self._are_plain(columns, lines)):
            self._types = {}
            columns = self._columns(data, has_quotes)
        if not (columns and self._grid.is_clean(columns)):
            return None
        tail = bytes(data[-100:])
        n_ending = tail[len(tail.rstrip(b"\r\n")) :].count(b"\n")
        spans = np.ones(len(columns[0]), np.intp)
        if has_quotes and len(spans) != n_lines - n_ending + 1:  # cells hold line breaks
            breaks = (pc.count_substring(cells, "\n") for cells in columns if cells.type == TEXT)
            spans += sum(counts.to_numpy() for counts in breaks)
        if spans.sum() != n_lines - n_ending + 1:
            return None
        starts = self._text.n_lines + 1 + np.cumsum(spans) - spans
        self._text.n_lines += n_lines
        return GridPiece(starts, np.zeros_like(starts), columns)

    def _columns(self, data: memoryview, has_quotes: bool) -> list[Any] | None:
        names, mark = list(map(str, range(len(self._grid.titles)))), self._mark
        types = {name: self._types.get(i, TEXT) for i, name in enumerate(names)}
        size = min(max(_ARROW_BLOCK, 2000 * len(names)), 8 * _ARROW_BLOCK)
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(pa.py_buffer(data)),
                csv.ReadOptions(use_threads=self._use_threads, block_size=size, column_names=names),
                csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=has_quotes),
                csv.ConvertOptions(column_types=types, null_values=MISSING, decimal_point=mark),
            )
            return [cells.combine_chunks() for cells in table.columns] if len(table) else None
        return None

    def _is_well_quoted(self, data: memoryview) -> bool:
        """Return whether every quoted cell is well formed.

        Arrow would silently accept an unclosed quote, or text after a closing one.
        """
        ends = rf"\x{ord(self._delimiter):02x}\r\n"
        cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {ends}][^{ends}]*)?)'
        buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
        whole = pa.Array.from_buffers(pa.large_binary(), 1, buffers)
        return bool(pc.match_substring_regex(whole, rf"\A{cell}(?:[{ends}]{cell})*\z")[0].as_py())

    def _are_plain(self, columns: list[Any], lines: Lines) -> bool:
        """Return whether the cells that Arrow parsed as numbers are numbers to our parser too.

        Arrow also takes inf, nan(1) and 0x1F. A block that may have those is read again as text.
        """
        floats = [i for i, kind in self._types.items() if kind == pa.float64()]
        if any(pc.is_finite(columns[i]).false_count for i in floats):
            return False
        return len(floats) == len(self._types) or not has_hexadecimal(lines)

    def _choose_types(self, block: GridPiece) -> None:
        """Choose the columns that Arrow will parse directly as numbers in later blocks.

        A column qualifies if, in `block`, it holds plain numbers whose decimal mark is unambiguous
        or absent.
        """
        formats: dict[int, str | None] = {}
        for i in self._numeric:
            cells = block.columns[i]
            plain = plain_numbers(cells[:10_000]) if cells.type == TEXT else None
            if plain and (plain[0] is None or shows_decimals(cells, plain[0])):
                formats[i] = plain[0]
        decimal = next(filter(None, formats.values()), "point")
        self._mark = MARKS[decimal]
        types = {None: pa.int64(), decimal: pa.float64()}
        self._types = {i: types[found] for i, found in formats.items() if found in types}
