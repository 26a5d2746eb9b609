"""Finding the table in a grid of cells: its delimiter, its header, and any titles or totals."""

import csv
import math
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, dropwhile, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tightknit.files.options import Files
from tightknit.runtime.diagnostics import InputError, option, warn
from tightknit.tables.rows import Places
from tightknit.tables.sheet import PANDAS_INDEX, TEXT, Cells, NoRowsError, Sheet, tidy
from tightknit.tables.text_dates import parse_dates
from tightknit.tables.text_numbers import NO_VALUE, parse_numbers

# Ties go to the earliest: commas also occur inside the numbers and text of the other formats.
_DELIMITERS = "\t;|,"
_HEADER_CANDIDATES = 10
_DECIMAL_COMMA = re.compile(r"(-?\d+(,\d+)?)?\s*")
_PLAIN = re.compile(r"[-+]?\.?\d[-+\d.eE]*|NA|nan|\?")
_VALUE = re.compile(r"[-+\u2212($€£]*[.,]?\d[-+\d\s.,:/'%)$€£eETZ]*|true|false", re.IGNORECASE)
HEAD = 100  # Lines that decide the layout.
_CELLS_AT_ONCE = 20_000  # Few enough to stay in the cache while rows are turned into columns.
_SINGLY_QUOTED = re.compile(r"'[^']+'")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Line(NamedTuple):
    """A row's cells, and the line of the file that it starts on."""

    line: int
    cells: list[str]


def find_delimiter(lines: Sequence[str]) -> str:
    """The delimiter that splits the most lines into the same number of cells."""

    def agreement(delimiter: str) -> int:
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(filter(None, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
        width = _usual_width(rows)
        return sum(len(row) == width for row in rows) if width > 1 else 0

    best = max(_DELIMITERS, key=agreement)
    if best == "," and "," not in lines[0] and all(map(_DECIMAL_COMMA.fullmatch, lines[1:])):
        return ";"  # One column, whose commas are decimal marks.
    if agreement(best):
        return best
    filled = list(filter(None, map(str.strip, lines)))
    return " " if _are_spaced_numbers(filled[1:] or filled) else ","


def find_start(head: Sequence[Line], expected: Collection[str]) -> tuple[Line, bool]:
    """The table's first record, below any titles, and whether it holds the columns' names.

    `head` has no empty records. `expected` are names that the header is likely to hold.
    """
    head = [Line(line, [tidy(cell) for cell in cells]) for line, cells in head]
    used = max(map(_filled, head))
    full = [record for record in head if 2 * _filled(record) > used]
    width = _usual_width([record.cells for record in full])
    numeric = [column for column in range(width) if _holds_values(full, column)]
    # A small number may be a position, and would match a cell of data by chance.
    names = {tidy(n).casefold() for n in expected if not (n.isdecimal() and int(n) <= width)}

    def words_over_values(record: Line) -> int:
        return sum(_is_word(record.cells[c]) for c in numeric if c < len(record.cells))

    def has_names(record: Line) -> bool:
        return 2 * len(names.intersection(map(str.casefold, record.cells))) > len(names)

    wordy = [r for r in full[:_HEADER_CANDIDATES] if 2 * words_over_values(r) > len(numeric)]
    first = max([full[0], *wordy], key=lambda r: (has_names(r), r in wordy, _filled(r)))
    if has_names(first) or words_over_values(first) or not _is_like_data(first, full):
        return first, True
    for record in head:
        if len(record.cells) == width and any(map(_VALUE.fullmatch, record.cells)):
            return min(record, first), False
    return first, False


def _are_spaced_numbers(lines: Sequence[str]) -> bool:
    """Spaces also occur inside one column's values: in text, in 1 234 and in 31 Jan 2024."""
    if any(sum(map(bool, map(_PLAIN.fullmatch, line.split()))) < 2 for line in lines):
        return False
    readings = parse_numbers(lines, "point"), parse_dates(lines, "dmy")
    return all(np.isnan(values).any() for values in readings)


def _usual_width(rows: Sequence[list[str]]) -> int:
    """The width that accounts for the most cells, so that a few short titles do not win."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: width * counts[width], default=0)


def _filled(record: Line) -> int:
    """The first cell always counts, since an index column has no name."""
    return 1 + sum(map(bool, record.cells[1:]))


def _is_word(cell: str) -> bool:
    return cell.lower() not in NO_VALUE and not _VALUE.fullmatch(cell)


def _holds_values(records: Sequence[Line], column: int) -> bool:
    cells = [record.cells[column] for record in records if column < len(record.cells)]
    values = sum(bool(_VALUE.fullmatch(cell)) for cell in cells)
    return values >= max(1, sum(map(_is_word, cells)))


def _is_like_data(first: Line, records: Sequence[Line]) -> bool:
    counted = first.cells[1:] if not first.cells[0] else first.cells
    if len(counted) > 2 and counted == [str(number) for number in range(len(counted))]:
        return False  # The names that pandas gives to an array's columns.
    recurs = any(
        cell and cell == below
        for record in records
        if record.line > first.line and record.cells != first.cells
        for cell, below in zip(first.cells, record.cells, strict=False)
    )
    return recurs or any(map(_VALUE.fullmatch, first.cells))


class Portion(NamedTuple):
    """How much of a file one sheet may hold."""

    n_bytes: float = math.inf
    extra: int = 0  # what each row will go on to need, besides its cells
    is_binding: bool = False  # a format that can only be read whole is refused


class Reading(NamedTuple):
    """What the reader of one file is told."""

    source: str  # its name in messages
    options: Files
    expected: Collection[str]  # likely names, which help to find the header or the sheet
    portion: Portion


def sheets_of(records: Iterator[Line], reading: Reading, delimiter: str = "") -> Iterator[Sheet]:
    source, options, expected, portion = reading
    header = options.header
    head = list(islice(records, HEAD + (header or 0)))
    filled = [record for record in head if not _is_empty(record.cells)]
    if not filled:
        raise NoRowsError(f"{source} is empty.")

    if header is None:
        first, has_header = find_start(filled, expected)
        if first.line > filled[0].line:
            warn(f"{source}: skipped the text above line {first.line}.")
    else:
        first, has_header = next((r for r in filled if r.line >= header), filled[0]), header > 0
        if has_header and first.line != header:
            raise InputError(
                f"{source} has no column names on line {header} ({option('header', ...)})."
            )

    titles = [tidy(cell) if has_header else "" for cell in first.cells]
    if all(map(_SINGLY_QUOTED.fullmatch, titles)):
        titles = [title[1:-1] for title in titles]
    body = dropwhile(lambda record: record.line < first.line + has_header, chain(head, records))
    names: list[str] = []
    for starts, columns in _pieces(_rows(body, titles, first.line, source), source, portion):
        names = names or _names(titles, columns, has_header, f"{source}, line {first.line}")
        for cells in columns[len(names) :]:
            if (row := _first_filled(cells)) >= 0:
                raise ValueError(f"{source}, line {starts[row]} has a cell past the last column.")
        is_index = has_header and (not titles[0] or PANDAS_INDEX.fullmatch(titles[0]))
        index = (names[0],) if is_index else ()
        places = Places(np.array(starts), source, "line")
        yield Sheet(dict(zip(names, columns, strict=False)), places, delimiter, has_header, index)
    if not names:
        raise NoRowsError(f"{source} has column names but no rows.")


def _names(titles: list[str], columns: list[Cells], has_header: bool, place: str) -> list[str]:
    names = [title or f"column{position}" for position, title in enumerate(titles, 1)]
    # Separators at the ends of lines make columns with neither a name nor a value.
    for title, cells in zip(reversed(titles), reversed(columns), strict=True):
        if title or not has_header or _first_filled(cells) >= 0:
            break
        names.pop()
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{place}: more than one column is named {repeated[0]!r}. Rename one or, if the names "
            f"are on another line, give it with {option('header', ...)}."
        )
    return names


def _first_filled(cells: Cells) -> int:
    """The first row that is not blank, or -1."""
    return int(pc.index(pc.not_equal(pc.utf8_trim_whitespace(cells), ""), True).as_py())


def _is_empty(cells: list[str]) -> bool:
    return not any(map(str.strip, cells))


def _rows(
    records: Iterable[Line], titles: list[str], first_line: int, source: str
) -> Iterator[Line]:
    """The records that hold data, each with a cell for every column."""
    width = len(titles)
    named = max((position for position, title in enumerate(titles, 1) if title), default=width)
    gap, warned = None, False
    for record in records:
        line, cells = record
        if _is_empty(cells) and not (width == 1 and cells == [""]):
            gap = gap or (line if len(cells) == width else None)
            continue
        if gap and not warned:  # It may have been a row whose every value is missing.
            warn(f"{source}: skipped empty rows, the first on line {gap}.")
            warned = True
        if len(cells) == width:
            yield record
        elif len(cells) >= named and _is_empty(cells[width:]):
            yield Line(line, (cells + [""] * width)[:width])
        else:
            raise InputError(
                f"{source}, line {line} has {len(cells)} cell{'s' * (len(cells) > 1)}, but line "
                f"{first_line} has {width}. Correct the line or, if the layout was misjudged, give "
                f"{option('delimiter', ...)} or {option('header', ...)}."
            )


def _pieces(
    rows: Iterator[Line], source: str, portion: Portion
) -> Iterator[tuple["array[int]", list[Cells]]]:
    """Each row's line, and each column's cells."""
    chunk = list(islice(rows, 2))
    while chunk:
        width, n_bytes = len(chunk[0].cells), 0
        row_bytes = 8 * width + portion.extra
        most = int(min(max(200, _CELLS_AT_ONCE // width), 2 + portion.n_bytes / row_bytes / 4))
        starts, parts = array("q"), [list[Cells]() for _ in range(width)]
        # A last row on its own joins the piece above, which can tell if it holds totals.
        while len(chunk) == 1 or (chunk and n_bytes <= portion.n_bytes):
            lines, cells = zip(*chunk, strict=True)
            starts.extend(lines)
            for part, column in zip(parts, zip(*cells, strict=True), strict=True):
                part.append(pa.array(column, TEXT))
            n_bytes += portion.extra * len(chunk) + sum(part[-1].nbytes for part in parts)
            chunk = list(islice(rows, most))
        parts.reverse()
        columns = [pa.concat_arrays(parts.pop()) for _ in range(width)]
        if not chunk and _ends_in_totals(columns):
            warn(f"{source}: skipped the totals on line {starts.pop()}.")
            columns = [column[:-1] for column in columns]
        yield starts, columns


def _ends_in_totals(columns: list[Cells]) -> bool:
    """Whether the last row starts with a word like 'Total' that no row above it has."""
    for column in columns:
        if last := column[-1].as_py().strip():
            is_new = not pc.any(pc.match_substring(column[:-1], last), min_count=0).as_py()
            return len(column) > 1 and bool(_TOTAL.fullmatch(last)) and is_new
    return False
