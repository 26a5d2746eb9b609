"""A table's header, which may span several rows, and the column names that it gives."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from tightknit.files.layout import Line, is_value
from tightknit.files.options import header_lines
from tightknit.files.reading import Reading
from tightknit.files.start import Head, has_numbers_for_names
from tightknit.runtime.diagnostics import InputError, option
from tightknit.tables.notation.texts import tidied

_MOST_ROWS = 3  # in a header that is guessed


class Header(NamedTuple):
    """The names of a table's columns, and where in the file they and the data begin."""

    titles: list[str]  # "" for a column with no name
    rows: Sequence[Line]  # none if the table has no header
    first: Line  # the row that the table's width is taken from
    start: int  # the first line that may hold data

    @classmethod
    def of(cls, filled: Sequence[Line], reading: Reading) -> "Header":
        """Find the header among a file's first records, none of which may be empty."""
        if (given := reading.options.header) is None:
            first, has_header = Head(filled, reading.expected.names).start()
            place = [record.line for record in filled].index(first.line)
            rows = _rows_around(filled, place, reading.expected.names) if has_header else []
            first = filled[place]
        else:
            by_line = {record.line: record for record in filled}
            if absent := [line for line in header_lines(given) if line not in by_line]:
                raise InputError(
                    f"{reading.source} has no column names on line {absent[0]} "
                    f"({option('header', given)})."
                )
            rows = [by_line[line] for line in header_lines(given)]
            first = max(rows or filled[:1], key=lambda record: len(record.cells))
        below = [record for record in filled if record.line > (rows or [first])[-1].line]
        if not rows and given is None and _lacks_name_of_index(first.cells, below):
            rows = [] if is_value(below[0].cells[0]) else [first]
        if not rows:
            widest = max([first, *below], key=lambda record: len(record.cells))
            usual = widest if reading.options.ragged else first
            return cls([""] * len(usual.cells), [], first, first.line)
        titles = _joined(rows)
        if _lacks_name_of_index(titles, below) and not reading.options.ragged:
            titles = ["", *titles]
        elif titles[0] == "#" and below and len(below[0].cells) == len(titles) - 1:
            titles = titles[1:]  # The header is written as a comment.
        return cls(titles, rows, first, rows[-1].line + 1)

    @property
    def lines(self) -> tuple[int, ...]:
        """The lines of the header's rows or, if it has none, that of the table's first row."""
        return tuple(row.line for row in self.rows or [self.first])

    @property
    def aliases(self) -> dict[str, str]:
        """Shorter names for columns: the cell of one row of the header, or a name without "#"."""
        rows = map(_cells, self.rows if self.rows[1:] else ())
        parts = [pair for cells in rows for pair in zip(cells, self.titles, strict=False)]
        parts += [(title.lstrip("# "), title) for title in self.titles[:1] if title[:1] == "#"]
        counts = Counter(cell for cell, _ in parts)
        return {cell: title for cell, title in parts if cell and counts[cell] == 1}


def _rows_around(filled: Sequence[Line], place: int, expected: Collection[str]) -> Sequence[Line]:
    """Return the header's rows: the fewest around `filled[place]` that name every column apart.

    Failing that, they are those that give the most of the `expected` names.
    """
    width = len(filled[place].cells)
    last = place
    while last + 2 < len(filled) and last < place + _MOST_ROWS and _is_names(filled, last + 1):
        last += 1
    first = place
    while first > max(0, place - _MOST_ROWS) and _spans(filled[first - 1], width):
        first -= 1
    below = filled[last + 1 :]
    used = [i for i in range(1, width) if any("".join(r.cells[i : i + 1]).strip() for r in below)]

    def merit(rows: Sequence[Line]) -> tuple[bool, int, int]:
        titles = _joined(rows)
        names = [*filter(None, titles[:1]), *(titles[i] for i in used)]
        are_apart = all(names) and len(set(names)) == len(names)
        return are_apart, len(set(expected).intersection(titles)), -len(rows)

    choices = (
        filled[a : b + 1] for a in range(place, first - 1, -1) for b in range(place, last + 1)
    )
    best = max((rows for rows in choices if len(rows) <= _MOST_ROWS), key=merit)
    alone = filled[place : place + 1]
    return best if merit(best)[0] or merit(best)[1] > merit(alone)[1] else alone


def _spans(row: Line, width: int) -> bool:
    """Return whether a row may name groups of the columns below it: it has only words or years."""
    values = (cell for cell in _cells(row) if is_value(cell))
    return len(row.cells) <= width and all(map(str.isdecimal, values))


def _is_names(filled: Sequence[Line], place: int) -> bool:
    """Return whether a row holds only names, and is unlike the rows of numbers below it.

    Under a name that spans several columns, a survey repeats the answers that those can hold.
    """
    above, cells = filled[place - 1].cells, filled[place].cells
    if any(is_value(cell.strip()) for cell in cells):
        return has_numbers_for_names(filled[place], filled)
    below = {pair for record in filled[place + 1 :] for pair in enumerate(record.cells)}
    named = [(i, cell) for i, cell in enumerate(cells) if cell]
    own = [pair for pair in named if all(above[pair[0] : pair[0] + 2])]
    is_new = below.isdisjoint(own) and not below.issuperset(named)
    return is_new and any(is_value(cell.strip()) for _, cell in below)


def _cells(row: Line) -> list[str]:
    return tidied(row.cells, {""})


def _joined(rows: Sequence[Line]) -> list[str]:
    """Return each column's name, which is its cells in the header's rows with spaces between.

    A cell spans the empty ones to its right, as a merged cell does, within the span above it. Where
    names in the last row repeat, one that does not is not part of any span.
    """
    columns = [list(cells) for cells in zip_longest(*map(_cells, rows), fillvalue="")]
    counts = Counter(cells[-1] for cells in columns if cells[-1])
    has_repeats = max(counts.values(), default=0) > 1
    for left, cells in pairwise(columns):
        if any(cells) and not (has_repeats and counts[cells[-1]] == 1):
            n_spanned = next(level for level, cell in enumerate(cells) if cell)
            cells[:n_spanned] = left[:n_spanned]
    return [" ".join(dict.fromkeys(filter(None, cells))) for cells in columns]


def _lacks_name_of_index(titles: list[str], below: Sequence[Line]) -> bool:
    """Return whether each row starts with a name of its own, for which R writes no header cell."""
    if not below[1:] or any(len(row.cells) != len(titles) + 1 for row in below):
        return False
    names = [row.cells[0] for row in below]
    numbers = [int(name) for name in names if name.isdecimal() and len(name) < 10]
    are_names = numbers == sorted(numbers) and len(numbers) == sum(map(is_value, names))
    return (
        are_names and len(set(names)) == len(below) and any(row.cells[-1].strip() for row in below)
    )
