"""Scaling a sparse matrix, which stays sparse: nothing is centred."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from tightknit.tables.scaling import Scaling

_ENTRIES_FOR_HALF_WEIGHT = 5
_ENTRIES_AT_A_TIME = 1 << 19  # bounds the float64 temporaries


def fit_scaling(matrix: csr_array, knee: float, more_to_come: bool) -> Scaling:
    """A column's unit is the geometric mean size of its entries, which one outlier barely moves."""
    n_columns = matrix.shape[1]
    counts, logs = np.zeros((2, n_columns))
    for piece in _pieces(matrix):
        sizes = np.abs(matrix.data[piece], dtype=np.float64)
        columns = matrix.indices[piece][sizes > 0]
        counts += np.bincount(columns, minlength=n_columns)
        logs += np.bincount(columns, np.log(sizes[sizes > 0]), n_columns)
    factors = np.exp(np.minimum(-logs / np.maximum(counts, 1), 700))
    if not more_to_come:  # or a network would learn each row by its rarest columns
        factors *= counts / (counts + _ENTRIES_FOR_HALF_WEIGHT)
    return Scaling(np.zeros(n_columns), factors, knee)


def scaled(numbers: Any, scaling: Scaling, dtype: np.dtype[Any]) -> csr_array:
    matrix = csr_array(numbers)
    entries = np.empty(len(matrix.data), dtype)
    for piece in _pieces(matrix):
        own = Scaling(np.zeros(1), scaling.factors[matrix.indices[piece]], scaling.knee)
        entries[piece] = own.apply(matrix.data[piece])
    return csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)


def _pieces(matrix: csr_array) -> list[slice]:
    starts = range(0, len(matrix.data), _ENTRIES_AT_A_TIME)
    return [slice(first, first + _ENTRIES_AT_A_TIME) for first in starts]
