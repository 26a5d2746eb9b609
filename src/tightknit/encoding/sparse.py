"""The inputs for a sparse matrix, which stays sparse: it is scaled, and not centred."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array

from tightknit.core.arrays import Floats
from tightknit.encoding.block import Block, Sources, Style
from tightknit.encoding.numbers import scaled
from tightknit.runtime.records import stored
from tightknit.tables.table import Schema, Table

_ENTRIES_FOR_HALF_WEIGHT = 5
_ENTRIES_AT_A_TIME = 1 << 19  # bounds the float64 temporaries


@stored("sparse_numbers", "factors knee")
@dataclass(frozen=True)
class SparseNumbers(Block):
    """It is its encoder's only block, and makes the whole matrix."""

    factors: Floats
    knee: float

    @classmethod
    def fit(cls, table: Table, style: Style, more_to_come: bool) -> Self:
        """A column's unit is the geometric mean size of its entries, which no outlier moves far."""
        matrix: Any = table.numbers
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
        return cls(factors, style.knee)

    def sources(self, schema: Schema) -> Sources:
        return Sources(range(len(self.factors)))

    def matrix(self, table: Table, dtype: np.dtype[Any]) -> csr_array:
        matrix = csr_array(table.numbers)
        entries = np.empty(len(matrix.data), dtype)
        for piece in _pieces(matrix):
            factors = self.factors[matrix.indices[piece]]
            entries[piece] = scaled(matrix.data[piece], 0.0, factors, self.knee)
        return csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)

    def is_sound(self, schema: Schema) -> bool:
        return self.factors.shape == (len(schema.kinds),) and set(schema.kinds) == {"number"}


def _pieces(matrix: csr_array) -> list[slice]:
    starts = range(0, len(matrix.data), _ENTRIES_AT_A_TIME)
    return [slice(first, first + _ENTRIES_AT_A_TIME) for first in starts]
