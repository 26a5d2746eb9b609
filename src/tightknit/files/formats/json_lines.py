"""The reader for JSON Lines, and for a JSON document that holds a whole table."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tightknit.files.formats.lines import split_lines
from tightknit.runtime.checks import LIMITS, check_limit, refuse_past_limit
from tightknit.runtime.diagnostics import counted
from tightknit.tables.notation.texts import tidy
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import Cells, object_cells, text_of
from tightknit.tables.sources.sheet import Sheet, Written

_DEEPEST = "levels of nesting"
_MOST_CELLS_A_VALUE = 100  # limits how sparse a table of over ten million cells may be


def read_json(text: str, source: str, as_written: bool = False) -> Sheet:
    """Read JSON text as a sheet.

    An absent key is a missing value. The keys of a nested object become columns `outer.inner`.
    """
    lines = enumerate(map(str.strip, split_lines(text)), 1)
    filled = {number: line for number, line in lines if line}
    first = next(iter(filled.values()))
    try:
        if len(filled) > 1 and first.startswith("{") and first.endswith("}"):
            unit, objects = "line", {n: _parsed(line, source, n) for n, line in filled.items()}
        else:
            unit, objects = "row", dict(enumerate(_rows(_parsed(text, source, 1), source), 1))
        for number, value in objects.items():
            if not isinstance(value, dict):
                raise ValueError(f"{source}, {unit} {number} is not a JSON object.")
        rows = [dict(_flattened(value, "", 1)) for value in objects.values()]
    except RecursionError:
        refuse_past_limit(source, _DEEPEST)
    names = dict.fromkeys(name for row in rows for name in row)
    check_limit("columns", len(names))
    if len(names) * len(rows) > max(10**7, _MOST_CELLS_A_VALUE * sum(map(len, rows))):
        raise ValueError(
            f"{source} has {len(names):,} different keys, and its rows hold under one in "
            f"{_MOST_CELLS_A_VALUE} of them. Save so sparse a table in LIBSVM's format."
        )
    # A nested object that is null in some rows must not become a column of its own.
    stems = {name[:i] for name in names for i, letter in enumerate(name) if letter == "."}
    cells = {name: [row.get(name) for row in rows] for name in names}
    columns = {
        name: object_cells(column)
        for name, column in cells.items()
        if name not in stems or any(cell is not None for cell in column)
    }
    places = Places(np.array(list(objects), np.intp), source, unit)
    written = [_written(name, cells[name], columns[name]) for name in columns if as_written]
    return Sheet(columns, places, has_keys=True, written=written)


def _written(name: str, values: list[Any], cells: Cells) -> Written:
    """Return a column with its integers exact, which floats would round beside a null."""
    if {type(value) for value in values} - {type(None)} != {int}:
        return Written(name, cells, cells)
    fits = all(abs(value or 0) < 2**63 for value in values)
    return Written(name, pa.array(values if fits else [text_of(v) or None for v in values]), cells)


def _rows(document: Any, source: str) -> list[Any]:
    """Return the list of rows in a parsed JSON document.

    The document may be an array of rows, one of the layouts of pandas' `to_json`, or a single row.
    """
    match document:
        case list():
            return document
        case {"data": [dict(), *_] as rows}:
            return list(rows)
        case {"columns": list(names), "data": list(rows)}:
            if repeated := [name for name, n in Counter(map(str, names)).items() if n > 1]:
                raise ValueError(f'{source} has {repeated[0]!r} twice in "columns". Rename one.')
            for number, row in enumerate(rows, 1):
                if not isinstance(row, list) or len(row) != len(names):
                    raise ValueError(
                        f'{source}, row {number} of "data" is not a list of '
                        f'{counted(len(names), "value")}, one for each name in "columns".'
                    )
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case dict() if document and all(map(_is_numbered, document.values())):
            keys = dict.fromkeys(key for column in document.values() for key in column)
            return [{name: column.get(key) for name, column in document.items()} for key in keys]
    return [document]


def _is_numbered(column: Any) -> bool:
    return isinstance(column, dict) and all(map(str.isdecimal, column))


def _parsed(text: str, source: str, first_line: int) -> Any:
    try:
        return json.loads(text.rstrip())
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ValueError(f"{source}, line {line} is not JSON: {error.msg}.") from None


def _flattened(value: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, item in value.items():
        name = prefix + tidy(text_of(key))
        if isinstance(item, dict | list):
            _check_depth(item, depth + 1)
        if isinstance(item, dict):
            yield from _flattened(item, f"{name}.", depth + 1)
        else:
            yield name, item


def _check_depth(value: Any, depth: int) -> None:
    if depth > LIMITS[_DEEPEST]:
        raise RecursionError
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, dict | list):
            _check_depth(item, depth + 1)
