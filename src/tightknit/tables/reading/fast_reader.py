"""The fast path for reading rows to predict on: an all-numeric table, or a small one of any kind.

It accepts only cells that are unambiguous, whatever the rest of their column holds. For anything
else it gives up, and `TableReader` reads the rows through Arrow, which takes milliseconds.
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
from tightknit.tables.notation.texts import tidy, unwrapped
from tightknit.tables.origin import Origin
from tightknit.tables.parsing.labels import KnownLabels
from tightknit.tables.table import Categories, Schema, Table

_MOST_ROWS = 512  # From about here, Arrow's speed on each cell repays its cost for each column.
_EXACT = 2**24  # Every type of number spells the whole ones below this alike.

# A zone is allowed only after a time, since Python would otherwise parse the zone as the time.
_ISO = re.compile(f"{ISO_DATE}$|(?=.{{10}}[ T]){ISO_DATE}{ISO_ZONE}", re.ASCII)
_NUMBERS = {int, float, np.int32, np.int64, np.float32, np.float64}
_TEXT_OR_NUMBERS = {str, type(None), *_NUMBERS}
_SURROGATE = re.compile("[\ud800-\udfff]")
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
    ) -> None:
        self._schema, kinds = schema, schema.by_name()
        self._names = list(kinds)
        self._are_numbers = set(schema.kinds) == {"number"}
        self._dates = [i for i, kind in enumerate(schema.kinds) if kind == "date"]
        self._zones = {i: origin.spelling(self._names[i]).zones for i in self._dates}
        readers: dict[str, Any] = {"number": _numbers, "boolean": _booleans, "date": _dates}
        missing = {name: {*origin.missing, *origin.spelling(name).missing} for name in kinds}
        self._readers: list[Callable[[Sequence[Any]], Any]] = [
            readers.get(kind) or partial(_labels, KnownLabels(labels.get(name, ())), missing[name])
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
                rows = map(self._cells, [X] if type(X) is dict else X)
                return self._of_columns(list(zip(*rows, strict=True)))
            if nw.dependencies.is_pandas_dataframe(X):
                return self._of_pandas(X) if 0 < len(X) <= _MOST_ROWS else None
            if nw.dependencies.is_polars_dataframe(X) and 0 < len(X) <= _MOST_ROWS:
                return self._of_columns(self._polars_columns(X))
        except (_UnusualError, KeyError, NotImplementedError, OverflowError, TypeError, ValueError):
            pass
        return None

    def _cells(self, row: Any) -> list[Any]:
        if type(row) is not dict:
            raise _UnusualError
        return [row[name] for name in self._names]

    def _polars_columns(self, frame: Any) -> list[Sequence[Any]]:
        places = {name: position for position, name in enumerate(frame.columns)}
        return [frame.to_series(places[name]).to_list() for name in self._names]

    def _of_pandas(self, frame: Any) -> Table:
        if (positions := self._positions(frame.columns)) is not None:
            frame = frame.take(positions, axis=1)  # The other columns may hold anything.
        if self._are_numbers and (numbers := frame.to_numpy()).dtype.kind in "iuf":
            return Table(self._schema, numbers.astype(np.float64))
        return self._of_columns(frame.to_numpy(object).T.tolist())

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

    def _of_columns(self, columns: Sequence[Sequence[Any]]) -> Table:
        schema = self._schema
        read = [reader(cells) for reader, cells in zip(self._readers, columns, strict=True)]
        clocks = {i: clock for i in self._dates if (clock := self._to_seconds(read[i], i))}
        numbers = np.array([read[i] for i in schema.numeric], np.float64)
        numbers = np.ascontiguousarray(numbers.reshape(-1, len(columns[0])).T)
        return Table(schema, numbers, tuple([read[i] for i in schema.labelled]), clocks)

    def _to_seconds(self, dates: list[Any], i: int) -> Clock | None:
        """Replace the `dates` of column `i` with seconds since 1970, in place.

        Return their UTC offsets, or None if they have no time zone.
        """
        if not (shifts := [date.utcoffset() for date in dates if date is not None]):
            return None
        offsets = [int(shift.total_seconds()) for shift in shifts if shift is not None]
        if 0 < len(offsets) < len(dates) or zone_change(
            tuple(sorted(set(offsets))), self._zones[i]
        ):
            raise _UnusualError
        epoch = _EPOCHS[bool(offsets)]
        dates[:] = [date and dt.datetime.__sub__(date, epoch).total_seconds() for date in dates]
        return Clock(np.array(offsets, np.float64)) if offsets else None


def _numbers(cells: Sequence[Any]) -> Sequence[Any]:
    if _NUMBERS.issuperset(map(type, cells)):
        return cells
    return [cell if type(cell) in _NUMBERS else _gap(cell) for cell in cells]


def _booleans(cells: Sequence[Any]) -> list[Any]:
    return [cell if type(cell) in _BOOLEANS else _gap(cell) for cell in cells]


def _dates(cells: Sequence[Any]) -> list[dt.datetime | None]:
    return list(map(_date, cells))


def _date(cell: Any) -> dt.datetime | None:
    if type(cell) is str and _ISO.fullmatch(cell):
        return dt.datetime.fromisoformat(cell)
    if type(cell) is dt.date:
        return dt.datetime(cell.year, cell.month, cell.day)
    # pandas allows later years than Python does, and its NaT has no year.
    return cell if isinstance(cell, dt.datetime) and 0 < cell.year <= dt.MAXYEAR else _gap(cell)


def _labels(known: KnownLabels, missing: Collection[str], cells: Sequence[Any]) -> Categories:
    if len(cells) == 1:
        label = _label(known, missing, cells[0])
        return Categories(_NO_CODE, ()) if label is None else Categories(_FIRST_CODE, (label,))
    if len(types := set(map(type, cells))) > 1 and not types <= _TEXT_OR_NUMBERS:
        # In a set, True or a decimal could stand for the number 1.
        return Categories.of(np.arange(len(cells)), [_label(known, missing, c) for c in cells])
    place = {cell: i for i, cell in enumerate(set(cells))}
    codes = np.fromiter(map(place.__getitem__, cells), np.intp)
    return Categories.of(codes, [_label(known, missing, cell) for cell in place])


def _label(known: KnownLabels, missing: Collection[str], cell: Any) -> str | None:
    if type(cell) is str:
        if cell in known:
            return cell
        # Quotes are removed only if the whole column has them.
        if unwrapped(text := tidy(cell)) != text or _SURROGATE.search(cell):
            raise _UnusualError
        return known.match_one(cell, text, math.nan, missing)
    is_whole = type(cell) in _NUMBERS and cell % 1 == 0
    if not (is_whole or type(cell) in _BOOLEANS):
        return _gap(cell)
    if (text := label_of(cell)) in known:
        return text
    if not (is_whole and abs(cell) < _EXACT):
        raise _UnusualError
    return known.match_one(text, text, float(cell), missing)


def _gap(cell: Any) -> Any:
    """Return None for a missing value, and raise `_UnusualError` for anything else."""
    is_nan = type(cell) in _NUMBERS and math.isnan(cell)
    if not (cell is None or is_nan or type(cell).__name__ in ("NAType", "NaTType")):
        raise _UnusualError
    return None
