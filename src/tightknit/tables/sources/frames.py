"""Conversion of data frames, arrays and lists to Arrow columns, fetching only those needed."""

from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tightknit.tables.arrays import as_array
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import CellTypeError, are_numbers, column_cells
from tightknit.tables.sources.sheet import PANDAS_INDEX, Sheet, distinct_names

_SPLIT_KEYS = {"columns", "data", "index", "index_names", "column_names"}


@dataclass(frozen=True)
class Frame:
    """A common interface to any in-memory table, which fetches its columns on demand.

    Given a column's position, `fetch` returns that column as the table stores it.
    """

    n_rows: int
    keys: Sequence[Any]  # its columns' names, or else their positions
    fetch: Callable[[int], Any]
    has_keys: bool = False  # the rows are dicts, so each names its own columns

    @classmethod
    def of(cls, X: Any, expected: Collection[str] = ()) -> "Frame":
        """Wrap a data frame, a dict or a list of dicts. For an array, use `of_array`.

        The names of any `expected` columns show which way round a dict of dicts is.
        """
        if isinstance(X, Mapping):
            return _from_mapping(X, expected)
        if isinstance(X, list | tuple):
            return _from_records(X)
        if nw.dependencies.is_pandas_dataframe(X):
            return cls(len(X), X.columns.tolist(), lambda i: X.iloc[:, i])
        if isinstance(X, pa.Table | pa.RecordBatch):
            return cls(len(X), X.column_names, X.column)
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            return cls.of(frame.collect().to_native())
        if not isinstance(frame, nw.DataFrame):
            return cls.of_array(np.asarray(X))
        keys = frame.columns
        return cls(len(frame), keys, lambda i: frame.get_column(keys[i]))

    @classmethod
    def of_array(cls, array: NDArray[Any]) -> "Frame":
        if fields := array.dtype.names:
            return cls(len(array), fields, lambda i: array[fields[i]])
        return cls(len(array), range(array.shape[1]), lambda i: array[:, i])

    @property
    def has_names(self) -> bool:
        """Whether the columns have names. pandas' default labels 0, 1, ... do not count."""
        return list(self.keys) != list(range(len(self.keys)))

    @property
    def has_numbers_for_names(self) -> bool:
        return all(isinstance(key, Integral) for key in self.keys)

    def outline(self) -> Sheet:
        """Return a `Sheet` with this table's column names, but none of its data yet.

        Unnamed columns are called x0, x1 and so on.
        """
        has_names = self.has_names
        names, twins = distinct_names([f"{'x' * (not has_names)}{key}" for key in self.keys])
        index = tuple(filter(PANDAS_INDEX.fullmatch, names[:1]))
        sheet = Sheet(dict.fromkeys(names), Places(np.arange(self.n_rows)), has_header=has_names)
        return replace(sheet, index=index, twins=twins, has_keys=self.has_keys)

    def filled(self, outline: Sheet, positions: Mapping[str, int | None]) -> Sheet:
        """Return a copy of the empty sheet `outline`, filled with this table's data.

        `positions` maps each wanted column's name to its position in this table. A column whose
        position is None is filled with nulls.
        """
        columns, nominal = {}, set()
        for name, position in positions.items():
            column = pa.nulls(self.n_rows) if position is None else self.fetch(position)
            try:
                columns[name], is_nominal = column_cells(column)
            except CellTypeError as error:
                raise _unsupported(outline, name, *error.args) from None
            except UnicodeEncodeError as error:
                row = next(i for i, cell in enumerate(column) if repr(error.object) in repr(cell))
                raise ValueError(
                    f"{outline.locate(name, row)} holds {error.object[error.start]!r}, a lone "
                    "surrogate, which is not text. Replace it, or give the column dtype object."
                ) from None
            if is_nominal:
                nominal.add(name)
        return replace(outline, columns=columns, nominal=frozenset(nominal))


def has_column(X: Any, name: str) -> bool:
    return _frame_of(X, name).outline().lookup_any(name) is not None


def _frame_of(X: Any, name: str) -> Frame:
    return Frame.of(X, [name]) if (array := as_array(X)) is None else Frame.of_array(array)


def named_column(X: Any, name: str) -> NDArray[Any]:
    """Return the values of the column of X that `name` refers to.

    They are numbers if the column is stored as numbers, and otherwise text, with None for missing
    values.
    """
    outline = (frame := _frame_of(X, name)).outline()
    outline.check_single(name := outline.find(name))
    sheet = frame.filled(outline, {name: outline.names.index(name)})
    if are_numbers(cells := sheet.columns[name]):
        return np.asarray(cells.to_numpy(zero_copy_only=False))
    column = sheet.column(name)
    return np.array([text or None for text in column.texts], object)[column.codes]


def _unsupported(sheet: Sheet, name: str, row: int, kind: type) -> Exception:
    """Return the error to show to the user for a cell of an unsupported type."""
    if issubclass(kind, complex | np.complexfloating):
        return ValueError(f"Complex data not supported: column {sheet.key(name)!r} holds it.")
    return TypeError(
        f"{sheet.locate(name, row)} holds a {kind.__name__}, but each cell of the "
        "argument must be a string, a number, a boolean or a date."
    )


def _from_mapping(X: Mapping[Any, Any], expected: Collection[str]) -> Frame:
    """Return a `Frame` for a dict that is one row, or a table as pandas' `to_dict` gives it."""
    if X and all(isinstance(value, Mapping) for value in X.values()):
        return _from_dict_of_dicts(X, expected)
    if _is_split(X):
        return Frame(len(X["data"]), X["columns"], lambda i: [row[i] for row in X["data"]])
    if any(isinstance(v, str | bytes | Mapping) or not isinstance(v, Sized) for v in X.values()):
        return _from_records([X])
    if len(lengths := set(map(len, columns := list(X.values())))) > 1:
        raise ValueError(f"The dictionary's columns differ in length: {sorted(lengths)}.")
    return Frame(max(lengths, default=0), list(X), lambda i: columns[i])


def _is_split(X: Mapping[Any, Any]) -> bool:
    """Return whether a dict holds a list of column names and a list of rows of that length."""
    names, rows = X.get("columns"), X.get("data")
    if not (X.keys() <= _SPLIT_KEYS and isinstance(names, list) and isinstance(rows, list)):
        return False
    return all(isinstance(row, list | tuple) and len(row) == len(names) for row in rows)


def _from_dict_of_dicts(X: Mapping[Any, Mapping[Any, Any]], expected: Collection[str]) -> Frame:
    """Return a `Frame` for a dict of columns, a dict of rows, or one row of nested cells.

    Where the `expected` names do not settle which it is, a table's inner dicts have equal keys, and
    its columns' names are text.
    """
    inner = {key: None for value in X.values() for key in value}
    # The feature "home.city" may come from a nested column "home".
    stems = {name[:i] for name in expected for i, letter in enumerate(f"{name}.") if letter in ".["}
    n_outer, n_inner = (sum(str(key) in stems for key in keys) for keys in (X, inner))
    is_ragged = any(len(value) < len(inner) for value in X.values())
    is_nested = any(f"{key}.{part}" in stems for key in X if str(key) in stems for part in X[key])
    if is_nested or (is_ragged and not (n_outer or n_inner)):
        return _from_records([X])
    outer_is_text, inner_is_text = (all(isinstance(k, str) for k in keys) for keys in (X, inner))
    if inner and (n_inner, inner_is_text) > (n_outer, outer_is_text):
        return _from_records(list(X.values()))
    columns = list(X.values())
    return Frame(len(inner), list(X), lambda i: [columns[i].get(key) for key in inner])


def _from_records(rows: Sequence[Any]) -> Frame:
    """Wrap a list of dicts, one for each row. A key that a row lacks is a missing value."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row {number} is a {type(row).__name__}, but row 0 is a dictionary.")
    keys = list({key: None for row in rows for key in row})
    return Frame(len(rows), keys, lambda i: [row.get(keys[i]) for row in rows], has_keys=True)
