"""Extraction of the rows of data from the cells of a text file or a workbook."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tightknit.core.arrays import Floats
from tightknit.files.edges import WINDOW, Edge, marked
from tightknit.files.header import Header
from tightknit.files.layout import Line, is_value
from tightknit.files.options import FIXED
from tightknit.files.pieces import GridPiece, n_rows_in, part_of
from tightknit.files.reading import Reading
from tightknit.files.skipping import skip_advice, spelled_lines
from tightknit.files.totals import doubtful_total, n_totals
from tightknit.runtime.diagnostics import InputError, advice, counted, option, warn
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import TEXT, Cells, texts_and_numbers
from tightknit.tables.sources.sheet import PANDAS_INDEX, NoRowsError, Sheet, distinct_names

_CELLS_AT_ONCE = 20_000  # Few enough to stay in the CPU cache while rows are transposed.
_MOST_UNDER = 3  # rows under a header that may be repeated with it
_LONGEST_UNIT = 12
_MOST_TO_SKIP = 30  # lines, in advice


class Grid:
    """The layout of the table in a CSV file or worksheet: its header, and which rows are data.

    It turns records (rows of raw cells) into `Sheet`s of data rows. The header is found in `head`,
    the first records. Those of them that may hold data are kept in `first_rows`.
    """

    def __init__(self, head: list[Line], reading: Reading, delimiter: str = "") -> None:
        self._reading, self._delimiter, self._source = reading, delimiter, reading.source
        self._skip, self._said = reading.skip, set[str]()
        filled = [record for record in head if not _is_empty(record.cells)]
        if not filled:
            raise NoRowsError(f"{self._source} is empty.")
        self._header = header = Header.of(filled, reading)
        self.titles, self.has_header = header.titles, bool(header.rows)
        if header.lines[0] > filled[0].line and reading.options.header is None:
            self._skipped("top", f"the text above line {header.lines[0]}")
        if header.rows and len(self.titles) > max(len(row.cells) for row in header.rows):
            warn(
                f"{self._source} has one name too few, so the first cell of each row is taken as "
                "its name, as R writes it. If the last cell is the extra one, give "
                f"{advice('ragged', True)}."
            )
        self.first_rows = [record for record in head if record.line >= header.start]
        # Concatenated files repeat everything that stands above the data.
        above = [record for record in filled if record.line < header.start]
        self._above = {_key(record.cells) for record in above}
        self._openings = {record.cells[0].strip() for record in above}
        under = islice(filled, len(above), len(above) + _MOST_UNDER)
        has_values = any(any(map(is_value, record.cells)) for record in filled[len(above) :])
        self._under = {_key(r.cells) for r in under if has_values > any(map(is_value, r.cells))}
        self._follows_header = False
        # A row may leave off the last columns, if those are empty. Between spaces, a name may
        # instead have been split in two.
        widths = [_filled_width(record.cells) for record in filled[len(above) :]]
        named = _filled_width(self.titles) or len(self.titles)
        self._least_width = min(named, max(widths)) if widths[1:] and delimiter != " " else named
        self._gap: int | None = None
        # 1 if a blank line skipped in a one-column table needs a warning, as it may be a row.
        self._lone = int(reading.expected.needs_every_row)

    def block(
        self, records: Iterable[Line], make: Callable[[Any], Cells] = lambda c: pa.array(c, TEXT)
    ) -> GridPiece:
        """Convert rows of raw cells to a chunk of columns, checking the rows one by one.

        Empty rows and repeated headers are skipped. `make` builds a column from its cells.
        """
        rows, size = self._rows(records), max(200, _CELLS_AT_ONCE // len(self.titles))
        none = np.empty(0, np.intp)
        blocks = [GridPiece(none, none, [pa.array([], TEXT)] * len(self.titles))]
        while chunk := list(islice(rows, size)):
            lines, misfits, cells = zip(*chunk, strict=True)
            columns = list(map(make, zip(*cells, strict=True)))
            blocks.append(GridPiece(np.array(lines), np.array(misfits), columns))
        return GridPiece.concatenated(blocks)

    def is_clean(self, columns: list[Cells]) -> bool:
        """Return whether all of these rows are data, with no empty row or repeated header.

        False is not conclusive, and means that the rows must be checked one by one.
        """
        if self._follows_header or (self._gap and "gap" not in self._said):
            return False
        suspects = pa.scalar(True)
        for i, cells in enumerate(columns):
            texts = {"", *(key[i] for key in self._above if i < len(key))}
            is_text, words = cells.type == TEXT, pa.array(sorted(texts), TEXT)
            is_odd = pc.is_in(pc.utf8_trim_whitespace(cells), words) if is_text else cells.is_null()
            if not (suspects := pc.and_(suspects, is_odd)).true_count:
                return True
        return False

    def sheets(self, blocks: Iterator[GridPiece]) -> Iterator[Sheet]:
        """Yield a sheet for each chunk that has rows, or one empty sheet if none has.

        Rows at either end that are not data are dropped. Enough rows are held back for that to be
        decided in the same way, whatever the size of the chunks.
        """
        held, names, n_rows, n_last = list[GridPiece](), list[str](), 0, self._skip.n_last
        for block in blocks:
            held, n_rows = [*held, block], n_rows + len(block.lines)
            while n_rows_in(held[1:]) > 2 * WINDOW + n_last:
                if not names:
                    names = self._names(held := self._trimmed(held, is_top=True))
                self._check_widths(held[:1], chain(held, blocks))
                if len((piece := held.pop(0)).lines):
                    yield self._sheet(piece, names)
        n_given = n_rows - n_rows_in(held)
        held = self._trimmed(part_of(held, 0, n_rows_in(held) - n_last), False, n_given)
        if not names:
            names = self._names(held := self._trimmed(held, is_top=True))
        self._check_widths(held, held)
        if self._gap and self._lone:
            self._skipped("gap", f"empty rows, the first on line {self._gap}")
        for piece in [piece for piece in held if len(piece.lines)] or held[:1]:
            yield self._sheet(piece, names)

    def _trimmed(self, held: list[GridPiece], is_top: bool, n_given: int = 0) -> list[GridPiece]:
        """Return the chunks without the headers, notes and totals at one end of the table.

        `n_given` is the number of rows that came before them.
        """
        if not self._skip.allows_guesses or (is_top and self._reading.options.header is False):
            return held
        if n_notes := (edge := self._edge(held, is_top)).n_notes():
            held = self._without(held, n_notes, is_top, None if is_top else "notes")
            edge = self._edge(held, is_top)
        n_rows = n_given + n_rows_in(held)
        if count := n_totals(edge, None if is_top and n_rows > WINDOW else n_rows):
            return self._without(held, count, is_top, "totals")
        if label := doubtful_total(edge):
            line = np.concatenate([piece.lines for piece in held])[0 if is_top else -1]
            warn(
                f"{self._source}: line {line} starts with {label!r}, but is taken as a row. If it "
                f"is none, give {skip_advice(self._reading.file, [line])}."
            )
        return held

    def _without(
        self, held: list[GridPiece], n_odd: int, is_top: bool, noun: str | None
    ) -> list[GridPiece]:
        """Return the chunks without `n_odd` rows at one end, and say which lines those are."""
        middle = n_odd if is_top else n_rows_in(held) - n_odd
        parts = part_of(held, 0, middle), part_of(held, middle, n_rows_in(held))
        odd, held = parts if is_top else parts[::-1]
        lines = np.concatenate([piece.lines for piece in odd]).tolist()
        place = f"line{'s' * (n_odd > 1)} {spelled_lines(lines)}"
        noun = noun or ("units" if _are_short(odd) else "text under the header")
        self._skipped(place, f"the {noun} on {place}", is_guess=True)
        return held

    def _edge(self, held: list[GridPiece], is_top: bool) -> Edge:
        n_rows, step, expected = n_rows_in(held), 1 if is_top else -1, self._reading.expected

        @cache
        def window(size: int) -> list[GridPiece]:
            return part_of(held, 0, size) if is_top else part_of(held, n_rows - size, n_rows)

        def column(i: int, size: int) -> tuple[list[str], Floats]:
            pairs = (texts_and_numbers(piece.columns[i]) for piece in window(size))
            texts, numbers = zip(*pairs, strict=True)
            cells = marked(pa.concat_arrays(texts).to_pylist(), expected.missing)
            return cells[::step], np.concatenate(numbers)[::step]

        misfits = np.concatenate([piece.misfits for piece in window(WINDOW)])[::step] > 0
        known = [expected.labels.get(title, ()) for title in self.titles]
        return Edge(column, known, misfits.tolist())

    def _names(self, held: list[GridPiece]) -> list[str]:
        names = [title or f"column{position}" for position, title in enumerate(self.titles, 1)]
        # Trailing delimiters create columns with neither a name nor a value.
        while self.has_header and names[1:] and not self.titles[last := len(names) - 1]:
            if any(_first_filled(piece.columns[last]) >= 0 for piece in held):
                break
            names.pop()
        return names

    def _sheet(self, block: GridPiece, titles: list[str]) -> Sheet:
        for cells in block.columns[len(titles) :]:
            if (row := _first_filled(cells)) >= 0 and not self._reading.options.ragged:
                raise InputError(
                    f"{self._source}, line {block.lines[row]} has a cell past the last column. To "
                    f"ignore such cells, give {advice('ragged', True)}."
                )
        names, twins = distinct_names(titles)
        twins = {} if self._reading.options.header else twins  # The user vouches for the names.
        is_index = self.has_header and (not self.titles[0] or PANDAS_INDEX.fullmatch(titles[0]))
        columns = dict(zip(names, block.columns, strict=False))
        places = Places(block.lines, self._source, "line")
        index = (names[0],) if is_index else ()
        sheet = Sheet(columns, places, self._delimiter, self.has_header, False, index, twins)
        return replace(sheet, aliases=self._header.aliases, header_lines=self._header.lines)

    def _rows(self, records: Iterable[Line]) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the line, the entry of `misfits` and the cells of each record that may be data."""
        width = len(self.titles)
        for record in records:
            line, cells = record
            if len(cells) == width and not self._skip.allows_guesses:
                yield line, 0, cells
            elif _is_empty(cells) and not (width == 1 and cells == [""]):
                self._gap = self._gap or (line if width in (len(cells), self._lone) else None)
            elif not self._is_repeated(record):
                if self._gap:  # The skipped row may have been data with every value missing.
                    self._skipped("gap", f"empty rows, the first on line {self._gap}")
                yield (line, 0, cells) if len(cells) == width else (line, *self._fitted(cells))

    def _is_repeated(self, record: Line) -> bool:
        if not (self._follows_header or record.cells[0].strip() in self._openings):
            return False
        key = _key(record.cells)
        is_repeated = key in self._above or (self._follows_header and key in self._under)
        # With only one column, a repeat of its name could just as well be a value.
        self._follows_header = is_repeated and len(self.titles) > 1
        if self._follows_header:
            self._skipped("header", f"a repeated header, first on line {record.line}")
        return self._follows_header

    def _fitted(self, cells: list[str]) -> tuple[int, list[str]]:
        """Return a row's entry of `misfits`, and its cells padded or cut to the table's width."""
        width = len(self.titles)
        if self._delimiter == "\t" and len(filled := list(filter(None, cells))) == width:
            return 0, filled  # a tab was doubled
        fits = len(cells) >= self._least_width and _is_empty(cells[width:])
        return 0 if fits else len(cells), (cells + [""] * width)[:width]

    def _check_widths(self, blocks: list[GridPiece], rest: Iterable[GridPiece]) -> None:
        """Raise an error if a row has the wrong number of cells. `rest` is searched for more."""
        if self._reading.options.ragged or not any(block.misfits.any() for block in blocks):
            return
        found = ((b.lines[i], b.misfits[i]) for b in rest for i in np.flatnonzero(b.misfits))
        misfits = dict(islice(found, _MOST_TO_SKIP + 1))
        line, n_cells = next(iter(misfits.items()))
        cures, is_short = [], n_cells < len(self.titles)
        if len(misfits) <= _MOST_TO_SKIP:
            cures.append(f"{skip_advice(self._reading.file, misfits)} to leave such rows out")
        if self._delimiter == " " and is_short:  # Padding could shift the cells.
            cures = [f"{advice('delimiter', FIXED)} if its columns line up"]
        elif n_cells > 1 or not cures:
            cures.append(f"{advice('ragged', True)} to pad short rows with gaps and cut long ones")
        raise InputError(
            f"{self._source}, line {line} has {counted(n_cells, 'cell')}, but line "
            f"{self._header.first.line} has {len(self.titles)}. Correct the file, or give "
            f"{', or '.join(cures)}. A misjudged layout is overruled by {option('delimiter')} and "
            f"{option('header')}."
        )

    def _skipped(self, topic: str, rows: str, is_guess: bool = False) -> None:
        """Say once, and note for the summary, that some rows were skipped."""
        if topic not in self._said:
            self._said.add(topic)
            self._reading.on_skip(rows)
            cure = f" To keep every row, give {advice('skip', False)}." * is_guess
            warn(f"{self._source}: skipped {rows}.{cure}")


def _are_short(blocks: list[GridPiece]) -> bool:
    texts = (texts_and_numbers(cells)[0] for block in blocks for cells in block.columns)
    return all(len(text or "") <= _LONGEST_UNIT for cells in texts for text in cells.to_pylist())


def _key(cells: list[str]) -> tuple[str, ...]:
    return tuple(map(str.strip, cells[: _filled_width(cells)]))


def _filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last that is not blank."""
    return next((i for i in range(len(cells), 0, -1) if cells[i - 1].strip()), 0)


def _first_filled(cells: Cells) -> int:
    """Return the index of the first cell that is not blank, or -1."""
    texts = pc.utf8_trim_whitespace(texts_and_numbers(cells)[0])
    return int(pc.index(pc.not_equal(texts, ""), True).as_py())


def _is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))
