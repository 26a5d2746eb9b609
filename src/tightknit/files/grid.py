"""Extraction of the header, data rows and footer from the cells of a text file or a workbook."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tightknit.files.layout import Line, find_start, holds_units
from tightknit.files.reading import Reading
from tightknit.runtime.diagnostics import InputError, counted, option, warn
from tightknit.tables.notation.numbers import MISSING, parse_numbers
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import TEXT, Cells, joined, texts_and_numbers
from tightknit.tables.sources.sheet import PANDAS_INDEX, NoRowsError, Sheet, distinct_names, tidied

_CELLS_AT_ONCE = 20_000  # Few enough to stay in the CPU cache while rows are transposed.
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_ROWS_ABOVE_TOTALS = 1000  # the most rows that a possible totals row is compared with


class GridPiece(NamedTuple):
    """A chunk of rows, stored as columns, with each row's line number."""

    lines: NDArray[np.intp]
    columns: list[Cells]

    @classmethod
    def concatenated(cls, blocks: Sequence["GridPiece"]) -> "GridPiece":
        filled = [block for block in blocks if len(block.lines)] or blocks[:1]
        if len(filled) == 1:
            return filled[0]
        columns = zip(*(block.columns for block in filled), strict=True)
        return cls(np.concatenate([b.lines for b in filled]), [joined(list(c)) for c in columns])

    def cut(self, rows: slice) -> "GridPiece":
        return GridPiece(self.lines[rows], [cells[rows] for cells in self.columns])


class Grid:
    """The layout of the table in a CSV file or worksheet: its header, and which rows are data.

    It turns records (rows of raw cells) into `Sheet`s of data rows. The layout is inferred from
    `head`, the first records. Those of them that may hold data are kept in `first_rows`.
    """

    def __init__(self, head: list[Line], reading: Reading, delimiter: str = "") -> None:
        self._reading, self._delimiter, self._source = reading, delimiter, reading.source
        filled = [record for record in head if not _is_empty(record.cells)]
        if not filled:
            raise NoRowsError(f"{self._source} is empty.")
        self._first, self.has_header = self._start(filled)
        cells = self._first.cells
        self.titles = tidied(cells, {""}) if self.has_header else [""] * len(cells)
        start = self._first.line + self.has_header
        # Concatenated files repeat everything that stands above the data.
        above = [record for record in filled if record.line < start]
        below = [record for record in filled if record.line >= start]
        labels, first_cells = reading.expected.labels, below[0].cells if below else []
        pairs = zip(self.titles, map(str.strip, first_cells), strict=False)
        is_data = not below or any(cell in labels.get(title, ()) for title, cell in pairs)
        if self.has_header and not is_data and holds_units(below[0], below[1:]):
            warn(f"{self._source}: skipped the units on line {below[0].line}.")
            above, start = [*above, below[0]], below[0].line + 1
        self._above = {_key(record.cells) for record in above}
        self._openings = {record.cells[0].strip() for record in above}
        self.first_rows = [record for record in head if record.line >= start]
        self._gap: int | None = None
        # 1 if a blank line skipped in a one-column table needs a warning, as it may be a row.
        self._lone = int(reading.expected.needs_every_row)
        self._said: set[str] = set()

    def block(
        self, records: Iterable[Line], make: Callable[[Any], Cells] = lambda c: pa.array(c, TEXT)
    ) -> GridPiece:
        """Convert rows of raw cells to a chunk of columns, checking the rows one by one.

        Empty rows and repeated headers are skipped. `make` builds a column from its cells.
        """
        rows, size = self._rows(records), max(200, _CELLS_AT_ONCE // len(self.titles))
        blocks = [GridPiece(np.empty(0, np.intp), [pa.array([], TEXT)] * len(self.titles))]
        while chunk := list(islice(rows, size)):
            lines, cells = zip(*chunk, strict=True)
            blocks.append(GridPiece(np.array(lines), list(map(make, zip(*cells, strict=True)))))
        return GridPiece.concatenated(blocks)

    def is_clean(self, columns: list[Cells]) -> bool:
        """Return whether all of these rows are data, with no empty row or repeated header.

        False is not conclusive, and means that the rows must be checked one by one.
        """
        if self._gap and "gap" not in self._said:
            return False
        odd = [{"", *self._openings}, *({"", title} for title in self.titles[1:])]
        suspects = pa.scalar(True)
        for cells, texts in zip(columns, odd, strict=True):
            is_text, words = cells.type == TEXT, pa.array(sorted(texts), TEXT)
            is_odd = pc.is_in(pc.utf8_trim_whitespace(cells), words) if is_text else cells.is_null()
            if not (suspects := pc.and_(suspects, is_odd)).true_count:
                return True
        return False

    def sheets(self, blocks: Iterator[GridPiece]) -> Iterator[Sheet]:
        """Yield a sheet for each chunk that has rows, or one empty sheet if none has.

        A final row of totals is dropped.
        """
        block = next(blocks)
        above, names = block.cut(slice(0)), self._names(block)
        for following in (b for b in blocks if len(b.lines)):
            if len(block.lines):
                above = _last_rows([above, block])
                yield self._sheet(block, names)
            block = following
        if self._gap and self._lone:
            self._warn_once("gap", f"skipped empty rows, the first on line {self._gap}")
        if len(block.lines) and self._ends_in_totals(above, block, names):
            warn(f"{self._source}: skipped the totals on line {block.lines[-1]}.")
            block = block.cut(slice(-1))
        if len(block.lines) or not len(above.lines):
            yield self._sheet(block, names)

    def _start(self, filled: list[Line]) -> tuple[Line, bool]:
        """Return the table's first record, and whether it is a header."""
        if (header := self._reading.options.header) is None:
            first, has_header = find_start(filled, self._reading.expected.names)
            first = next(record for record in filled if record.line == first.line)
            if first.line > filled[0].line:
                warn(f"{self._source}: skipped the text above line {first.line}.")
            return first, has_header
        first = next((record for record in filled if record.line >= header), filled[0])
        if header and first.line != header:
            raise InputError(
                f"{self._source} has no column names on line {header} ({option('header', ...)})."
            )
        return first, header > 0

    def _names(self, block: GridPiece) -> list[str]:
        names = [title or f"column{position}" for position, title in enumerate(self.titles, 1)]
        # Trailing delimiters create columns with neither a name nor a value.
        for title, cells in zip(reversed(self.titles), reversed(block.columns), strict=True):
            if title or not self.has_header or _first_filled(cells) >= 0:
                break
            names.pop()
        return names

    def _sheet(self, block: GridPiece, titles: list[str]) -> Sheet:
        for cells in block.columns[len(titles) :]:
            if (row := _first_filled(cells)) >= 0:
                raise ValueError(
                    f"{self._source}, line {block.lines[row]} has a cell past the last column."
                )
        names, twins = distinct_names(titles)
        is_index = self.has_header and (not self.titles[0] or PANDAS_INDEX.fullmatch(titles[0]))
        columns = dict(zip(names, block.columns, strict=False))
        places = Places(block.lines, self._source, "line")
        index = (names[0],) if is_index else ()
        return Sheet(columns, places, self._delimiter, self.has_header, False, index, twins)

    def _rows(self, records: Iterable[Line]) -> Iterator[Line]:
        """Yield the records that hold data, each with a cell for every column."""
        width = len(self.titles)
        for record in records:
            line, cells = record
            if _is_empty(cells) and not (width == 1 and cells == [""]):
                self._gap = self._gap or (line if width in (len(cells), self._lone) else None)
            elif not (cells[0].strip() in self._openings and self._is_repeated(record)):
                if self._gap:  # The skipped row may have been data with every value missing.
                    self._warn_once("gap", f"skipped empty rows, the first on line {self._gap}")
                yield record if len(cells) == width else self._fitted(record)

    def _is_repeated(self, record: Line) -> bool:
        # With only one column, a repeat of its name could just as well be a value.
        if is_repeated := len(self.titles) > 1 and _key(record.cells) in self._above:
            self._warn_once("header", f"skipped a repeated header, first on line {record.line}")
        return is_repeated

    def _fitted(self, record: Line) -> Line:
        """Return a row of cells padded or trimmed to the table's number of columns.

        Raise an error if the row lacks a named column, or if trimming it would lose a value.
        """
        (line, cells), width = record, len(self.titles)
        named = max((i for i, title in enumerate(self.titles, 1) if title), default=width)
        if self._delimiter == "\t" and len(filled := list(filter(None, cells))) == width:
            return Line(line, filled)  # a tab was doubled
        if len(cells) >= named and _is_empty(cells[width:]):
            return Line(line, (cells + [""] * width)[:width])
        raise InputError(
            f"{self._source}, line {line} has {counted(len(cells), 'cell')}, but line "
            f"{self._first.line} has {width}. Correct the line or, if the layout was misjudged, "
            f"give {option('delimiter', ...)} or {option('header', ...)}."
        )

    def _warn_once(self, topic: str, deed: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            warn(f"{self._source}: {deed}.")

    def _ends_in_totals(self, above: GridPiece, block: GridPiece, names: list[str]) -> bool:
        """Return whether the last row of `block` is a row of totals, and not data.

        It must start with a word like "Total", and be unlike the other rows, for example by holding
        their sums. `above` holds the rows just before `block`.
        """
        last = [_texts(cells[-1:])[0] for cells in block.columns]
        first = next((i for i, text in enumerate(last) if text), 0)
        known = self._reading.expected.labels.get(names[min(first, len(names) - 1)], ())
        if not _TOTAL.fullmatch(last[first]) or last[first] in known:
            return False
        earlier = _last_rows([above, block.cut(slice(-1))])
        rows = GridPiece.concatenated([earlier, block.cut(slice(-1, None))])
        columns = [_texts(cells)[:-1] for cells in rows.columns]
        if not columns[0] or last[first] in columns[first]:
            return False
        if any(all(texts) and not text for texts, text in zip(columns, last, strict=True)):
            return True
        are_sums, is_whole = [], len(columns[0]) < _ROWS_ABOVE_TOTALS
        for i, cells in enumerate(rows.columns):
            if (readings := _readings(cells)) and i == first:
                return True  # The word is in a numeric column, so it cannot be data.
            if readings and last[i]:
                are_sums.append(any(_is_sum(numbers, is_whole) for numbers in readings))
        if not (is_footer := 2 * sum(are_sums) >= len(are_sums) > 0):
            warn(
                f"{self._source}: line {block.lines[-1]} starts with {last[first]!r}, but is "
                "taken as a row."
            )
        return is_footer


def _readings(cells: Cells) -> list[NDArray[np.float64]]:
    """Return the ways to read a column as numbers: with a decimal point, a decimal comma, or both.

    The result has an array for each mark with which all the cells parse, apart from the last, which
    may be a label such as "Total". Missing values count as zeros.
    """
    texts = [text if text not in MISSING else "0" for text in _texts(cells)]
    stored = texts_and_numbers(cells)[1]
    parsed = (parse_numbers(texts, decimal) for decimal in ("point", "comma"))
    readings = (np.where(np.isnan(stored), numbers, stored) for numbers in parsed)
    return [x for x in readings if x[:-1].any() and not np.isnan(x[:-1]).any()]


def _is_sum(numbers: NDArray[np.float64], is_whole: bool) -> bool:
    """Return whether the last number is plausibly the total of its column.

    `is_whole` means that `numbers` is the whole column, so the last must equal the sum of the
    others. Otherwise they are only part of the column, and it need only be much larger than any of
    them.
    """
    *items, total = numbers
    if is_whole:
        return bool(np.isclose(total, sum(items), rtol=1e-3))
    return bool(abs(total) > 2 * np.abs(items).max())


def _last_rows(blocks: list[GridPiece]) -> GridPiece:
    tail = slice(-_ROWS_ABOVE_TOTALS, None)
    blocks = blocks[-1:] if len(blocks[-1].lines) >= _ROWS_ABOVE_TOTALS else blocks
    return GridPiece.concatenated([block.cut(tail) for block in blocks]).cut(tail)


def _key(cells: list[str]) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, cells)))


def _texts(cells: Cells) -> list[str]:
    return [(text or "").strip() for text in texts_and_numbers(cells)[0].to_pylist()]


def _first_filled(cells: Cells) -> int:
    """Return the index of the first cell that is not blank, or -1."""
    texts = pc.utf8_trim_whitespace(texts_and_numbers(cells)[0])
    return int(pc.index(pc.not_equal(texts, ""), True).as_py())


def _is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))
