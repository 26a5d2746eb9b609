"""Validation of users' arrays, which must come first because the kernels check nothing."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tightknit.core.arrays import Array
from tightknit.core.data import is_sparse
from tightknit.runtime.diagnostics import InputError

_CELLS_IN_A_MASK = 1 << 18  # the chunk size, small enough that its boolean mask stays in cache


class CellError(InputError):
    """An error about one cell of an array.

    The message is kept in pieces, in `parts`, and `parts[1]` gives the cell's location. A caller
    that knows where the row came from may replace that piece.
    """

    row: int


def refuse_cells(name: str, values: NDArray[Any], bad: NDArray[np.bool_], reason: str) -> None:
    """Raise a `CellError` that names the first cell where `bad` is true, if there is one."""
    if bad.any():
        where = np.unravel_index(np.argmax(bad), bad.shape)
        place = f"row {where[0]}" + (f", column {where[1]}" if values[0].size > 1 else "")
        shown = str(values[where]).replace("nan", "NaN")
        error = CellError(f"{name} has {shown}", f" in {place}", f", but {reason}.")
        error.row = int(where[0])
        raise error


def finite_array(
    name: str, given: Any, dtype: DTypeLike | None = None, *, allow_nan: bool = False
) -> NDArray[np.floating]:
    """Convert `given` to a C-ordered float array, raising an error if it is not all finite.

    With no `dtype`, float32 is kept and everything else becomes float64.
    """
    try:
        if np.ma.is_masked(given):
            given = given.astype(float).filled(np.nan)
        source = np.asarray(given)
        if source.dtype.kind not in "biufO" or source.ndim == 0:
            raise TypeError(f"it is a {type(given).__name__} of dtype {source.dtype}")
        if dtype is None:
            dtype = np.float32 if source.dtype == np.float32 else np.float64
        with np.errstate(over="ignore"):
            values = np.require(source, dtype, ["C", "A"])
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be an array of real numbers: {error}.") from None
    if not is_finite(values):
        is_bad = np.isinf(values) if allow_nan else ~np.isfinite(values)
        refuse_cells(name, source, is_bad, f"it must be finite in {values.dtype}")
    return values


def is_finite(values: NDArray[np.floating]) -> bool:
    if values.size <= _CELLS_IN_A_MASK or len(values) == 1:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)
    step = 1 + _CELLS_IN_A_MASK * len(values) // values.size // 2
    return all(is_finite(values[first : first + step]) for first in range(0, len(values), step))


def checked_sparse(X: Any, dtype: DTypeLike | None = None, *, allow_nan: bool = False) -> Any:
    """Validate a sparse matrix and return it in canonical CSR format, leaving X unchanged.

    The result's indices are in range and sorted, with no duplicates. Its values must be finite,
    except that `allow_nan` admits NaN. With no `dtype`, float32 is kept and everything else becomes
    float64.
    """
    from scipy.sparse import csr_array

    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"A sparse X must be 2D and real; got {X.dtype} of shape {X.shape}.")
    dtype = dtype or (np.float32 if X.dtype == np.float32 else np.float64)
    try:
        matrix = csr_array(X)
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"X is not a sound sparse matrix: {error}.") from None
    matrix.data = np.ascontiguousarray(matrix.data, dtype)
    matrix.indices, matrix.indptr = map(np.ascontiguousarray, (matrix.indices, matrix.indptr))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    bad = np.isinf(matrix.data) if allow_nan else ~np.isfinite(matrix.data)
    if bad.any():
        entry = np.argmax(bad)
        row, column = np.searchsorted(matrix.indptr, entry, "right") - 1, matrix.indices[entry]
        raise ValueError(
            f"X has {matrix.data[entry]} in row {row}, column {column}, but it must be finite."
        )
    return matrix


def checked_features(X: Any, n_features: int) -> Array:
    features = checked_sparse(X) if is_sparse(X) else finite_array("X", X)
    if features.ndim != 2 or features.shape[1] != n_features:
        raise ValueError(f"X must have shape (rows, {n_features}); got {features.shape}.")
    return features


def checked_vector(name: str, given: Any, length: int) -> NDArray[np.float64]:
    if np.shape(given) != (length,):
        raise ValueError(f"{name} must have shape ({length},); got {np.shape(given)}.")
    return finite_array(name, given, np.float64)  # type: ignore[return-value]


def checked_weights(sample_weight: Any, n_rows: int, dtype: DTypeLike) -> NDArray[Any] | None:
    if sample_weight is None:
        return None
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = finite_array("sample_weight", sample_weight, dtype)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.")
    refuse_cells("sample_weight", weights, weights < 0, "a weight cannot be negative")
    if not weights.any():
        raise ValueError("Every sample_weight is zero; at least one weight must be non-zero.")
    return weights
