"""From arrays, lists and data frames to a `Table`."""

import math
import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import checked_sparse
from tightknit.core.data import is_sparse
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import suggestion, warn
from tightknit.tables.kinds import KINDS, as_floats, label_of
from tightknit.tables.table import Categories, Column, Schema, Table

_ARRAY_KINDS = {code: name for name, kind in KINDS.items() for code in kind.dtype_kinds}


@dataclass(frozen=True)
class _Columns:
    """Columns that are fetched only when wanted, so that an extra one may hold anything.

    `fetch(position, kind wanted)` gives the values, and the kind to read them as, if it is known.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    fetch: Callable[[int, str | None], tuple[NDArray[Any], str | None]]


def as_table(X: Any, schema: Schema | None = None, *, owner: str = "the model") -> Table:
    """Reads any two-dimensional input. A float32 or float64 array is not copied.

    With `schema`, the result has exactly its columns: found by name where both sides have names
    and otherwise by position, and read as its kinds. `owner` is who expects them, in messages.
    """
    if isinstance(X, Table):
        if schema in (None, X.schema):
            _check_shape((len(X), len(X.schema.kinds)))
            return X
        columns = _table_columns(X)
    elif is_sparse(X):
        return _sparse_table(X, schema, owner)
    elif type(X) is not np.ndarray and (frame := _as_frame(X)) is not None:
        columns = _frame_columns(frame)
    else:
        array = _as_array(X)
        if _is_numeric(array) and (not schema or set(schema.kinds) == {"number"}):
            return _numeric_table(array, schema, owner)
        columns = _array_columns(array)

    _check_shape(columns.shape)
    positions = _match(columns, schema, owner)
    wanted: Sequence[str | None] = schema.kinds if schema else [None] * len(positions)
    names = schema.names if schema else columns.names
    shown = Schema((), names or columns.names)
    typed = [
        read_column(*columns.fetch(position, kind), shown.describe(column))
        for column, (position, kind) in enumerate(zip(positions, wanted, strict=True))
    ]
    return Table.of(typed, names)


def _check_shape(shape: tuple[int, ...]) -> None:
    if shape[:1] == (0,):
        raise ValueError(f"The table has no rows (shape={shape}).")
    if len(shape) != 2:
        advice = (
            "X.reshape(-1, 1) makes one column, and X.reshape(1, -1) one row"
            if len(shape) < 2
            else "X.reshape(len(X), -1) lays each row out flat"
        )
        raise ValueError(
            f"Expected a 2D table of rows and columns; got shape {shape}. "
            f"Reshape your data: {advice}."
        )
    check_limit("columns", shape[1])
    if shape[1] == 0:
        raise ValueError(
            f"The table has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def _check_width(width: int, schema: Schema, owner: str) -> None:
    if width != len(schema.kinds):
        raise ValueError(
            f"X has {width} features, but {owner} is expecting {len(schema.kinds)} features "
            "as input."
        )


def _check_distinct(names: Sequence[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}.")


def _check_present(wanted: Sequence[str], names: Sequence[str]) -> None:
    present = set(names)
    if missing := [name for name in wanted if name not in present]:
        listed = ", ".join(map(repr, missing[:10]))
        more = f" and {len(missing) - 10} more" if len(missing) > 10 else ""
        raise ValueError(
            f"The table lacks the column{'s' * (len(missing) > 1)} {listed}{more}."
            + suggestion(missing[0], sorted(present.difference(wanted)))
        )


def _match(columns: _Columns, schema: Schema | None, owner: str) -> Sequence[int]:
    """Where among the input's columns each column of the result is."""
    if schema and schema.names and columns.names:
        _check_present(schema.names, columns.names)
        place = {name: position for position, name in enumerate(columns.names)}
        return [place[name] for name in schema.names]
    if schema:
        _check_width(columns.shape[1], schema, owner)
    return range(columns.shape[1])


def _as_array(X: Any) -> NDArray[Any]:
    if type(X) is np.ndarray or np.ma.isMaskedArray(X):
        return X
    if isinstance(X, list | tuple):
        return _rows_as_array(X)
    array = np.asarray(X)
    if array.ndim == 0:
        advice = " tightknit.Files reads a path." * isinstance(X, str | os.PathLike)
        raise TypeError(
            f"Expected an array, a list of rows or a data frame; got {type(X)}.{advice}"
        )
    return array


def _rows_as_array(rows: Sequence[Any]) -> NDArray[Any]:
    lengths = [len(row) if isinstance(row, list | tuple | np.ndarray) else None for row in rows]
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            raise ValueError(
                f"Rows differ in length: row 0 has {lengths[0] or 'no'} cells, "
                f"and row {row} has {length or 'none'}."
            )
    try:
        array = np.asarray(rows)
    except ValueError:  # A nested cell, which is named when its column is read.
        return np.array([np.fromiter(row, object) for row in rows])
    # NumPy would turn the numbers into text if any cell is text.
    return np.array(rows, dtype=object) if array.dtype.kind in "SU" else array


def _is_numeric(array: NDArray[Any]) -> bool:
    return type(array) is np.ndarray and array.dtype.kind in "iuf"


def _numeric_table(array: NDArray[Any], schema: Schema | None, owner: str) -> Table:
    _check_shape(array.shape)
    schema = schema or Schema(("number",) * array.shape[1])
    _check_width(array.shape[1], schema, owner)
    numbers = as_floats(array)
    # The extremes need no mask as large as the array. These two pass over NaN.
    if np.isinf([extreme.reduce(numbers, axis=None) for extreme in (np.fmin, np.fmax)]).any():
        row, column = divmod(int(np.isinf(numbers).argmax()), array.shape[1])
        refuse_infinity(schema.describe(column), row)
    return Table(schema, numbers)


def _sparse_table(X: Any, schema: Schema | None, owner: str) -> Table:
    _check_shape(X.shape)
    schema = schema or Schema(("number",) * X.shape[1])
    _check_width(X.shape[1], schema, owner)
    if set(schema.kinds) != {"number"}:
        return as_table(X.toarray(), schema, owner=owner)
    return Table(schema, checked_sparse(X, allow_nan=True))


def _array_columns(array: NDArray[Any]) -> _Columns:
    if (fields := array.dtype.names) is not None:
        return _Columns((*array.shape, len(fields)), fields, lambda p, k: (array[fields[p]], k))
    return _Columns(array.shape, None, lambda position, kind: (array[:, position], kind))


def _table_columns(table: Table) -> _Columns:
    typed = table.columns()

    def fetch(position: int, wanted: str | None) -> tuple[NDArray[Any], str | None]:
        kind, column = typed[position]
        if isinstance(column, Categories):
            return column.cells(), wanted
        if kind == "date":
            return np.round(column * 1e6).astype("datetime64[us]"), wanted
        if kind == "boolean":
            return np.ma.masked_array(column == 1, np.isnan(column)), wanted
        return column, wanted

    return _Columns((len(table), len(typed)), table.schema.names, fetch)


def _as_frame(X: Any) -> Any:
    """X as a narwhals data frame, or None if it is no data frame."""
    if not hasattr(type(X), "columns"):
        return None
    import narwhals as nw  # Only users of data frames pay for the import.

    if nw.dependencies.is_pandas_like_dataframe(X):
        _check_distinct([str(name) for name in X.columns])
    elif hasattr(X, "column_names"):
        _check_distinct(X.column_names)
        return nw.from_arrow(X, backend="pyarrow")
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        return frame.collect()
    return frame if isinstance(frame, nw.DataFrame) else None


def _frame_columns(frame: Any) -> _Columns:
    import narwhals as nw

    keys = frame.columns

    def fetch(position: int, wanted: str | None) -> tuple[NDArray[Any], str | None]:
        series = frame.get_column(keys[position])
        dtype = series.dtype
        if dtype in (nw.Categorical, nw.Enum):
            wanted = wanted or "category"
        elif dtype == nw.Boolean:
            return series.to_numpy(), wanted or "boolean"
        elif dtype.is_float() or dtype in (nw.Datetime, nw.Duration):
            return series.to_numpy(), wanted
        elif dtype.is_numeric() and wanted != "category":  # A long code would lose digits.
            if dtype.is_integer() and frame.implementation.is_pyarrow():  # it refuses to round
                return series.to_numpy().astype(np.float64), wanted
            return series.cast(nw.Float64).to_numpy(), wanted
        return np.fromiter(series.to_list(), object, len(series)), wanted

    # The numbers that pandas gives to an array's columns are not names.
    named = not all(isinstance(key, int | np.integer) for key in keys)
    return _Columns(frame.shape, tuple(map(str, keys)) if named else None, fetch)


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
            "not text, so the whole column is read as categories."
        )
    # Also a column with nothing in it, since categories accept whatever comes later.
    return "category"
