"""Splitting delimited text into sheets."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from tightknit.files.layout import HEAD, Line, Reading, find_delimiter, sheets_of
from tightknit.tables.sheet import Sheet


def read_csv(text: Iterator[str], reading: Reading) -> Iterator[Sheet]:
    header = reading.options.header or 0
    lines = list(islice(text, HEAD + header))
    delimiter = reading.options.delimiter or find_delimiter(lines[max(0, header - 1) :])
    return sheets_of(_records(chain(lines, text), delimiter, reading.source), reading, delimiter)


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
