"""Reading one column of NumPy or Python values as numbers, booleans, dates or categories."""

import datetime as dt
import math
import warnings
from collections.abc import Collection
from decimal import Decimal
from numbers import Real
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.columns import Column, categories_of, factorize, label_of
from tightknit.tables.table import Kind

TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0}
EXPECTED = {"number": "a number", "boolean": "true or false", "date": "a date"}

_ARRAY_KINDS: dict[str, Kind] = {"b": "boolean", "M": "date", **dict.fromkeys("iufm", "number")}


def read_column(values: NDArray[Any], kind: Kind | None, where: str) -> tuple[Kind, Column]:
    """Reads `values` as `kind`, or as what they hold. `where` names the column in messages."""
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {where} holds complex numbers.")
    if np.ma.isMaskedArray(values):
        values = _unmasked(values)
    if values.dtype.kind in "SUT" and kind is None:
        values = _numbers_if_all_are(values)
    found = _ARRAY_KINDS.get(values.dtype.kind)
    if found and kind in (None, found):
        column: Column = as_floats(values)
        kind = found
    else:
        # tolist() would turn nanoseconds into integers, and float32's 0.1 into 0.10000000149.
        cells = list(values) if values.dtype.kind in "Mmf" else values.tolist()
        kind, column = _read_cells(cells, kind, where)
    if isinstance(column, np.ndarray) and np.isinf(column).any():
        refuse_infinity(where, int(np.isinf(column).argmax()))
    return kind, column


def as_floats(values: Any) -> Any:
    """Numbers in the narrower float that holds them exactly; dates and durations in seconds."""
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]") - np.datetime64(0, "us")
    if values.dtype.kind == "m":
        return values.astype("timedelta64[us]") / np.timedelta64(1, "s")
    fits_float32 = np.can_cast(values.dtype, np.float32)
    return values.astype(np.float32 if fits_float32 else np.float64, copy=False)


def seconds_of(moment: dt.date) -> float:
    """Seconds since 1970. A time with no zone is taken as UTC."""
    if not isinstance(moment, dt.datetime):
        moment = dt.datetime(moment.year, moment.month, moment.day)
    return (moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)).timestamp()


def refuse_infinity(where: str, row: int) -> NoReturn:
    raise ValueError(
        f"Row {row} of {where} is infinite. Replace infinite values, with NaN if they are missing."
    )


def _unmasked(values: Any) -> NDArray[Any]:
    cells = np.fromiter(values.data, object, len(values))
    cells[np.ma.getmaskarray(values)] = None
    return values.astype(float).filled(np.nan) if values.dtype.kind in "iuf" else cells


def _numbers_if_all_are(values: NDArray[Any]) -> NDArray[Any]:
    """NumPy turns a table's numbers into text when one column holds words; this undoes it."""
    try:
        return np.array([float(text or "nan") for text in values.tolist()])
    except (ValueError, TypeError):
        return values


def _read_cells(cells: list[Any], kind: Kind | None, where: str) -> tuple[Kind, Column]:
    _check_scalars(cells, where)
    codes, distinct = factorize(cells)
    distinct = [None if _is_missing(cell) else cell for cell in distinct]
    kind = kind or _common_kind(codes, distinct, where)
    if kind == "category":
        return kind, categories_of(codes, [c if c is None else label_of(c) for c in distinct])
    numbers = np.empty(len(distinct))
    for code, cell in enumerate(distinct):
        try:
            numbers[code] = math.nan if cell is None else _as_number(cell, kind)
        except (ValueError, TypeError, KeyError, OverflowError):
            shown = cell.item() if isinstance(cell, np.number | np.bool_ | np.str_) else cell
            raise ValueError(
                f"Row {np.argmax(codes == code)} of {where} holds {shown!r}, "
                f"which is not {EXPECTED[kind]}."
            ) from None
    return kind, numbers[codes]


def _check_scalars(cells: list[Any], where: str) -> None:
    for cell_type in set(map(type, cells)):
        if issubclass(cell_type, complex | np.complexfloating):
            raise ValueError(f"Complex data not supported: {where} holds complex numbers.")
        nested = issubclass(cell_type, Collection) and not issubclass(cell_type, str | bytes)
        if nested or cell_type.__hash__ is None:
            row = next(row for row, cell in enumerate(cells) if type(cell) is cell_type)
            raise TypeError(
                f"Row {row} of {where} holds a {cell_type.__name__}, but each cell of the "
                "argument must be a string, a number, a boolean or a date."
            )


def _is_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return not cell
    return cell is None or type(cell).__name__ == "NAType" or bool(cell != cell)


def _kind_of(cell: object) -> Kind:
    if isinstance(cell, bool | np.bool_):
        return "boolean"
    if isinstance(cell, dt.date | np.datetime64):
        return "date"
    return "number" if isinstance(cell, Real | Decimal | dt.timedelta | dt.time) else "category"


def _common_kind(codes: NDArray[np.int32], distinct: list[Any], where: str) -> Kind:
    kinds = {_kind_of(cell) for cell in distinct if cell is not None}
    if len(kinds) == 1:
        return kinds.pop()
    if kinds == {"number", "boolean"}:
        return "number"
    words = np.array([cell is not None and _kind_of(cell) == "category" for cell in distinct])
    if words.any():
        row = words[codes].argmax()
        warnings.warn(
            f"Row {row} of {where} holds the text {distinct[codes[row]]!r} among values that are "
            "not text, so the whole column is read as categories.",
            stacklevel=2,
        )
    # Also a column with nothing in it, since categories accept whatever comes later.
    return "category"


def _as_number(cell: Any, kind: Kind) -> float:
    if kind == "boolean":
        return TRUTH[label_of(cell).strip().lower()]
    if kind == "date" and isinstance(cell, str):
        return seconds_of(dt.datetime.fromisoformat(cell.strip()))
    if (kind == "date") != (_kind_of(cell) == "date"):
        raise TypeError
    if isinstance(cell, np.datetime64 | np.timedelta64):
        return float(as_floats(cell))
    if isinstance(cell, dt.date):
        return seconds_of(cell)
    if isinstance(cell, dt.time):
        return seconds_of(dt.datetime.combine(dt.date(1970, 1, 1), cell))
    return cell.total_seconds() if isinstance(cell, dt.timedelta) else float(cell)
