"""Inference of a file's delimiter, and of where its table starts, from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from tightknit.tables.notation.dates import parse_dates
from tightknit.tables.notation.numbers import NO_VALUE, parse_numbers
from tightknit.tables.sources.sheet import tidy, unwrapped

HEAD = 100  # The number of lines from which the layout is inferred.

# Ties go to the earliest: commas also occur inside the numbers and text of the other formats.
_DELIMITERS = "\t;|,"
_LEAST_SERIES = 4
_RUN = 3  # rows
_DECIMAL_COMMA = re.compile(r"(-?\d+(,\d+)?)?\s*")
_PLAIN = re.compile(r"[-+]?\.?\d[-+\d.eE]*|NA|nan|\?")
_DATE = re.compile(r"\d+([-/.])\d\d?\1\d")
_YEAR = re.compile(r"(18|19|20)\d\d")
_VALUE = re.compile(r"[-+\u2212($€£]*[.,]?\d[-+\d\s.,:/'%)$€£eETZ]*|true|false", re.IGNORECASE)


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
    if 2 * agreement(best) < agreement(" ") or not agreement(best):  # Prose above may have commas.
        width = _usual_width([line.split() for line in spaced])
        usual = [line for line in spaced if len(line.split()) == width]
        if width > 1 and _are_spaced_numbers(usual[len(usual) // 3 + 1 :] or usual):
            return " "
        return best if agreement(best) else ","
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


def _split(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(filter(None, csv.reader(lines, delimiter=delimiter, skipinitialspace=True)))
    return rows


def find_start(head: Sequence[Line], expected: Collection[str]) -> tuple[Line, bool]:
    """Return the table's first record, below any titles, and whether it is a header.

    `head` must have no empty records. `expected` are names that the header is likely to hold.
    """
    ends = [line + "".join(cells).count("\n") for line, cells in head]
    gaps = [end for end, below in zip(ends, head[1:], strict=False) if below.line > end + 1]
    head = [Line(line, [unwrapped(tidy(cell)) for cell in cells]) for line, cells in head]
    width = _usual_width([record.cells for record in head if _filled(record) > 1]) or 1
    used = max((_filled(record) for record in head if len(record.cells) == width), default=1)
    full = [record for record in head if 2 * _filled(record) > used]
    usual = [record for record in head if len(record.cells) == width]
    rows = [record for record in usual if not record.cells[0].startswith("#")] or usual
    numeric = [
        column for column in range(width) if _holds_values(rows[:: 1 + len(rows) // 30], column)
    ]
    # A small number may be a column's position, and could match a data cell by chance.
    names = {tidy(n).casefold() for n in expected if not (n.isdecimal() and int(n) <= width)}

    def share_of_words(record: Line) -> float:
        n_words = sum(_is_word(record.cells[c]) for c in numeric if c < len(record.cells))
        return 1 if has_numbers_for_names(record, full) else n_words / max(1, len(numeric))

    def has_names(record: Line) -> bool:
        return 2 * len(names.intersection(map(str.casefold, record.cells))) > len(names)

    def is_data(record: Line) -> bool:
        return any(map(is_value, record.cells)) and share_of_words(record) <= 0.5

    # The table's body starts with the first run of rows that have numbers and the usual width.
    runs = (head[i : i + _RUN] for i in range(len(head)))
    run = next((r for r in runs if all(len(x.cells) == width and is_data(x) for x in r)), None)
    body = run[0].line if run and numeric else full[min(len(full), _RUN) - 1].line
    above = [record for record in head if record.line <= body]

    def may_be_header(record: Line) -> bool:
        n_extra = len(record.cells) - width
        is_near = abs(n_extra) <= 1
        if record.cells[0].partition(" ")[0] == "#":  # A comment, unless it is just above the rows.
            is_near = n_extra in (0, 1) and record in above[-_RUN - 1 :]
        is_wider = n_extra > 0 and record in above[-2:] and not any(map(is_value, record.cells))
        return has_names(record) or is_near or is_wider

    def merit(record: Line) -> tuple[int, ...]:
        last_gap = max((gap for gap in gaps if record.line <= gap < body), default=0)
        has_own_rows = any(record.line < r.line <= last_gap and is_data(r) for r in full)
        is_wordy, is_exact = share_of_words(record) > 0.5, len(record.cells) == width
        if not is_wordy:
            return has_names(record), False, record == candidates[0]
        is_comment = record.cells[0].startswith("#")
        fit = not has_own_rows, is_exact, _filled(record), not last_gap, not is_comment
        return has_names(record), True, *fit

    candidates = list(filter(may_be_header, (r for r in full if r.line <= body))) or usual or full
    first = max(candidates, key=merit)
    if has_names(first) or share_of_words(first) or not _is_like_data(first, full):
        return first, True
    with_values = (record for record in usual if any(map(is_value, record.cells)))
    return min(next(with_values, first), first), False


def has_numbers_for_names(record: Line, records: Sequence[Line]) -> bool:
    """Return whether a row's numbers are names: years, dates or a series, unlike any below it."""
    cells = {i: text for i, cell in enumerate(record.cells) if is_value(text := cell.strip())}
    below = [r.cells for r in records if r.line > record.line and r.cells != record.cells][:20]

    texts = list(cells.values())
    under = [[row[i].strip() for row in below if row[i:]] for i in cells]
    if len(texts) < 2 or not below:
        return False
    if texts == [str(i) for i in range(max(3, len(texts)))]:  # as pandas names an array's columns
        return True
    for is_name in (_YEAR.fullmatch, is_date):
        if all(map(is_name, texts)):
            return not any(map(is_name, chain(*under)))
    if len(texts) < _LEAST_SERIES or len(below) < _LEAST_SERIES:
        return False
    if any(not t.isdecimal() or len(t) > 9 or t in c for t, c in zip(texts, under, strict=True)):
        return False
    are_whole = all(cell.isdecimal() and len(cell) <= len(texts[-1]) for cell in chain(*under))
    steps = set(np.diff(list(map(int, texts))).tolist())
    return len(steps) == 1 and steps != {0} and not are_whole


def fixed_columns(lines: Sequence[str]) -> list[tuple[int, int]]:
    """Return where each column of aligned text starts and stops, as the gaps in all lines show."""
    columns = zip_longest(*(line.expandtabs() for line in lines), fillvalue=" ")
    outline = "".join("x" if "".join(column).strip() else " " for column in columns)
    return [found.span() for found in re.finditer("x+", outline)]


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


def is_value(cell: str) -> bool:
    """Return whether a cell looks like a number, a date, a time or a boolean."""
    return bool(_VALUE.fullmatch(cell))


def is_date(cell: str) -> bool:
    """Return whether a cell that `is_value` accepts starts with a day, a month and a year."""
    return bool(_DATE.match(cell))


def _is_word(cell: str) -> bool:
    return cell.lower() not in NO_VALUE and not _VALUE.fullmatch(cell)


def _holds_values(records: Sequence[Line], column: int) -> bool:
    """Return whether a column holds mostly numbers, dates or booleans, and not words."""
    cells = [record.cells[column].strip() for record in records if column < len(record.cells)]
    values = sum(bool(_VALUE.fullmatch(cell)) for cell in cells)
    return values >= max(1, sum(map(_is_word, cells)))


def _is_like_data(first: Line, records: Sequence[Line]) -> bool:
    recurs = any(
        cell and cell == below
        for record in records
        if record.line > first.line and record.cells != first.cells
        for cell, below in zip(first.cells, record.cells, strict=False)
    )
    return recurs or any(map(_VALUE.fullmatch, first.cells))
