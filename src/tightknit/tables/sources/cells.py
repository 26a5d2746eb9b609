"""Conversion of one column from Arrow, NumPy or Python objects to a normalised Arrow array.

Most values keep the type that they were stored with. Durations become numbers of seconds, and a
column that fits none of the types of `Cells` becomes text.
"""

import datetime as dt
import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tightknit.tables.arrow_types import TEXT, plain
from tightknit.tables.clocks import offsets_in, standard_zone
from tightknit.tables.kinds import label_of

# The type of a column that mixes numbers and text: each cell's text, and its number if it has one.
MIXED = pa.struct({"\0text": TEXT, "\0number": pa.float64()})

# An array of `TEXT`, `MIXED`, numbers, booleans, dates, times of day, lists or structs.
Cells: TypeAlias = Any

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_REFUSALS = pa.ArrowException, OverflowError, UnicodeError, TypeError


class CellTypeError(Exception):
    """An error for a cell of an unsupported type. Its arguments are the row and the type."""


def column_cells(column: Any) -> tuple[Cells, bool]:
    """Return a column as an Arrow array, and whether its dtype is categorical.

    The column may be an array, a series or a sequence.
    """
    if isinstance(column, list):
        return _checked_cells(column), False
    if isinstance(column, np.ndarray):
        return _numpy_cells(column), False
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return typed_cells(column), pa.types.is_dictionary(column.type)
    if isinstance(column, nw.Series):
        has_objects = column.dtype in (nw.Object, nw.Unknown, nw.Int128, nw.UInt128)
        return column_cells(column.to_list() if has_objects else column.to_arrow())
    if nw.dependencies.is_pandas_series(column):
        return _pandas_cells(column)
    if getattr(getattr(column, "dtype", None), "name", "") == "category":
        return _pandas_cells(nw.dependencies.get_pandas().Series(column))
    series = nw.from_native(column, pass_through=True, series_only=True)
    return column_cells(series if isinstance(series, nw.Series) else list(column))


def typed_cells(array: Any) -> Cells:
    """Convert any Arrow array to one of the few Arrow types that the parser handles.

    Those are text, numbers, a mixture of the two, booleans, dates, times of day, lists and structs.
    """
    types = pa.types
    if isinstance(array, pa.ChunkedArray):
        if not (types.is_primitive(array.type) or array.type in (pa.string(), TEXT)):
            # Arrow cannot always unify the chunks' dictionaries, so each chunk is decoded first.
            return joined(list(map(typed_cells, array.chunks or [pa.nulls(0, array.type)])))
        is_text = types.is_string(array.type)  # more than 2 GB of it needs the large type
        array = (array.cast(TEXT) if is_text else array).combine_chunks()
    if types.is_dictionary(array.type):
        return typed_cells(array.dictionary).take(array.indices)
    kind = (array := plain(array)).type
    if types.is_time(kind):
        return array.cast(pa.time64("us"), safe=False)
    if types.is_timestamp(kind) and kind.unit == "ns":
        return array.cast(pa.timestamp("us", kind.tz), safe=False)
    if types.is_duration(kind):
        ticks = array.cast(pa.int64()).cast(pa.float64(), safe=False)
        return pc.divide(ticks, float(_TICKS_A_SECOND[kind.unit]))
    if types.is_decimal(kind):  # converting through text rounds correctly
        digits = array.cast(TEXT)
        numbers = digits.cast(pa.float64())
        return numbers if kind.scale > 0 else _mixed(digits, numbers)
    if types.is_float16(kind):
        return pa.array(array.to_numpy(zero_copy_only=False).astype(np.float32))
    is_kept = types.is_primitive(kind) and not types.is_interval(kind)
    if is_kept or kind in (TEXT, pa.null()) or is_list(array) or types.is_struct(kind):
        return array
    return pa.array([spelled(cell, kind) for cell in array.to_pylist()], TEXT)


def array_cells(values: NDArray[Any]) -> Cells:
    """Convert a one-dimensional NumPy array to an Arrow array. Masked values become nulls."""
    if np.ma.isMaskedArray(values):
        shown = array_cells(np.ma.getdata(values))
        return shown.take(pa.array(np.arange(len(values)), mask=np.ma.getmaskarray(values)))
    kind, dtype = values.dtype.kind, values.dtype.newbyteorder("=")
    if kind == "m":
        return pa.array(values.astype("timedelta64[us]") / np.timedelta64(1, "s"))
    if kind in "biufM":
        usual = "datetime64[us]" if kind == "M" else float if dtype.itemsize > 8 else dtype
        return typed_cells(pa.array(values.astype(usual, copy=False)))
    return object_cells(values.tolist())


def object_cells(cells: Sequence[Any]) -> Cells:
    """Convert a sequence of Python objects, which may be of mixed types, to an Arrow array."""
    types = set(map(type, cells))
    if str in types and types <= {str, float, type(None)}:  # probably text with missing values
        with suppress(*_REFUSALS):
            return pa.array(cells, TEXT, from_pandas=True)
    if not types <= {int, bool, type(None)}:
        cells = [None if is_blank(cell) else cell for cell in cells]
    types = set(map(type, cells)) - {type(None)}
    is_zoned = types == {dt.datetime} and any(cell and cell.tzinfo for cell in cells)
    is_uniform = len(types) == 1 and types <= {bool, dt.date, dt.datetime, np.float32}
    with suppress(*_REFUSALS):
        if types == {dict}:
            return _struct_cells(cells)
        if types <= {int, float} or (is_uniform and not is_zoned):
            return typed_cells(pa.array(cells))
        if types <= {list, tuple, np.ndarray} and has_numbers(lists := pa.array(cells)):
            return lists
    texts = pa.array([None if cell is None else text_of(cell) for cell in cells], TEXT)
    numbers = pa.array(list(map(_number, cells)), pa.float64())
    return texts if numbers.null_count == len(cells) else _mixed(texts, numbers)


def joined(pieces: list[Cells]) -> Cells:
    """Concatenate chunks of a column, converting them to a common type if they differ."""
    kinds = {cells.type for cells in pieces} - {pa.null()} or {pa.null()}
    if len(kinds) == 1:
        kind = kinds.pop()
        return pa.concat_arrays([c if c.type == kind else pa.nulls(len(c), kind) for c in pieces])
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        return pa.concat_arrays([cells.cast(pa.float64(), safe=False) for cells in pieces])
    texts, numbers = zip(*(texts_and_numbers(cells) for cells in pieces), strict=True)
    return _mixed(pa.concat_arrays(texts), pa.array(np.concatenate(numbers), from_pandas=True))


def stored_values(cells: Cells) -> tuple[str, NDArray[Any]] | None:
    """Return the kind and values of a column stored as numbers, booleans or dates, or else None.

    Dates and times of day are in seconds.
    """
    kind, types = cells.type, pa.types
    if are_numbers(cells):
        return "number", cells.to_numpy(zero_copy_only=False)
    if kind == MIXED and cells.field(1).null_count == cells.field(0).null_count:
        return stored_values(cells.flatten()[1])
    if types.is_boolean(kind):
        return "boolean", cells.cast(pa.float32()).to_numpy(zero_copy_only=False)
    if types.is_date(kind):
        return "date", seconds_of(cells.cast(pa.timestamp("ms")))
    if types.is_timestamp(kind) or types.is_time(kind):
        return "number" if types.is_time(kind) else "date", seconds_of(cells)
    return None


def seconds_of(cells: Cells) -> NDArray[np.float64]:
    """Return timestamps as seconds since 1970, or times of day as seconds since midnight."""
    ticks = cells.cast(pa.int64()).to_numpy(zero_copy_only=False)
    return ticks / _TICKS_A_SECOND[cells.type.unit]


def zones_of(cells: Cells) -> NDArray[np.float64] | float:
    """Return each timestamp's UTC offset in seconds, or NaN if the column has no time zone."""
    if not getattr(cells.type, "tz", None):
        return math.nan
    seconds = seconds_of(cells)
    offsets = offsets_in(cells.type.tz, np.floor(np.nan_to_num(seconds)))
    return np.where(np.isnan(seconds), math.nan, offsets)


def texts_and_numbers(cells: Cells) -> tuple[Cells, NDArray[np.float64]]:
    """Return each cell's text, and its number if it was stored as one (otherwise NaN)."""
    numbers = np.full(len(cells), math.nan)
    if cells.type == MIXED:
        texts, stored = cells.flatten()
        return texts, stored.to_numpy(zero_copy_only=False)
    if cells.type == TEXT:
        return cells, numbers
    if (typed := stored_values(cells)) and typed[0] != "date":
        numbers = typed[1].astype(np.float64)
    if pa.types.is_floating(cells.type):  # NumPy prints a float32 without spurious digits
        floats = cells.to_numpy(zero_copy_only=False)
        return pa.array([label_of(x) if x == x else None for x in floats], TEXT), numbers
    try:
        texts = [None if cell is None else spelled(cell, cells.type) for cell in cells.to_pylist()]
    except (OverflowError, ValueError):  # a year that Python's dates cannot hold
        return cells.cast(TEXT), numbers
    return pa.array(texts, TEXT), numbers


def spelled(cell: Any, kind: Any, is_inner: bool = False) -> str | None:
    """Return an Arrow value, which may be a list, struct or map, as text to use as a category.

    `kind` is the value's Arrow type. `is_inner` means that the value is itself inside a nested one.
    """
    if cell is None:
        return "NULL" if is_inner else None
    if pa.types.is_map(kind):
        pairs = (f"{key}={spelled(item, kind.item_type, True)}" for key, item in cell)
        return "{" + ", ".join(pairs) + "}"
    if pa.types.is_struct(kind):
        fields = (f"{key!r}: {spelled(item, kind[key].type, True)}" for key, item in cell.items())
        return "{" + ", ".join(fields) + "}"
    if isinstance(cell, list):
        return f"[{', '.join(str(spelled(item, kind.value_type, True)) for item in cell)}]"
    if is_inner and isinstance(cell, bool | float):
        return str(np.float32(cell) if kind == pa.float32() else cell).lower()
    needs_quotes = is_inner and isinstance(cell, str) and not set(cell).isdisjoint(",:='\"()[]{}")
    return repr(cell) if needs_quotes else text_of(cell)


def text_of(cell: Any) -> str:
    # Arrow rejects lone surrogates, which JSON can contain.
    return "" if cell is None else label_of(cell).encode(errors="backslashreplace").decode()


def is_blank(cell: Any) -> bool:
    """Return whether a cell is None, NaN, NaT, pandas' NA or the empty string."""
    if isinstance(cell, str | list | dict | np.ndarray):
        return isinstance(cell, str) and not cell
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def are_numbers(cells: Cells) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def is_list(cells: Cells) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    return isinstance(cells.type, lists) and not pa.types.is_map(cells.type)


def has_numbers(cells: Cells) -> bool:
    """Return whether the cells are lists of numbers."""
    return is_list(cells) and (are_numbers(cells.values) or pa.types.is_decimal(cells.values.type))


def matches(cells: Cells, pattern: str) -> bool:
    """Return whether the regular expression is found in any cell.

    In a long column, the first hundred cells are tried first, since they usually decide it.
    """
    parts = [cells[:100], cells] if len(cells) > 1000 else [cells]
    return any(pc.any(pc.match_substring_regex(part, pattern)).as_py() for part in parts)


def _pandas_cells(series: Any) -> tuple[Cells, bool]:
    dtype = series.dtype
    if dtype.name == "category":
        labels, codes = dtype.categories, series.array.codes
        if isinstance(labels.dtype, np.dtype) and labels.dtype.kind in "iuf":
            cells = array_cells(labels.to_numpy())
        else:
            cells = pa.array(list(map(text_of, labels)), TEXT)
        return cells.take(pa.array(codes, mask=codes < 0)), True
    if isinstance(dtype, np.dtype):
        return _numpy_cells(series.to_numpy(), may_nest=True), False
    if zone := getattr(dtype, "tz", None):
        if not (zone := standard_zone(zone)):  # Each cell then gives its own offset.
            return object_cells(series.tolist()), False
        series = series.dt.tz_convert(zone)
    if not dtype.name.startswith(("period", "interval")):
        with suppress(pa.ArrowException, TypeError):
            return column_cells(pa.array(series.array))
    return _checked_cells(series.tolist()), False


def _numpy_cells(values: NDArray[Any], may_nest: bool = False) -> Cells:
    if values.dtype.kind == "c":
        raise CellTypeError(0, complex)
    if values.dtype.kind == "O" or values.ndim > 1:
        return _checked_cells(values.tolist(), may_nest or values.ndim > 1)
    return array_cells(values)


def _checked_cells(cells: list[Any], may_nest: bool = True) -> Cells:
    """Convert Python objects to an Arrow array, raising `CellTypeError` for unsupported ones.

    Complex numbers and nested values are unsupported. With `may_nest`, the column may hold lists or
    dicts, provided that it holds nothing else.
    """
    types = set(map(type, cells))
    odd = [t for t in types if _is_nested(t) or issubclass(t, complex | np.complexfloating)]
    if odd and not (may_nest and all(_is_nested(type(c)) or is_blank(c) for c in cells)):
        row = next(row for row, cell in enumerate(cells) if type(cell) in odd)
        raise CellTypeError(row, type(cells[row]))
    return object_cells(cells)


def _struct_cells(cells: Sequence[Any]) -> Cells:
    """Convert dicts to a struct array, field by field if they hold zones or lone surrogates."""
    try:
        if "tz=" not in str((structs := pa.array(cells)).type):
            return typed_cells(structs)
    except (AttributeError, TypeError, UnicodeError) as error:
        if isinstance(error, pa.ArrowException):  # Dicts that fit no one struct are labels.
            raise
    keys = list({key: None for cell in cells for key in cell or ()})
    parts = [object_cells([(cell or {}).get(key) for cell in cells]) for key in keys]
    is_null = pa.array([cell is None for cell in cells])
    return pa.StructArray.from_arrays(parts, list(map(text_of, keys)), mask=is_null)


def _is_nested(kind: type) -> bool:
    return issubclass(kind, Collection) and not issubclass(kind, str | bytes)


def _mixed(texts: Cells, numbers: Cells) -> Cells:
    return pa.StructArray.from_arrays([texts, numbers], fields=list(MIXED))


def _number(cell: Any) -> float | None:
    if isinstance(cell, np.timedelta64):
        return float(cell.astype("timedelta64[us]") / np.timedelta64(1, "s"))
    if isinstance(cell, dt.timedelta):
        return cell.total_seconds()
    if isinstance(cell, dt.time):
        return 3600 * cell.hour + 60 * cell.minute + cell.second + cell.microsecond / 1e6
    if isinstance(cell, Integral) and abs(int(cell)).bit_length() > 1023:
        return math.inf
    return float(cell) if isinstance(cell, Real | Decimal | np.bool_) else None
