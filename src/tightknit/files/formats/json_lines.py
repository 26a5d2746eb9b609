"""JSON objects, one a line or all in one document."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from tightknit.tables.rows import Places
from tightknit.tables.sheet import Sheet, text_cells, tidy


def read_json(text: Iterator[str], source: str, decimal: str | None) -> Sheet:
    """An absent key is a missing value. The keys of an inner object become `outer.inner`."""
    lines = list(text)
    filled = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    first = next(iter(filled.values()))
    if len(filled) > 1 and first.startswith("{") and first.endswith("}"):
        unit, objects = "line", {n: _parsed(line, source, n) for n, line in filled.items()}
    else:
        unit, objects = "row", dict(enumerate(_rows(_parsed("".join(lines), source, 1)), 1))
    for number, value in objects.items():
        if not isinstance(value, dict):
            raise ValueError(f"{source}, {unit} {number} is not a JSON object.")
    if not objects:
        raise ValueError(f"{source} has no rows.")
    rows = [dict(_flattened(value, "")) for value in objects.values()]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {n: text_cells((row.get(n) for row in rows), decimal) for n in names}
    return Sheet(columns, Places(np.array(list(objects)), source, unit))


def _rows(document: Any) -> list[Any]:
    """Of an array, of the layouts that pandas writes, or of one object that is a row itself."""
    match document:
        case list():
            return document
        case {"columns": list(names), "data": list(rows)}:
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case {"data": [dict(), *_] as rows}:
            return list(rows)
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


def _flattened(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, item in value.items():
        if isinstance(item, dict):
            yield from _flattened(item, f"{prefix}{tidy(key)}.")
        else:
            yield prefix + tidy(key), item
