"""The reader for Weka's ARFF files."""

import datetime as dt
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tightknit.runtime.checks import check_limit
from tightknit.tables.notation.texts import tidy
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import TEXT, Cells, object_cells
from tightknit.tables.sources.sheet import Sheet, distinct_names

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(
    rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|[a-z]+)\s*({_QUOTED}|[^%]*)"
)
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[,{{}}]|[^\s,{{}}]+")
_SPECIAL = re.compile(r"""[\s'"%{]""")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
# Java's date pattern letters, and the `strptime` codes for them.
_DATE_PARTS = {"y{3,}|y(?!y)": "%Y", "yy": "%y", "M{4,}": "%B", "MMM": "%b", "MM?": "%m"}
_DATE_PARTS |= {"dd?": "%d", "E{4,}": "%A", "E+": "%a"}
_DATE_PARTS |= {"HH?": "%H", "hh?": "%I", "mm?": "%M", "ss?": "%S"}
_DATE_PARTS |= {"S+": "%f", "a": "%p", "Z|X+": "%z", "z+": "%Z"}
_DATE_PART = re.compile("|".join(f"({letters})" for letters in [*_DATE_PARTS, "'[^']*'"]))


class _Attribute(NamedTuple):
    name: str
    kind: str  # real, string, date or nominal
    parse: Callable[[str], Any]
    zero: Any  # the value that a sparse row implies by omitting this attribute


def read_arff(lines: Iterator[str], source: str) -> Sheet:
    """Read ARFF lines as a sheet. As in Weka, the last attribute is the default target."""
    attributes, rows, has_begun = list[_Attribute](), dict[int, list[Any]](), False
    for number, line in enumerate(map(str.strip, lines), 1):
        try:
            if not line or line.startswith("%"):
                continue
            if has_begun:
                rows[number] = _row(line, attributes)
            elif line.lower().startswith("@attribute"):
                attributes.append(_attribute(line))
            elif not (has_begun := line.lower().startswith("@data")) and line[0] != "@":
                raise ValueError("expected @attribute or @data")
        except ValueError as error:
            raise ValueError(f"{source}, line {number} cannot be read as ARFF: {error}.") from None
    check_limit("columns", len(attributes))
    names, twins = distinct_names([attribute.name for attribute in attributes])
    pairs = zip(names, attributes, strict=True)
    cells = (_cells([row[i] for row in rows.values()], a) for i, a in enumerate(attributes))
    columns = dict(zip(names, cells, strict=True))
    nominal = frozenset(name for name, attribute in pairs if attribute.kind == "nominal")
    places = Places(np.array(list(rows), np.intp), source, "line")
    return Sheet(columns, places, twins=twins, nominal=nominal, targets=tuple(names[-1:]))


def _attribute(line: str) -> _Attribute:
    if not (match := _ATTRIBUTE.match(line)):
        raise ValueError("an attribute needs a name and a type")
    name, kind, pattern = tidy(_unquoted(match[1])), match[2].lower(), _unquoted(match[3].strip())
    if kind in ("numeric", "real", "integer"):
        return _Attribute(name, "real", float, 0.0)
    if kind == "date" and pattern:
        parts = list(_DATE_PARTS.values())
        form = _DATE_PART.sub(lambda m: [*parts, m[0].strip("'")][(m.lastindex or 0) - 1], pattern)
        return _Attribute(name, kind, lambda text: dt.datetime.strptime(text, form), None)
    if kind in ("date", "string"):
        return _Attribute(name, "string", str, None)
    if not kind.startswith("{"):
        raise ValueError(f"the type {kind!r} is not supported")
    listed = _TOKEN.findall(match[2][1:-1])
    labels = dict.fromkeys(_unquoted(cell) for cell in _split(listed, "," in listed) if cell)

    def declared(text: str) -> str:
        if text not in labels:
            raise ValueError(f"{text!r} is not among the values of {name!r}")
        return text

    return _Attribute(name, "nominal", declared, next(iter(labels), None))


def _row(line: str, attributes: list[_Attribute]) -> list[Any]:
    if not _SPECIAL.search(line):
        return _values(line.split(","), attributes)
    tokens = [token for token in _TOKEN.findall(line) if not token.startswith("%")]
    if "{" in tokens[1:]:
        raise ValueError("a row's weight is not supported. Give the weights a column")
    if tokens[0] != "{":
        cells = _split(tokens, by_commas=False)
        return _values(cells if len(cells) == len(attributes) else _split(tokens, True), attributes)
    row, items = [a.zero for a in attributes], [t for t in tokens[1:] if t not in ",}"]
    for index, cell in zip(map(int, items[::2]), items[1::2], strict=True):
        if not 0 <= index < len(attributes):
            raise ValueError(f"there is no attribute {index}")
        [row[index]] = _values([cell], [attributes[index]])
    return row


def _split(tokens: list[str], by_commas: bool) -> list[str]:
    """Group the tokens of an ARFF line into cells.

    With `by_commas`, only commas separate cells. Otherwise whitespace separates them too.
    """
    cells = [list[str]()]
    for token in tokens:
        if token == "," or (cells[-1] and not by_commas):
            cells.append([])
        if token != ",":
            cells[-1].append(token)
    return list(map(" ".join, cells))


def _values(cells: list[str], attributes: list[_Attribute]) -> list[Any]:
    if cells[len(attributes) :] == [""]:  # a comma at the end
        cells = cells[:-1]
    if len(cells) != len(attributes):
        raise ValueError(f"it has {len(cells)} values for {len(attributes)} attributes")
    pairs = zip(cells, attributes, strict=True)
    return [None if cell in ("?", "") else a.parse(_unquoted(cell)) for cell, a in pairs]


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[-1] != token[0]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1])


def _cells(values: list[Any], attribute: _Attribute) -> Cells:
    if attribute.kind == "date":
        return object_cells(values)
    return pa.array(values, pa.float64() if attribute.kind == "real" else TEXT)
