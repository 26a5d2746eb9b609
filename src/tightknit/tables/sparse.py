"""Scaling a sparse matrix, which stays sparse: nothing is centred."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from tightknit.tables.scaling import Scaling

_ENTRIES_FOR_HALF_WEIGHT = 5


def fit_scaling(matrix: csr_array, knee: float, more_to_come: bool) -> Scaling:
    """A column's unit is the geometric mean size of its entries, which one outlier barely moves."""
    n_columns, sizes = matrix.shape[1], np.abs(matrix.data, dtype=np.float64)
    columns, logs = matrix.indices[sizes > 0], np.log(sizes[sizes > 0])
    counts = np.bincount(columns, minlength=n_columns)
    means = np.bincount(columns, logs, n_columns) / np.maximum(counts, 1)
    factors = np.exp(np.minimum(-means, 700))
    if not more_to_come:  # or a network would learn each row by its rarest columns
        factors *= counts / (counts + _ENTRIES_FOR_HALF_WEIGHT)
    return Scaling(np.zeros(n_columns), factors, knee)


def scaled(numbers: Any, scaling: Scaling, dtype: np.dtype[Any]) -> csr_array:
    matrix = csr_array(numbers)
    entries = Scaling(np.zeros(1), scaling.factors[matrix.indices], scaling.knee).apply(matrix.data)
    return csr_array((entries.astype(dtype), matrix.indices, matrix.indptr), matrix.shape)
