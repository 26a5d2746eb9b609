"""Reading a few rows in plain Python, as a server gets them. Arrow takes milliseconds to do that.

The shortcut takes only cells that can mean one thing and that training has seen the like of. For
anything else it gives up, and `TableReader` reads the rows, or says what is wrong with them.
"""

import datetime as dt
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import narwhals as nw
import numpy as np

from tightknit.tables.clocks import Clock, zone_change
from tightknit.tables.kinds import label_of
from tightknit.tables.notation.dates import ISO_DATE, ISO_ZONE
from tightknit.tables.origin import Origin
from tightknit.tables.table import Categories, Schema, Table

_MOST_ROWS = 16

# Python would read the zone of a date with no time as its time.
_ISO = re.compile(f"{ISO_DATE}$|(?=.{{10}}[ T]){ISO_DATE}{ISO_ZONE}", re.ASCII)
_NUMBERS = {int, float, np.int32, np.int64, np.float32, np.float64}
_BOOLEANS = {bool, np.bool_}
_EPOCHS = dt.datetime(1970, 1, 1), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_FIRST_CODE, _NO_CODE = np.zeros(1, np.int32), np.full(1, -1, np.int32)


class _UnusualError(Exception):
    pass


class FastReader:
    def __init__(
        self,
        schema: Schema,
        origin: Origin,
        labels: Mapping[str, Collection[str | None]],
        with_gaps: Collection[str],
    ) -> None:
        self._schema, kinds = schema, schema.by_name()
        self._names = list(kinds)
        self._may_be_empty = [name in with_gaps for name in kinds]
        self._are_numbers = set(schema.kinds) == {"number"}
        self._dates = [i for i, kind in enumerate(schema.kinds) if kind == "date"]
        self._zones = {i: origin.spelling(self._names[i]).zones for i in self._dates}
        readers = {"number": _number, "boolean": _boolean, "date": _date}
        self._readers: list[Callable[[Any], Any]] = [
            readers.get(kind) or partial(_label, labels[name]) for name, kind in kinds.items()
        ]
        words = [*origin.missing, *(w for s in origin.spellings.values() for w in s.missing)]
        self._is_open = (
            bool(schema.names)
            and origin.has_header
            and not (origin.is_literal and schema.labelled)
            and not any(re.search(r"\d", word) for word in words)  # such as -999
        )
        self._last_header: tuple[Any, list[int] | None] | None = None

    def read(self, X: Any) -> Table | None:
        """None if these rows need the full reader. Infinite numbers are left for the caller."""
        if not self._is_open:
            return None
        try:
            if type(X) is dict or (type(X) is list and 0 < len(X) <= _MOST_ROWS):
                return self._of_rows(list(map(self._cells, [X] if type(X) is dict else X)))
            if nw.dependencies.is_pandas_dataframe(X):
                return self._of_pandas(X) if 0 < len(X) <= _MOST_ROWS else None
            if nw.dependencies.is_polars_dataframe(X) and 0 < len(X) <= _MOST_ROWS:
                return self._of_rows(self._polars_rows(X))
        except (_UnusualError, KeyError, OverflowError, ValueError):
            pass
        return None

    def _cells(self, row: Any) -> list[Any]:
        if type(row) is not dict:
            raise _UnusualError
        return [row[name] for name in self._names]

    def _polars_rows(self, frame: Any) -> list[Sequence[Any]]:
        places = {name: position for position, name in enumerate(frame.columns)}
        return list(zip(*(frame.to_series(places[n]).to_list() for n in self._names), strict=True))

    def _of_pandas(self, frame: Any) -> Table:
        if (positions := self._positions(frame.columns)) is not None:
            frame = frame.take(positions, axis=1)  # The other columns may hold anything.
        if self._are_numbers and (numbers := frame.to_numpy()).dtype.kind in "iuf":
            return Table(self._schema, numbers.astype(np.float64))
        return self._of_rows(frame.to_numpy(object).tolist())

    def _positions(self, header: Any) -> list[int] | None:
        """Of the model's columns, or None if they are the whole header. It seldom changes."""
        if (last := self._last_header) is None or not header.equals(last[0]):
            names = header.tolist()
            places = {name: position for position, name in enumerate(names)}
            if len(places) < len(names) or set(map(type, names)) != {str}:
                raise _UnusualError
            positions = None if names == self._names else [places[n] for n in self._names]
            last = self._last_header = header, positions
        return last[1]

    def _of_rows(self, cells: Sequence[Sequence[Any]]) -> Table:
        schema = self._schema
        rows = [
            [read(cell) for read, cell in zip(self._readers, row, strict=True)] for row in cells
        ]
        for row in rows:
            pairs = zip(row, self._may_be_empty, strict=True)
            # Gaps in several rows may be too many, which only a count can tell.
            if None in row and (len(rows) > 1 or any(c is None and not may for c, may in pairs)):
                raise _UnusualError
        clocks = {i: clock for i in self._dates if (clock := self._to_seconds(rows, i))}
        numbers = np.array([[row[i] for i in schema.numeric] for row in rows], np.float64)
        if len(rows) == 1:
            categories = [_lone_label(rows[0][i]) for i in schema.labelled]
        else:
            codes = np.arange(len(rows))
            categories = [Categories.of(codes, [row[i] for row in rows]) for i in schema.labelled]
        return Table(schema, numbers, tuple(categories), clocks)

    def _to_seconds(self, rows: list[list[Any]], i: int) -> Clock | None:
        """Replaces that column's dates, and returns their zones if they have any."""
        if rows[0][i] is None:
            return None
        shifts = [row[i].utcoffset() for row in rows]
        offsets = [int(shift.total_seconds()) for shift in shifts if shift is not None]
        if 0 < len(offsets) < len(rows) or zone_change(tuple(sorted(set(offsets))), self._zones[i]):
            raise _UnusualError
        for row in rows:
            row[i] = dt.datetime.__sub__(row[i], _EPOCHS[bool(offsets)]).total_seconds()
        return Clock(np.array(offsets, np.float64)) if offsets else None


def _number(cell: Any) -> Any:
    return cell if type(cell) in _NUMBERS and cell == cell else _gap(cell)


def _boolean(cell: Any) -> Any:
    return cell if type(cell) in _BOOLEANS else _gap(cell)


def _date(cell: Any) -> dt.datetime | None:
    if type(cell) is str and _ISO.fullmatch(cell):
        return dt.datetime.fromisoformat(cell)
    if type(cell) is dt.date:
        return dt.datetime(cell.year, cell.month, cell.day)
    # pandas has later years than Python has, and its NaT has none.
    return cell if isinstance(cell, dt.datetime) and 0 < cell.year <= dt.MAXYEAR else _gap(cell)


def _label(known: Collection[str | None], cell: Any) -> str | None:
    if type(cell) is not str:
        if not (type(cell) in _BOOLEANS or (type(cell) in _NUMBERS and cell % 1 == 0)):
            return _gap(cell)
        cell = label_of(cell)
    if cell not in known:
        raise _UnusualError
    return str(cell)


def _gap(cell: Any) -> Any:
    is_nan = type(cell) in _NUMBERS and math.isnan(cell)
    if not (cell is None or is_nan or type(cell).__name__ in ("NAType", "NaTType")):
        raise _UnusualError
    return None


def _lone_label(cell: str | None) -> Categories:
    return Categories(_NO_CODE, ()) if cell is None else Categories(_FIRST_CODE, (cell,))
