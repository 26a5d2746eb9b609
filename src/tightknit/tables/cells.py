"""Typing one column of NumPy or Python values."""

import math
from collections.abc import Collection
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.diagnostics import warn
from tightknit.tables.kinds import KINDS, as_floats, label_of
from tightknit.tables.table import Categories, Column

_ARRAY_KINDS = {code: name for name, kind in KINDS.items() for code in kind.dtype_kinds}


def read_column(values: NDArray[Any], kind: str | None, where: str) -> tuple[str, Column]:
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


def _read_cells(cells: list[Any], kind: str | None, where: str) -> tuple[str, Column]:
    _check_scalars(cells, where)
    place = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    codes = np.fromiter(map(place.__getitem__, cells), np.int32, len(cells))
    distinct = [None if _is_missing(cell) else cell for cell in place]
    kind = kind or _common_kind(codes, distinct, where)
    if not (conversion := KINDS[kind].conversion):
        return kind, Categories.of(codes, [c if c is None else label_of(c) for c in distinct])
    numbers = np.empty(len(distinct))
    for code, cell in enumerate(distinct):
        try:
            numbers[code] = math.nan if cell is None else conversion.from_cell(cell)
        except (ValueError, TypeError, KeyError, OverflowError):
            shown = cell.item() if isinstance(cell, np.number | np.bool_ | np.str_) else cell
            raise ValueError(
                f"Row {np.argmax(codes == code)} of {where} holds {shown!r}, "
                f"which is not {conversion.noun}."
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


def _kind_of(cell: object) -> str:
    return next(name for name, kind in KINDS.items() if isinstance(cell, kind.cell_types))


def _common_kind(codes: NDArray[np.int32], distinct: list[Any], where: str) -> str:
    one_of_each_type = {type(cell): cell for cell in distinct if cell is not None}
    kinds = set(map(_kind_of, one_of_each_type.values()))
    if len(kinds) == 1:
        return kinds.pop()
    if kinds == {"number", "boolean"}:
        return "number"
    words = np.array([cell is not None and _kind_of(cell) == "category" for cell in distinct])
    if words.any():
        row = words[codes].argmax()
        warn(
            f"Row {row} of {where} holds the text {distinct[codes[row]]!r} among values that are "
            "not text, so the whole column is read as categories.",
        )
    # Also a column with nothing in it, since categories accept whatever comes later.
    return "category"
