"""Inference of a file's delimiter, header and any row of units from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tightknit.tables.notation.dates import parse_dates
from tightknit.tables.notation.numbers import NO_VALUE, parse_numbers
from tightknit.tables.sources.sheet import tidy, unwrapped

HEAD = 100  # The number of lines from which the layout is inferred.

# Ties go to the earliest: commas also occur inside the numbers and text of the other formats.
_DELIMITERS = "\t;|,"
_HEADER_CANDIDATES = 10
_DECIMAL_COMMA = re.compile(r"(-?\d+(,\d+)?)?\s*")
_PLAIN = re.compile(r"[-+]?\.?\d[-+\d.eE]*|NA|nan|\?")
_VALUE = re.compile(r"[-+\u2212($€£]*[.,]?\d[-+\d\s.,:/'%)$€£eETZ]*|true|false", re.IGNORECASE)
_UNIT = re.compile(r"[(\[].*[)\]]|\S{1,8}( \S{1,8})?")


class Line(NamedTuple):
    """A row's cells, and the line of the file that it starts on."""

    line: int
    cells: list[str]


def find_delimiter(lines: Sequence[str]) -> str:
    """Return the delimiter that splits the most lines into the same number of cells.

    The candidates are a tab, a semicolon, a bar and a comma. A space is returned for numbers that
    are separated by whitespace. A file of one column gets a comma or, if it seems to have decimal
    commas, a semicolon.
    """

    def agreement(delimiter: str) -> int:
        rows = _split(spaced if delimiter == " " else lines, delimiter)
        width = _usual_width(rows)
        return sum(len(row) == width for row in rows) if width > 1 else 0

    spaced = [line.strip().replace("\t", " ") for line in lines if line.strip()]
    best = max(_DELIMITERS, key=agreement)
    if best == "," and "," not in lines[0] and all(map(_DECIMAL_COMMA.fullmatch, lines[1:])):
        return ";"  # One column, whose commas are decimal marks.
    if not agreement(best):
        return " " if _are_spaced_numbers(spaced[1:] or spaced) else ","
    # Tabs may be just part of the whitespace that aligns the columns.
    if best == "\t" and agreement(" ") >= agreement(best):
        widest = [max(row, key=lambda cell: len(cell.split())) for row in _split(lines, best)]
        return " " if _are_spaced_numbers(widest[1:] or widest) else best
    return best


def has_doubled_tabs(head: Sequence[Line]) -> bool:
    """Return whether a tab-separated file seems to use repeated tabs to align its columns.

    That is so if its first rows differ in length, but agree once their empty cells are dropped.
    """
    rows = [cells for _, cells in head if any(cells)]
    filled = [list(filter(None, cells)) for cells in rows]
    return len(set(map(len, filled))) == 1 < len(set(map(len, rows)))


def holds_units(record: Line, below: Sequence[Line]) -> bool:
    """Return whether the record under the header gives the units of the numeric columns."""
    cells = list(map(tidy, record.cells))
    numeric = [i for i in range(len(cells)) if _holds_values(below, i, is_strict=True)]
    words = [cells[i] for i in numeric if _is_word(cells[i])]
    if not words or any(_VALUE.fullmatch(cells[i]) for i in numeric):
        return False
    # A single word could as well be a mistake in the first row.
    is_alone = sum(cell not in ("", "-") for cell in cells) == 1 < len(cells)
    return all(map(_UNIT.fullmatch, words)) and (len(words) > 1 or is_alone or words[0][0] in "([")


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(filter(None, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    return rows


def find_start(head: Sequence[Line], expected: Collection[str]) -> tuple[Line, bool]:
    """Return the table's first record, below any titles, and whether it is a header.

    `head` must have no empty records. `expected` are names that the header is likely to hold.
    """
    head = [Line(line, [unwrapped(tidy(cell)) for cell in cells]) for line, cells in head]
    used = max(map(_filled, head))
    full = [record for record in head if 2 * _filled(record) > used]
    width = _usual_width([record.cells for record in full])
    numeric = [column for column in range(width) if _holds_values(full, column)]
    # A small number may be a column's position, and could match a data cell by chance.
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
    """Return whether the lines are several numbers separated by spaces.

    Spaces can also occur inside a single column's values: in text, in 1 234 and in 31 Jan 2024.
    """
    if any(sum(map(bool, map(_PLAIN.fullmatch, line.split()))) < 2 for line in lines):
        return False
    readings = parse_numbers(lines, "point"), parse_dates(lines, "dmy")
    return all(np.isnan(values).any() for values in readings)


def _usual_width(rows: Sequence[list[str]]) -> int:
    """Return the table's likely number of columns: the row length that covers the most cells.

    Counting cells, and not rows, keeps short title lines from deciding it.
    """
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: width * counts[width], default=0)


def _filled(record: Line) -> int:
    """Return the number of non-empty cells in a row.

    The first cell always counts, since the header of an index column is blank.
    """
    return 1 + sum(map(bool, record.cells[1:]))


def _is_word(cell: str) -> bool:
    return cell.lower() not in NO_VALUE and not _VALUE.fullmatch(cell)


def _holds_values(records: Sequence[Line], column: int, is_strict: bool = False) -> bool:
    """Return whether a column holds mostly numbers, dates or booleans, and not words.

    With `is_strict`, it must hold at least two such values and no words at all.
    """
    cells = [record.cells[column].strip() for record in records if column < len(record.cells)]
    values = sum(bool(_VALUE.fullmatch(cell)) for cell in cells)
    n_words = sum(map(_is_word, cells))
    return values > 1 and not n_words if is_strict else values >= max(1, n_words)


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
