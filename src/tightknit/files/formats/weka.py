"""Weka's ARFF files, through liac-arff."""

import datetime as dt
import re
from collections.abc import Iterator
from typing import Any

import arff
import pyarrow as pa

from tightknit.tables.sheet import Cells, Sheet, text_cells, tidy

_KEYWORD = re.compile(r"^(@\w+)\s+")
_ATTRIBUTE = re.compile(r"""(?i)(@attribute (?:'[^']*'|"[^"]*"|[^\s{]+))\s*(\{.*\}|\w+)([^%]*)""")
# Java's letters for the parts of a date.
_DATE_PARTS = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "dd": "%d", "'": ""}
_DATE_PARTS |= {"HH": "%H", "mm": "%M", "ss": "%S", "SSS": "%f", "Z": "%z"}


def read_arff(text: Iterator[str], source: str) -> Sheet:
    """As in Weka, the last attribute is the usual target."""
    patterns: list[str] = []  # for each attribute, how it writes dates, if it says

    def plainer(line: str) -> str:
        """liac-arff knows no dates, tabs or comments here, and would cut 1.5 down to an integer."""
        line = _KEYWORD.sub(r"\1 ", line.strip())
        if not (match := _ATTRIBUTE.match(line)):
            return line
        start, kind, rest = match.groups()
        patterns.append(rest.strip().strip('"') if kind.lower() == "date" else "")
        return f"{start} " + {"date": "string", "integer": "real"}.get(kind.lower(), kind)

    try:
        contents = arff.load(map(plainer, text))
        rows, kinds = contents["data"], {tidy(name): kind for name, kind in contents["attributes"]}
        typed = zip(kinds, zip(*rows, strict=True), patterns, strict=False)
        columns = {name: _cells(cells, kinds[name], pattern) for name, cells, pattern in typed}
    except UnicodeError:
        raise
    except (arff.ArffException, ValueError) as error:
        raise ValueError(f"{source} cannot be read as ARFF: {error}") from None
    nominal = frozenset(name for name, kind in kinds.items() if isinstance(kind, list))
    return Sheet.typed(source, columns, len(rows), nominal=nominal, targets=tuple(kinds)[-1:])


def _cells(cells: tuple[Any, ...], kind: Any, pattern: str) -> Cells:
    if kind in ("NUMERIC", "REAL"):
        return pa.array(cells, pa.float64())
    if not pattern:
        return text_cells(cells)
    form = re.sub("|".join(_DATE_PARTS), lambda part: _DATE_PARTS[part[0]], pattern)
    return text_cells(cell and dt.datetime.strptime(cell, form) for cell in cells)
