"""From a grid of cells, with whatever titles and totals surround it, to sheets."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, dropwhile, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tightknit.files.layout import Line, find_start
from tightknit.runtime.diagnostics import InputError, Option, warn
from tightknit.tables.rows import Places
from tightknit.tables.sheet import PANDAS_INDEX, TEXT, Cells, NoRowsError, Sheet, tidy

HEAD = 100  # Lines that decide the layout.
_CELLS_AT_ONCE = 20_000  # Few enough to stay in the cache while rows are turned into columns.
_SINGLY_QUOTED = re.compile(r"'[^']+'")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


class Portion(NamedTuple):
    """How much of a file one sheet may hold."""

    n_bytes: float = math.inf
    extra: int = 0  # what each row will go on to need, besides its cells
    is_binding: bool = False  # a format that can only be read whole is refused


def sheets_of(
    records: Iterator[Line],
    source: str,
    delimiter: str,
    header: int | None,
    expected: Collection[str],
    portion: Portion,
) -> Iterator[Sheet]:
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
                f"{source} has no column names on line {header} (", Option("header", ...), ")."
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
        yield Sheet(
            dict(zip(names, columns, strict=False)),
            Places(np.array(starts), source, "line"),
            delimiter,
            has_header,
            index,
        )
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
            f"{place}: more than one column is named {repeated[0]!r}. "
            "Rename one or, if the names are on another line, give it with ",
            Option("header", ...),
            ".",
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
                f"{first_line} has {width}. Correct the line or, if the layout was misjudged, "
                "give ",
                Option("delimiter", ...),
                " or ",
                Option("header", ...),
                ".",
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
