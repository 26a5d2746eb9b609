"""From arrays, lists and data frames to a `Table`."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.core.array_checks import checked_sparse
from tightknit.core.data import is_sparse, stacked
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import suggestion
from tightknit.tables.cells import as_floats, read_column, refuse_infinity
from tightknit.tables.columns import assemble, categories_of, columns_of
from tightknit.tables.table import Categories, Kind, Schema, Table


@dataclass(frozen=True)
class _Source:
    """Columns that are fetched only when wanted, so that an extra one may hold anything.

    `fetch(position, kind wanted)` gives the values, and the kind to read them as, if it is known.
    """

    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    fetch: Callable[[int, Kind | None], tuple[NDArray[Any], Kind | None]]


def as_table(X: Any, schema: Schema | None = None, *, owner: str = "the model") -> Table:
    """Reads any two-dimensional input. A float32 or float64 array is not copied.

    With `schema`, the result has exactly its columns: found by name where both sides have names
    and otherwise by position, and read as its kinds. `owner` is who expects them, in messages.
    """
    if isinstance(X, Table):
        if schema in (None, X.schema):
            _check_shape((len(X), len(X.schema.kinds)))
            return X
        source = _table_source(X)
    elif is_sparse(X):
        return _sparse_table(X, schema, owner)
    elif type(X) is not np.ndarray and (frame := _as_frame(X)) is not None:
        source = _frame_source(frame)
    else:
        array = _as_array(X)
        if _is_numeric(array) and (not schema or set(schema.kinds) == {"number"}):
            return _numeric_table(array, schema, owner)
        source = _array_source(array)

    _check_shape(source.shape)
    positions = _match(source, schema, owner)
    wanted: Sequence[Kind | None] = schema.kinds if schema else [None] * len(positions)
    names = schema.names if schema else source.names
    shown = Schema((), names or source.names)
    typed = [
        read_column(*source.fetch(position, kind), shown.describe(column))
        for column, (position, kind) in enumerate(zip(positions, wanted, strict=True))
    ]
    return assemble(typed, names)


def take(table: Table, rows: ArrayLike | slice) -> Table:
    """The rows at some positions, or under a mask. Labels that none of them holds are dropped."""
    index = rows if isinstance(rows, slice) else np.asarray(rows)
    categories = []
    for column in table.categories:
        codes = column.codes[index]
        counts = np.bincount(codes + 1, minlength=len(column.labels) + 1)[1:]
        held = [label if n else None for label, n in zip(column.labels, counts, strict=True)]
        categories.append(categories_of(codes, held))
    return Table(table.schema, table.numbers[index], tuple(categories))


def concatenated(tables: Sequence[Table]) -> Table:
    """Tables of one schema, one under another."""
    categories = []
    for pieces in zip(*(table.categories for table in tables), strict=True):
        starts = np.cumsum([0, *(len(piece.labels) for piece in pieces[:-1])])
        codes = [
            np.where(p.codes < 0, -1, p.codes + s) for p, s in zip(pieces, starts, strict=True)
        ]
        labels = [label for piece in pieces for label in piece.labels]
        categories.append(categories_of(np.concatenate(codes), labels))
    return Table(tables[0].schema, stacked([table.numbers for table in tables]), tuple(categories))


def select(table: Table, columns: Sequence[int | str]) -> Table:
    """One or more columns, by position or by name, in the order given."""
    names = table.schema.names
    place = {name: position for position, name in enumerate(names or ())}
    _check_present([column for column in columns if isinstance(column, str)], names or ())
    positions = [place[column] if isinstance(column, str) else column for column in columns]
    typed = columns_of(table)
    return assemble([typed[p] for p in positions], names and [names[p] for p in positions])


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


def _match(source: _Source, schema: Schema | None, owner: str) -> Sequence[int]:
    """Where in the source each column of the result is."""
    if schema and schema.names and source.names:
        _check_present(schema.names, source.names)
        place = {name: position for position, name in enumerate(source.names)}
        return [place[name] for name in schema.names]
    if schema:
        _check_width(source.shape[1], schema, owner)
    return range(source.shape[1])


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


def _array_source(array: NDArray[Any]) -> _Source:
    if (fields := array.dtype.names) is not None:
        return _Source((*array.shape, len(fields)), fields, lambda p, k: (array[fields[p]], k))
    return _Source(array.shape, None, lambda position, kind: (array[:, position], kind))


def _table_source(table: Table) -> _Source:
    typed = columns_of(table)

    def fetch(position: int, wanted: Kind | None) -> tuple[NDArray[Any], Kind | None]:
        kind, column = typed[position]
        if isinstance(column, Categories):
            return np.array([*column.labels, None], object)[column.codes], wanted
        if kind == "date":
            return np.round(column * 1e6).astype("datetime64[us]"), wanted
        if kind == "boolean":
            return np.ma.masked_array(column == 1, np.isnan(column)), wanted
        return column, wanted

    return _Source((len(table), len(typed)), table.schema.names, fetch)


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


def _frame_source(frame: Any) -> _Source:
    import narwhals as nw

    keys = frame.columns

    def fetch(position: int, wanted: Kind | None) -> tuple[NDArray[Any], Kind | None]:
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
    return _Source(frame.shape, tuple(map(str, keys)) if named else None, fetch)
