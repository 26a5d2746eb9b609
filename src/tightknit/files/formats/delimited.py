"""Splitting delimited text into sheets."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from tightknit.files.grid import HEAD, Portion, sheets_of
from tightknit.files.layout import Line, find_delimiter
from tightknit.tables.sheet import Sheet


def read_csv(
    text: Iterator[str],
    source: str,
    delimiter: str | None,
    header: int | None,
    expected: Collection[str],
    portion: Portion,
) -> Iterator[Sheet]:
    lines = list(islice(text, HEAD + (header or 0)))
    delimiter = delimiter or find_delimiter(lines[max(0, (header or 0) - 1) :])
    records = _records(chain(lines, text), delimiter, source)
    return sheets_of(records, source, delimiter, header, expected, portion)


def _records(lines: Iterable[str], delimiter: str, source: str) -> Iterator[Line]:
    # Strict, or a quote left open would swallow the rows below it. That also forbids spaces
    # after a closing quote, which are harmless.
    padding = re.compile(rf'" +(?={re.escape(delimiter)}|$)')
    lines = (line.replace("\0", "") for line in lines)
    lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield Line(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(
            f"{source}, line {line}: a quoted cell does not end where it should ({error}). "
            'A quote inside a quoted cell is written twice: "".'
        ) from None
