"""The fast path for reading rows to predict on: an all-numeric table, or a few rows of any kind.

It accepts only cells that are unambiguous and like those seen in training. For anything else it
gives up, and `TableReader` reads the rows through Arrow, which takes milliseconds.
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
from tightknit.tables.notation.patterns import Pattern
from tightknit.tables.origin import Origin
from tightknit.tables.table import Categories, Schema, Table

_MOST_ROWS = 16

# A zone is allowed only after a time, since Python would otherwise parse the zone as the time.
_ISO = re.compile(f"{ISO_DATE}$|(?=.{{10}}[ T]){ISO_DATE}{ISO_ZONE}", re.ASCII)
_NUMBERS = {int, float, np.int32, np.int64, np.float32, np.float64}
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_BOOLEANS = {bool, np.bool_}
_EPOCHS = dt.datetime(1970, 1, 1), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_FIRST_CODE, _NO_CODE = np.zeros(1, np.int32), np.full(1, -1, np.int32)


class _UnusualError(Exception):
    """Raised for input that the fast path cannot handle, and that needs the full reader."""


class FastReader:
    """A reader that converts simple input to a model's `Table` without going through Arrow."""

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
            readers.get(kind) or partial(_label, labels.get(name, ()))
            for name, kind in kinds.items()
        ]
        spellings = origin.spellings.values()
        words = [*origin.missing, *(word for spelling in spellings for word in spelling.missing)]
        self._reads_few_rows = (
            bool(schema.names)
            and origin.has_header
            and not any(origin.spelling(name).is_verbatim for name in kinds)
            and not any(s.pattern and Pattern(s.pattern).looks_like_iso for s in spellings)
            and not any(re.search(r"\d", word) for word in words)  # such as -999
        )
        self._last_header: tuple[Any, list[int] | None] | None = None
        is_plain = self._are_numbers and origin.is_plain
        self._row_shape = (len(kinds),) if is_plain else None
        has_names = schema.names and (origin.has_header or not origin.is_in_memory)
        header = self._names if has_names else list(range(len(kinds)))
        self._plain_header = header if is_plain and not origin.left_out else None

    def read(self, X: Any) -> Table | None:
        """Return X as a `Table`, or None if it needs the slower, general `TableReader`.

        The caller must still check the numbers for infinities.
        """
        if type(X) is np.ndarray:
            fits = X.dtype in _FLOATS and X.shape[1:] == self._row_shape and len(X) > 0
            return Table(self._schema, X) if fits else None
        table = self._of_few_rows(X) if self._reads_few_rows else None
        return self._of_numeric_frame(X) if table is None else table

    def _of_numeric_frame(self, X: Any) -> Table | None:
        """Return a pandas frame as a `Table`, by converting it to a single array.

        The result is None unless the frame has exactly the model's columns, and all are numeric.
        """
        if not (self._plain_header and nw.dependencies.is_pandas_dataframe(X) and len(X)):
            return None
        dtypes = set(X.dtypes.tolist())
        are_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)
        if not (are_plain and X.columns.tolist() == self._plain_header):
            return None
        return Table(self._schema, X.to_numpy(_FLOATS[dtypes == {_FLOATS[1]}]))

    def _of_few_rows(self, X: Any) -> Table | None:
        try:
            if type(X) is dict or (type(X) is list and 0 < len(X) <= _MOST_ROWS):
                return self._of_rows(list(map(self._cells, [X] if type(X) is dict else X)))
            if nw.dependencies.is_pandas_dataframe(X):
                return self._of_pandas(X) if 0 < len(X) <= _MOST_ROWS else None
            if nw.dependencies.is_polars_dataframe(X) and 0 < len(X) <= _MOST_ROWS:
                return self._of_rows(self._polars_rows(X))
        except (_UnusualError, KeyError, NotImplementedError, OverflowError, ValueError):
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
        """Return the position in `header` of each of the model's columns.

        The result is None if the header is exactly those columns, in order. The last result is
        cached, since the header seldom changes between calls.
        """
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
            # With several rows, only the full reader can tell if too many values are missing.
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
        """Replace the dates in column `i` of `rows` with seconds since 1970, in place.

        Return the dates' UTC offsets, or None if they have no time zone.
        """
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
    # pandas allows later years than Python does, and its NaT has no year.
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
    """Return None for a missing value, and raise `_UnusualError` for anything else."""
    is_nan = type(cell) in _NUMBERS and math.isnan(cell)
    if not (cell is None or is_nan or type(cell).__name__ in ("NAType", "NaTType")):
        raise _UnusualError
    return None


def _lone_label(cell: str | None) -> Categories:
    return Categories(_NO_CODE, ()) if cell is None else Categories(_FIRST_CODE, (cell,))
