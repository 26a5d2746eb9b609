"""Inference of how a text file's lines split into cells, and of which cells hold values."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from tightknit.tables.notation.dates import parse_dates
from tightknit.tables.notation.numbers import parse_numbers

HEAD = 100  # The number of lines from which the layout is inferred.

# Ties go to the earliest: commas also occur inside the numbers and text of the other formats.
_DELIMITERS = "\t;|,"
_DECIMAL_COMMA = re.compile(r"(-?\d+(,\d+)?)?\s*")
_PLAIN = re.compile(r"[-+]?\.?\d[-+\d.eE]*|NA|nan|\?")
_DATE = re.compile(r"\d+([-/.])\d\d?\1\d")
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
        width = usual_width(rows)
        return sum(len(row) == width for row in rows) if width > 1 else 0

    spaced = [line.strip().replace("\t", " ") for line in lines if line.strip()]
    best = max(_DELIMITERS, key=agreement)
    if best == "," and "," not in lines[0] and all(map(_DECIMAL_COMMA.fullmatch, lines[1:])):
        return ";"  # One column, whose commas are decimal marks.
    if 2 * agreement(best) < agreement(" ") or not agreement(best):  # Prose above may have commas.
        width = usual_width([line.split() for line in spaced])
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


def usual_width(rows: Sequence[list[str]]) -> int:
    """Return the table's likely number of columns: the row length that covers the most cells.

    Counting cells, and not rows, keeps short title lines from deciding it.
    """
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: width * counts[width], default=0)


def is_value(cell: str) -> bool:
    """Return whether a cell looks like a number, a date, a time or a boolean."""
    return bool(_VALUE.fullmatch(cell))


def is_date(cell: str) -> bool:
    """Return whether a cell that `is_value` accepts starts with a day, a month and a year."""
    return bool(_DATE.match(cell))
