"""Conversion of data frames, arrays and lists to a `Sheet`, fetching only the needed columns."""

from collections.abc import Callable, Collection, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tightknit.tables.arrays import as_array
from tightknit.tables.rows import Places
from tightknit.tables.sources.cells import (
    TEXT,
    Cells,
    are_numbers,
    array_cells,
    is_blank,
    object_cells,
    text_of,
    typed_cells,
)
from tightknit.tables.sources.sheet import PANDAS_INDEX, Sheet, distinct_names


@dataclass(frozen=True)
class Frame:
    """A uniform, lazy view of any in-memory table.

    Given a column's position, `fetch` returns its cells and whether they are categorical.
    """

    n_rows: int
    keys: Sequence[Any]  # its columns' names, or else their positions
    fetch: Callable[[int], tuple[Cells, bool]]
    has_keys: bool = False  # the rows are dicts, so each names its own columns

    @classmethod
    def of(cls, X: Any) -> "Frame":
        """Wrap a data frame, a dict or a list of dicts. For an array, use `of_array`."""
        if isinstance(X, Mapping):
            return _from_mapping(X)
        if isinstance(X, list | tuple):
            return _from_records(X)
        if nw.dependencies.is_pandas_dataframe(X):
            return cls(len(X), X.columns.tolist(), lambda i: _pandas_cells(X.iloc[:, i]))
        if isinstance(X, pa.Table | pa.RecordBatch):
            return cls(len(X), X.column_names, lambda i: _arrow_cells(X.column(i)))
        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            return cls.of(frame.collect().to_native())
        if not isinstance(frame, nw.DataFrame):
            return cls.of_array(np.asarray(X))
        keys = frame.columns
        return cls(len(frame), keys, lambda i: _narwhals_cells(frame.get_column(keys[i])))

    @classmethod
    def of_array(cls, array: NDArray[Any]) -> "Frame":
        if fields := array.dtype.names:
            return cls(len(array), fields, lambda i: (_numpy_cells(array[fields[i]]), False))
        return cls(len(array), range(array.shape[1]), lambda i: (_numpy_cells(array[:, i]), False))

    @property
    def has_names(self) -> bool:
        """Whether the columns have names. pandas' default labels 0, 1, ... do not count."""
        return list(self.keys) != list(range(len(self.keys)))

    @property
    def has_numbers_for_names(self) -> bool:
        return all(isinstance(key, Integral) for key in self.keys)

    def outline(self) -> Sheet:
        """Return a sheet with the column names but no cells. Unnamed columns are x0, x1, ..."""
        has_names = self.has_names
        names, twins = distinct_names([f"{'x' * (not has_names)}{key}" for key in self.keys])
        index = tuple(filter(PANDAS_INDEX.fullmatch, names[:1]))
        places = Places(np.arange(self.n_rows))
        return Sheet(
            dict.fromkeys(names),
            places,
            "",
            has_names,
            index=index,
            twins=twins,
            has_keys=self.has_keys,
        )

    def filled(self, outline: Sheet, positions: Mapping[str, int | None]) -> Sheet:
        """Return `outline` with its cells fetched, given the position of each name's column.

        A column whose position is None is filled with nulls.
        """
        columns, nominal = {}, set()
        for name, position in positions.items():
            try:
                fetched = (
                    (pa.nulls(self.n_rows), False) if position is None else self.fetch(position)
                )
            except _CellError as error:
                raise error.worded(outline, name) from None
            columns[name] = fetched[0]
            nominal.update([name] * fetched[1])
        return replace(outline, columns=columns, nominal=frozenset(nominal))


def has_column(X: Any, name: str) -> bool:
    return _frame_of(X).outline().lookup_any(name) is not None


def _frame_of(X: Any) -> Frame:
    return Frame.of(X) if (array := as_array(X)) is None else Frame.of_array(array)


def named_column(X: Any, name: str) -> NDArray[Any]:
    """Return one column of X as numbers, or else as text with None for missing values."""
    outline = (frame := _frame_of(X)).outline()
    outline.check_single(name := outline.find(name))
    sheet = frame.filled(outline, {name: outline.names.index(name)})
    if are_numbers(cells := sheet.columns[name]):
        return np.asarray(cells.to_numpy(zero_copy_only=False))
    column = sheet.column(name)
    return np.array([text or None for text in column.texts], object)[column.codes]


class _CellError(Exception):
    """An error for a cell of an unsupported type. Its arguments are the row and the type."""

    def worded(self, sheet: Sheet, name: str) -> Exception:
        """Return the exception to show to the user, which names the column."""
        row, kind = self.args
        if issubclass(kind, complex | np.complexfloating):
            return ValueError(f"Complex data not supported: column {sheet.key(name)!r} holds it.")
        return TypeError(
            f"{sheet.locate(name, row)} holds a {kind.__name__}, but each cell of the "
            "argument must be a string, a number, a boolean or a date."
        )


def _from_mapping(X: Mapping[Any, Any]) -> Frame:
    """Wrap a dict as a table of columns or, if any of its values is a single cell, as one row."""
    if any(isinstance(v, str | bytes | Mapping) or not isinstance(v, Sized) for v in X.values()):
        return _from_records([X])
    if len(lengths := set(map(len, columns := list(X.values())))) > 1:
        raise ValueError(f"The dictionary's columns differ in length: {sorted(lengths)}.")

    def fetch(position: int) -> tuple[Cells, bool]:
        column = columns[position]
        if nw.dependencies.is_pandas_series(column):
            return _pandas_cells(column)
        if getattr(getattr(column, "dtype", None), "name", "") == "category":
            return _pandas_cells(nw.dependencies.get_pandas().Series(column))
        if isinstance(column, pa.Array | pa.ChunkedArray):
            return _arrow_cells(column)
        if isinstance(
            series := nw.from_native(column, pass_through=True, series_only=True), nw.Series
        ):
            return _narwhals_cells(series)
        is_array = isinstance(column, np.ndarray)
        return _numpy_cells(column) if is_array else _checked_cells(list(column), True), False

    return Frame(max(lengths, default=0), list(X), fetch)


def _from_records(rows: Sequence[Any]) -> Frame:
    """Wrap a list of dicts, one for each row. A key that a row lacks is a missing value."""
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row {number} is a {type(row).__name__}, but row 0 is a dictionary.")
    keys = list({key: None for row in rows for key in row})
    return Frame(
        len(rows),
        keys,
        lambda i: (_checked_cells([r.get(keys[i]) for r in rows], True), False),
        True,
    )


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
    if not dtype.name.startswith(("period", "interval")):
        with suppress(pa.ArrowException, TypeError):
            return _arrow_cells(pa.array(series.array))
    return _checked_cells(series.tolist(), may_nest=True), False


def _narwhals_cells(series: "nw.Series[Any]") -> tuple[Cells, bool]:
    if series.dtype in (nw.Object, nw.Unknown, nw.Int128, nw.UInt128):
        return _checked_cells(series.to_list(), may_nest=True), False
    return _arrow_cells(series.to_arrow())


def _arrow_cells(array: Any) -> tuple[Cells, bool]:
    return typed_cells(array), pa.types.is_dictionary(array.type)


def _numpy_cells(values: NDArray[Any], may_nest: bool = False) -> Cells:
    if values.dtype.kind == "c":
        raise _CellError(0, complex)
    if values.dtype.kind == "O" or values.ndim > 1:
        return _checked_cells(values.tolist(), may_nest or values.ndim > 1)
    return array_cells(values)


def _checked_cells(cells: list[Any], may_nest: bool) -> Cells:
    """Convert Python objects to `Cells`, raising `_CellError` for a complex or nested value.

    With `may_nest`, the column may hold lists or dicts, provided that it holds nothing else.
    """
    types = set(map(type, cells))
    odd = [
        kind for kind in types if _is_nested(kind) or issubclass(kind, complex | np.complexfloating)
    ]
    if odd and not (may_nest and all(_is_nested(type(c)) or is_blank(c) for c in cells)):
        row = next(row for row, cell in enumerate(cells) if type(cell) in odd)
        raise _CellError(row, type(cells[row]))
    return object_cells(cells)


def _is_nested(kind: type) -> bool:
    return issubclass(kind, Collection) and not issubclass(kind, str | bytes)
