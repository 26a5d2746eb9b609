"""Inference of the row at which a table starts, below any titles and comments."""

import re
from collections.abc import Collection, Sequence
from itertools import chain

import numpy as np

from tightknit.files.layout import Line, is_date, is_value, usual_width
from tightknit.tables.notation.numbers import NO_VALUE
from tightknit.tables.notation.texts import tidy, unwrapped

_RUN = 3  # rows
_LEAST_SERIES = 4  # numbers
_YEAR = re.compile(r"(18|19|20)\d\d")


class Head:
    """A file's first records, none of which is empty, among which its table starts.

    The table's body begins with the first run of rows that have numbers and the usual width. Its
    header is the best of the rows above that. `expected` are names that it is likely to hold.
    """

    def __init__(self, records: Sequence[Line], expected: Collection[str]) -> None:
        ends = zip(
            (n + "".join(cells).count("\n") for n, cells in records), records[1:], strict=False
        )
        self._gaps = [end for end, below in ends if below.line > end + 1]  # lines above blank ones
        records = [Line(n, [unwrapped(tidy(cell)) for cell in cells]) for n, cells in records]
        self._width = width = usual_width([r.cells for r in records if _filled(r) > 1]) or 1
        self._usual = usual = [record for record in records if len(record.cells) == width]
        used = max(map(_filled, usual), default=1)
        self._full = [record for record in records if 2 * _filled(record) > used]
        rows = [record for record in usual if not _is_comment(record)] or usual
        self._numeric = [i for i in range(width) if _holds_values(rows[:: 1 + len(rows) // 30], i)]
        # A small number may be a column's position, and could match a data cell by chance.
        self._names = {
            tidy(n).casefold() for n in expected if not (n.isdecimal() and int(n) <= width)
        }
        runs = (records[i : i + _RUN] for i in range(len(records) if self._numeric else 0))
        run = next((r for r in runs if all(x in rows and self._is_data(x) for x in r)), None)
        self._body = (run[0] if run else self._full[:_RUN][-1]).line
        self._above = [record for record in records if record.line <= self._body]

    def start(self) -> tuple[Line, bool]:
        """Return the table's first record, and whether it is a header."""
        above = (record for record in self._full if record.line <= self._body)
        first = max(
            list(filter(self._may_be_header, above)) or self._usual or self._full, key=self._merit
        )
        if self._has_names(first) or self._words(first) or not _is_like_data(first, self._full):
            return first, True
        with_values = (r for r in self._usual if any(map(is_value, r.cells)) and not _is_comment(r))
        nearby = (r for r in with_values if self._n_between(r) <= _RUN)
        return min(next(nearby, first), first), False

    def _words(self, record: Line) -> float:
        """Return the share of the numeric columns in which a record has a name."""
        n_words = sum(_is_word(record.cells[i]) for i in self._numeric if i < len(record.cells))
        are_names = has_numbers_for_names(record, self._full)
        return 1 if are_names else n_words / max(1, len(self._numeric))

    def _has_names(self, record: Line) -> bool:
        found = self._names.intersection(map(str.casefold, record.cells))
        return 2 * len(found) > len(self._names)

    def _is_data(self, record: Line) -> bool:
        return any(map(is_value, record.cells)) and self._words(record) <= 0.5

    def _n_between(self, record: Line) -> int:
        """Return the number of rows between a record and the body that are of another width."""
        return sum(abs(len(r.cells) - self._width) > 1 for r in self._above if r.line > record.line)

    def _may_be_header(self, record: Line) -> bool:
        n_extra, last = len(record.cells) - self._width, self._above[-_RUN - 1 :]
        is_near = abs(n_extra) <= 1 and self._n_between(record) <= _RUN
        if _is_comment(record):
            is_near = n_extra in (0, 1) and record in last
        is_wider = n_extra > 0 and record in last[-2:] and not any(map(is_value, record.cells))
        return self._has_names(record) or is_near or is_wider

    def _merit(self, record: Line) -> tuple[int, ...]:
        """Return a key under which the likeliest header is the greatest, or the first of those."""
        if self._words(record) <= 0.5:
            return self._has_names(record), False
        last_gap = max((gap for gap in self._gaps if record.line <= gap < self._body), default=0)
        has_own_table = any(
            record.line < r.line <= last_gap and self._is_data(r) for r in self._full
        )
        place = not has_own_table, not self._n_between(record)
        shape = len(record.cells) == self._width, _filled(record)
        return self._has_names(record), True, *place, *shape, not last_gap, not _is_comment(record)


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


def _is_comment(record: Line) -> bool:
    return record.cells[0].partition(" ")[0] == "#"


def _filled(record: Line) -> int:
    """Return the number of non-empty cells in a row.

    The first cell always counts, since the header of an index column is blank.
    """
    return 1 + sum(map(bool, record.cells[1:]))


def _is_word(cell: str) -> bool:
    return cell.lower() not in NO_VALUE and not is_value(cell)


def _holds_values(records: Sequence[Line], column: int) -> bool:
    """Return whether a column holds mostly numbers, dates or booleans, and not words."""
    cells = [record.cells[column].strip() for record in records if column < len(record.cells)]
    values = sum(is_value(cell) for cell in cells)
    return values >= max(1, sum(map(_is_word, cells)))


def _is_like_data(first: Line, records: Sequence[Line]) -> bool:
    recurs = any(
        cell and cell == below
        for record in records
        if record.line > first.line and record.cells != first.cells
        for cell, below in zip(first.cells, record.cells, strict=False)
    )
    return recurs or any(map(is_value, first.cells))
