"""Checks and conversions for numeric arrays, dense or sparse, which need no parsing."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import checked_sparse
from tightknit.core.data import is_sparse
from tightknit.runtime.checks import check_limit
from tightknit.tables.kinds import as_floats
from tightknit.tables.table import Schema, Table


def as_array(X: Any) -> Any:
    """Return X as an array or a sparse matrix, or None for a data frame, dict or list of dicts."""
    if type(X) is np.ndarray or is_sparse(X) or np.ma.isMaskedArray(X):
        return X
    if isinstance(X, list | tuple):
        return None if X and isinstance(X[0], Mapping) else _rows_as_array(X)
    if isinstance(X, Mapping) or hasattr(type(X), "columns"):
        return None
    array = np.asarray(X)
    if array.ndim == 0:
        advice = " tightknit.Files reads a path." * isinstance(X, str | os.PathLike)
        raise TypeError(
            f"Expected an array, a list of rows or a data frame; got {type(X)}.{advice}"
        )
    return array


def is_numeric(array: Any) -> bool:
    return is_sparse(array) or (type(array) is np.ndarray and array.dtype.kind in "iuf")


def numeric_table(array: Any, schema: Schema | None = None) -> Table:
    """Wrap a numeric array or sparse matrix in a `Table`, raising an error for infinite values.

    A float32 or float64 array is not copied.
    """
    schema = schema or Schema(("number",) * array.shape[1])
    if is_sparse(array):
        return Table(schema, checked_sparse(array, allow_nan=True))
    numbers = as_floats(array)
    if has_infinity(numbers):
        row, column = divmod(int(np.isinf(numbers).argmax()), array.shape[1])
        raise ValueError(
            f"Row {row} of {schema.describe(column)} is infinite. Replace infinite values, with "
            "NaN if they are missing."
        )
    return Table(schema, numbers)


def has_infinity(numbers: NDArray[np.floating]) -> bool:
    # Unlike `isinf`, the extremes need no mask as large as the array. `fmin` and `fmax` skip NaN.
    extremes = [end.reduce(numbers, axis=None, initial=0) for end in (np.fmin, np.fmax)]
    return bool(np.isinf(extremes).any())


def as_dense(matrix: Any) -> NDArray[Any]:
    """Return a sparse matrix as a dense array, or raise an error if it has too many cells.

    Settings that apply to individual columns only work on a dense table.
    """
    advice = "Leave out the settings that name columns, and `missing`."
    check_limit("cells in a sparse table that is made dense", math.prod(matrix.shape), advice)
    return np.asarray(matrix.toarray())


def shape_of(array: Any) -> tuple[int, ...]:
    """Return an array's shape, counting the fields of a structured array as columns."""
    fields = array.dtype.names
    return tuple(array.shape) if fields is None else (*array.shape, len(fields))


def check_shape(shape: tuple[int, ...], may_be_empty: bool = False) -> None:
    if shape[:1] == (0,) and not may_be_empty:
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
    except ValueError:  # A cell is nested. It is reported later, when its column is read.
        return np.array([np.fromiter(row, object) for row in rows])
    # NumPy would turn the numbers into text if any cell is text.
    return np.array(rows, dtype=object) if array.dtype.kind in "SU" else array
