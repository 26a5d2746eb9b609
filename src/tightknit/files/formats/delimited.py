"""CSV and its kin. Arrow parses each plainly written block of lines, and Python the rest."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tightknit.files.formats.records import Text
from tightknit.files.grid import Block, Grid
from tightknit.files.layout import HEAD, Line, find_delimiter, has_doubled_tabs
from tightknit.files.reading import Reading
from tightknit.runtime.threads import ahead
from tightknit.tables.attempts import MARKS, plain_numbers, shows_decimals
from tightknit.tables.cells import TEXT
from tightknit.tables.sheet import Sheet
from tightknit.tables.text_numbers import MISSING

_MOST_HEAD, _MOST_BLOCK = 4_000_000, 32_000_000  # characters
_MOST_LINES_TO_CLOSE = 1000  # that a block gains, to end outside quotes
_ARROW_BLOCK = 1 << 20


def read_csv(text: Text, reading: Reading) -> Iterator[Sheet]:
    header, lines, size = reading.options.header or 0, list[str](), 0
    while len(lines) < header + (HEAD if size < _MOST_HEAD else 3) and (line := text.next_line()):
        text.check(line, len(lines) + 1)
        lines.append(line)
        size += len(line)
    delimiter = reading.options.delimiter or find_delimiter(lines[max(0, header - 1) :])
    head = list(text.records("".join(lines), delimiter))
    if delimiter == "\t" and has_doubled_tabs(head):
        head = [Line(line, list(filter(None, cells))) for line, cells in head]
    grid = Grid(head, reading, delimiter)
    portion, line_size = reading.portion, size / len(lines)
    n_rows = portion.n_bytes / (line_size + 8 * len(grid.titles) + portion.extra)
    block_size = int(min(_MOST_BLOCK, 1 + n_rows * line_size))
    blocks = _Blocks(text, grid, delimiter, reading).of_size(block_size)
    with closing(ahead(blocks) if reading.use_threads else blocks) as coming:
        yield from grid.sheets(coming)


class _Blocks:
    def __init__(self, text: Text, grid: Grid, delimiter: str, reading: Reading) -> None:
        self._text, self._grid, self._delimiter = text, grid, delimiter
        self._use_threads, expected = reading.use_threads, reading.expected
        verbatim = {name.casefold() for name in expected.verbatim}
        self._numeric = [
            i
            for i, title in enumerate(grid.titles)
            if title in expected.numeric and verbatim.isdisjoint((title.casefold(), str(i + 1)))
        ]
        self._types: dict[int, Any] = {}  # of the columns that Arrow is to parse as numbers
        self._mark = "."

    def of_size(self, size: int) -> Generator[Block, None, None]:
        """The first is all text, so that a column's way of writing is judged on its cells."""
        first = [self._grid.block(self._grid.first_rows), self._next(size)]
        block: Block | None = Block.concatenated([b for b in first if b])
        while block:
            if not self._types:
                self._choose_types(block)
            yield block
            block = self._next(size)

    def _next(self, size: int) -> Block | None:
        if not (text := self._text.next_block(size)):
            return None
        if '"' in text:
            text = self._closed(text)
        block = (
            self._by_arrow(text) if self._delimiter.isascii() and self._delimiter != " " else None
        )
        return block or self._grid.block(self._text.records(text, self._delimiter))

    def _closed(self, text: str) -> str:
        """With more lines, if it seems to end inside quotes."""
        more, n_quotes = list[str](), text.count('"')
        while (
            n_quotes % 2 and len(more) < _MOST_LINES_TO_CLOSE and (line := self._text.next_line())
        ):
            more.append(line)
            n_quotes += line.count('"')
            if len(line) > _ARROW_BLOCK:
                break
        return "".join([text, *more])

    def _by_arrow(self, text: str) -> Block | None:
        """None unless Arrow is sure to find the cells that the careful way would."""
        has_quotes, data = '"' in text, text.encode()
        if "\0" in text or "\ufeff" in text or (has_quotes and not self._is_well_quoted(data)):
            return None
        columns = self._columns(data, has_quotes)
        if self._types and not (columns and self._are_finite(columns)):
            self._types = {}
            columns = self._columns(data, has_quotes)
        if not (columns and self._grid.is_clean(columns)):
            return None
        ending = re.search(r"[\r\n]*\Z", text[-100:])
        n_lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        n_ending = ending[0].count("\n") if ending else 0
        spans = np.ones(len(columns[0]), np.intp)
        if has_quotes and len(spans) != n_lines - n_ending + 1:  # cells hold line breaks
            breaks = (pc.count_substring(cells, "\n") for cells in columns if cells.type == TEXT)
            spans += sum(counts.to_numpy() for counts in breaks)
        if spans.sum() != n_lines - n_ending + 1:
            return None
        lines = self._text.n_lines + 1 + np.cumsum(spans) - spans
        self._text.n_lines += n_lines
        return Block(lines, columns)

    def _columns(self, data: bytes, has_quotes: bool) -> list[Any] | None:
        names = list(map(str, range(len(self._grid.titles))))
        types = {name: self._types.get(i, TEXT) for i, name in enumerate(names)}
        size = min(max(_ARROW_BLOCK, 2000 * len(names)), 8 * _ARROW_BLOCK)
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(data),
                csv.ReadOptions(use_threads=self._use_threads, block_size=size, column_names=names),
                csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=has_quotes),
                csv.ConvertOptions(
                    check_utf8=False,
                    column_types=types,
                    null_values=MISSING,
                    decimal_point=self._mark,
                ),
            )
            return [cells.combine_chunks() for cells in table.columns] if len(table) else None
        return None

    def _is_well_quoted(self, data: bytes) -> bool:
        """Arrow would take a quote that is left open, or text after a closing one."""
        ends = rf"\x{ord(self._delimiter):02x}\r\n"
        cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {ends}][^{ends}]*)?)'
        whole = pa.array([data], pa.large_binary())
        return bool(pc.match_substring_regex(whole, rf"\A{cell}(?:[{ends}]{cell})*\z")[0].as_py())

    def _are_finite(self, columns: list[Any]) -> bool:
        """An infinite value is left as text, for the message to quote."""
        return not any(pc.is_inf(columns[i]).true_count for i in self._types)

    def _choose_types(self, block: Block) -> None:
        """For the columns that are plainly numbers, and show their decimal mark or have none."""
        ways: dict[int, str | None] = {}
        for i in self._numeric:
            cells = block.columns[i]
            plain = plain_numbers(cells[:10_000]) if cells.type == TEXT else None
            if plain and (plain[0] is None or shows_decimals(cells, plain[0])):
                ways[i] = plain[0]
        way = next(filter(None, ways.values()), "point")
        self._mark = MARKS[way]
        self._types = {
            i: pa.float64() if w else pa.int64() for i, w in ways.items() if w in (None, way)
        }
