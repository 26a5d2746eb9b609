"""Writing an autoencoder's expected values into the gaps of a table, in that table's own form."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import time, timedelta
from decimal import Decimal
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from tightknit.core.data import is_sparse
from tightknit.data_checks.drift import DriftWatch
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import listing, warn
from tightknit.tables.arrays import as_array, as_dense
from tightknit.tables.origin import Origin
from tightknit.tables.sources.frames import Frame
from tightknit.tables.table import Table, is_missing
from tightknit.tables.targets import are_missing
from tightknit.tasks.autoencoding.cell_writing import Gaps
from tightknit.tasks.autoencoding.networks import Networks

Placed = dict[int, Gaps]  # by the column's position in the user's table

# By the start of a type's name, in NumPy, pandas or Arrow.
_BLANKS = {"str": "", "float": 0.0, "double": 0.0, "int": 0, "uint": 0, "decimal": Decimal()}
_BLANKS |= {"timedelta": timedelta(), "duration": timedelta(), "time32": time(), "time64": time()}


class FillingWatch(DriftWatch):
    """A watch for drift in a table whose gaps are to be filled, and so are no cause for warning."""

    def _new_gaps(self, gaps: dict[int, int]) -> Iterator[tuple[int, str]]:
        return iter(())


def gaps_of(table: Table, networks: Networks, watch: DriftWatch) -> list[Gaps]:
    """Return the gaps that can be filled, for each column that has any.

    A cell that could not be read, such as "<0.5", is missing to the model, but is no gap.
    """
    table = replace(table, numbers=as_dense(table.numbers)) if is_sparse(table.numbers) else table
    pieces, found = zip(*map(networks.fills, networks.chunks(table)), strict=True), []
    for i, (name, fills) in enumerate(zip(table.schema.by_name(), pieces, strict=True)):
        column, values = table.column(i), np.concatenate(fills)
        rows = np.flatnonzero(is_missing(column))
        is_unread = watch.notes.unreadable_rows.pop(name, np.zeros(len(table), bool))
        if len(rows) and (is_known := ~(are_missing(values) | is_unread[rows])).any():
            kind, is_zoned = table.schema.kinds[i], i in table.clocks
            found.append(Gaps(name, kind, column, rows[is_known], values[is_known], is_zoned))
    return found


def filled_table(X: Any, gaps: list[Gaps], model: Model) -> Any:
    """Return a copy of the in-memory table X with its gaps filled."""
    array, reader = as_array(X), model.reader
    array = as_dense(array) if is_sparse(array) else array
    frame = Frame.of(X, reader.features) if array is None else Frame.of_array(array)
    positions = reader.positions(frame) if gaps else {}
    placed = {i: each for each in gaps if (i := positions.get(each.name)) is not None}
    if nw.dependencies.is_pandas_dataframe(X):
        filled = _pandas(X, placed, model.origin)
    elif array is not None:
        filled = _array(array, placed, model.origin)
        filled = filled.tolist() if isinstance(X, list) else filled
    elif isinstance(X, pa.RecordBatch):
        filled = filled_table(pa.table(X), gaps, model).combine_chunks()
        return pa.record_batch([cells.combine_chunks() for cells in filled.columns], filled.schema)
    elif isinstance(X, Mapping | list | tuple):
        return _records(X, gaps, model.origin)
    else:
        filled = _frame(nw.from_native(X), placed, model.origin)
    warn_of_nested_gaps([each.name for each in gaps if positions.get(each.name) is None])
    return filled


def warn_of_nested_gaps(names: list[str]) -> None:
    if names:
        warn(f"The gaps in {listing(names)} are inside nested cells, and were not filled.")


def _whole(gaps: Gaps, dtype: Any) -> Any:
    """Return the values for a column of integers, whose type must hold them."""
    values, limits = np.round(gaps.values), np.iinfo(dtype)
    if len(beyond := values[(values < limits.min) | (values > limits.max)]):
        raise ValueError(
            f"Column {gaps.name!r} is {limits.dtype}, which cannot hold the value {beyond[0]:g} "
            "that is expected in a gap. Give it a wider type."
        )
    return values


def _array(array: Any, placed: Placed, origin: Origin) -> Any:
    array = np.array(array.filled(0) if np.ma.isMaskedArray(array) else array)
    if array.dtype.kind in "SU" and placed:  # A longer text would be cut short.
        array = array.astype(object)
    for i, gaps in placed.items():
        if array.dtype.kind in "iu" and gaps.kind == "number":
            array[gaps.rows, i] = _whole(gaps, array.dtype)
        elif array.dtype.kind == "f" and gaps.kind == "number":
            array[gaps.rows, i] = gaps.values
        else:
            column = array[array.dtype.names[i]] if array.dtype.names else array[:, i]
            column[gaps.rows] = gaps.cells(column.__getitem__, origin, _blank(column.dtype))
    return array


def _pandas(frame: Any, placed: Placed, origin: Origin) -> Any:
    frame = frame.copy()
    for i, gaps in placed.items():
        column = frame.iloc[:, i].copy()
        if column.dtype.kind in "iuf" and gaps.kind == "number":
            plain = getattr(column.dtype, "numpy_dtype", column.dtype)
            cells: Any = gaps.values if plain.kind == "f" else _whole(gaps, plain)
        else:
            cells = gaps.cells(column.iloc.__getitem__, origin, _blank(column.dtype))
        if column.dtype == "category":
            new = (cell for cell in dict.fromkeys(cells) if cell not in column.cat.categories)
            column = column.cat.add_categories(list(new))
        try:
            column.iloc[gaps.rows] = type(column)(cells).astype(column.dtype).array
        except (TypeError, ValueError):  # A column of gaps alone may have any type.
            column = column.astype(object)
            column.iloc[gaps.rows] = cells
        frame.isetitem(i, column.array if column.dtype != object else column)
    return frame


def _frame(frame: Any, placed: Placed, origin: Origin) -> Any:
    """Return a frame of any library that speaks Arrow, such as Polars, with its gaps filled."""
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    for i, gaps in placed.items():
        old = frame[name := frame.columns[i]]
        table = pa.table([filled_arrow(old.to_arrow(), gaps, origin)], [name])
        new = nw.from_arrow(table, backend=frame.implementation)[name]
        is_labelled = old.dtype in (nw.Categorical, nw.Enum) and new.dtype != old.dtype
        frame = frame.with_columns(new.cast(old.dtype) if is_labelled else new)
    return frame.to_native()


def filled_arrow(cells: Any, gaps: Gaps, origin: Origin) -> Any:
    """Return an Arrow column with its gaps filled. It keeps its type, if that holds the values."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        filled = filled_arrow(
            cells.cast(kind.value_type if "view" not in str(kind) else pa.string()), gaps, origin
        )
        return filled.dictionary_encode()
    is_text = "string" in str(kind)
    if gaps.kind == "number" and pa.types.is_integer(kind):
        gaps = gaps._replace(values=_whole(gaps, kind.to_pandas_dtype()))
    elif gaps.kind == "number" and pa.types.is_decimal(kind):
        gaps = gaps._replace(values=np.round(gaps.values, kind.scale))
    new = pa.array(gaps.cells(lambda row: cells[row].as_py(), origin, _blank(kind)))
    if len(gaps.rows) == len(cells) and not is_text and new.type in (pa.string(), pa.bool_()):
        return new  # A column of gaps alone may have any type.
    kind = new.type if kind == pa.null() else kind
    sources = np.arange(len(cells))
    sources[gaps.rows] = len(cells) + np.arange(len(gaps.rows))
    old = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    plain = pa.large_string() if is_text else kind
    return pa.concat_arrays([old.cast(plain), new.cast(plain, safe=False)]).take(sources).cast(kind)


def _records(X: Any, gaps: list[Gaps], origin: Origin) -> Any:
    """Return a list of rows' dictionaries, one such row, or a dictionary of columns, filled."""
    if isinstance(X, Mapping) and any(
        np.ndim(cell) == 0 and not isinstance(cell, Mapping) for cell in X.values()
    ):
        return _records([X], gaps, origin)[0]
    if not isinstance(X, Mapping):
        rows = list(map(dict, X))
        for each in gaps:
            cells = each.cells(lambda row, name=each.name: rows[row].get(name), origin)  # type: ignore[misc]
            for row, cell in zip(each.rows.tolist(), cells, strict=True):
                rows[row][each.name] = cell
        return rows
    columns = dict(X)
    for each in gaps:
        if each.name not in columns or isinstance(columns[each.name], Mapping):
            raise TypeError("impute takes a data frame, an array, rows, or a dict of lists.")
        column = columns[each.name] = list(columns[each.name])
        for row, cell in zip(
            each.rows.tolist(), each.cells(column.__getitem__, origin), strict=True
        ):
            column[row] = cell
    return columns


def _blank(dtype: Any) -> Any:
    """Return a cell of this type, for a column that has only gaps to be like."""
    name = str(dtype).lower()
    if "string" in name:
        return ""
    return next((cell for start, cell in _BLANKS.items() if name.startswith(start)), None)
