"""Reading the values to predict: class labels, or real numbers."""

import warnings
from numbers import Real
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from tightknit.core.array_checks import finite_array, refuse_cells
from tightknit.core.data import dense
from tightknit.tables.table import Categories, Table


class Targets(NamedTuple):
    """y as (rows, columns), with no value missing."""

    names: tuple[str, ...]
    values: NDArray[Any]
    flat: bool  # it came with one dimension, or as a table of one column


def read_labels(y: Any, name: str = "y") -> Targets:
    """One column of labels of any one type, or several columns of 0 and 1."""
    names, values, flat = read_targets(y, name)
    if values.shape[1] > 1:
        indicators = finite_array(name, values)
        stray = (indicators != 0) & (indicators != 1)
        refuse_cells(name, values, stray, "several columns of labels must hold only 0 and 1")
        return Targets(names, indicators.astype(np.int64), flat)
    if not flat and isinstance(y, np.ndarray | list):
        message = "A column-vector y was passed when a 1d array was expected. It is read as 1d."
        warnings.warn(message, DataConversionWarning, stacklevel=4)
    if values.dtype == object:
        cells = values[:, 0].tolist()
        is_text = np.array([isinstance(cell, str) for cell in cells])[:, None]
        refuse_cells(name, values, is_text != is_text[0], "labels cannot mix text with other types")
        if not is_text[0]:
            values = np.array(cells)[:, None]
    if values.dtype.kind == "f":
        fractional = ~np.isfinite(values) | (values != np.round(values))
        reason = "that is no class. Unknown label type: continuous. Regressor predicts numbers"
        refuse_cells(name, values, fractional, reason)
    if values.dtype == object and not isinstance(values[0, 0], str):
        raise ValueError(f"Unknown label type: {type(values[0, 0]).__name__}. Use text or numbers.")
    return Targets(names, values, True)


def read_reals(y: Any, name: str = "y") -> Targets:
    names, values, flat = read_targets(y, name)
    if values.dtype.kind in "OUS":
        is_number = np.vectorize(lambda cell: isinstance(cell, Real) or hasattr(cell, "is_finite"))
        reason = "a Regressor predicts numbers. Classifier predicts labels"
        refuse_cells(name, values, ~is_number(values), reason)
    return Targets(names, finite_array(name, values, np.float64), flat)


def read_targets(y: Any, name: str = "y") -> Targets:
    if isinstance(y, Targets):
        return y
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = dense(y)
    names: Any = None
    if isinstance(y, Table):
        names, columns = y.schema.names, [_cells(*column) for column in y.columns()]
        values = np.column_stack(columns) if len(columns) > 1 else columns[0]
    elif isinstance(held := nw.from_native(y, pass_through=True, allow_series=True), nw.Series):
        names, values = [held.name] if held.name else None, _series_cells(held)
    elif isinstance(held, nw.DataFrame):
        names = held.columns
        values = np.column_stack([_series_cells(column) for column in held.iter_columns()])
    elif np.ma.is_masked(y):
        values = np.where(y.mask, np.array(None), y.data)
    else:
        values = np.asarray(y)
        if values.dtype.kind == "U" and isinstance(y, list | tuple):
            values = np.asarray(y, dtype=object)  # or a NaN among text would become "nan"
    if values.ndim not in (1, 2) or values.size == 0:
        raise ValueError(f"{name} must have shape (rows,) or (rows, targets); got {values.shape}.")
    flat = values.ndim == 1
    values = values.reshape(len(values), -1)
    refuse_cells(name, values, _missing(values), "a target cannot be missing (NaN)")
    numbered = ["y"] if values.shape[1] == 1 else [f"y{i}" for i in range(values.shape[1])]
    return Targets(tuple(map(str, names or numbered)), values, flat)


def _series_cells(series: "nw.Series[Any]") -> NDArray[Any]:
    if series.null_count():
        cells = np.array(series.to_list(), object)
        cells[series.is_null().to_numpy()] = None
        return cells
    return series.to_numpy()


def _cells(kind: str, column: Any) -> NDArray[Any]:
    if isinstance(column, Categories):
        return column.cells()
    if np.isnan(column).any() or (column != np.round(column)).any() or abs(column).max() > 2**53:
        return np.asarray(column)
    return np.asarray(column, bool if kind == "boolean" else np.int64)


def _missing(values: NDArray[Any]) -> NDArray[np.bool_]:
    if values.dtype == object:
        # pandas' NA is the one value whose comparison with itself is not a boolean.
        return np.vectorize(lambda cell: cell is None or str(cell == cell) != "True")(values)
    return np.asarray(values != values)
