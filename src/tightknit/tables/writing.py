"""Writing columns of text as CSV that a spreadsheet can safely open."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice

# Spreadsheets run such a cell as a formula, unless it is a number or the sign alone.
_FORMULA = re.compile(r"[=@\t\r].|[-+](?![\d.,]+(?:[eE][-+]?\d+)?$).", re.DOTALL)


def csv_chunks(columns: Sequence[tuple[str, Sequence[str]]]) -> Iterator[str]:
    """The CSV text of (name, cells) pairs, a few thousand rows at a time."""
    rows = zip(*(map(_as_text, chain([name], cells)) for name, cells in columns), strict=True)
    while chunk := list(islice(rows, 4096)):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(chunk)
        yield text.getvalue()


def _as_text(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) else cell
