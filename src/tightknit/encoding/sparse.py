"""The encoder's block for a sparse matrix, which keeps the network's inputs sparse."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.encoding.block import Block, EncoderConfig, Sources
from tightknit.encoding.numbers import Numbers, positions, sampled_rows, scaled
from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.table import Schema, Table

N_KNOTS = 16

_MOST_CENTRED = 1000
_ENTRIES_FOR_HALF_WEIGHT = 5
_ENTRIES_AT_A_TIME = 1 << 19  # bounds the float64 temporaries


@stored("sparse_numbers", "factors knee filled numbers")
@dataclass(frozen=True)
class SparseNumbers(Block):
    """A block that scales a sparse matrix. It is always its encoder's only block.

    A column that is non-zero in most rows is centred like a dense one, and so is a column whose
    non-zero values lie close together. Where a dense column would get a learned piecewise-linear
    embedding, such a column gets a fixed encoding: one input for each knot, with each value split
    between the two knots on either side of it.
    """

    factors: Floats
    knee: float
    filled: tuple[int, ...] = ()
    numbers: Numbers | None = None  # the scaling and knots of the centred (`filled`) columns

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self:
        matrix: Any = table.numbers
        factors, counts, variances = _stored_scales(matrix, more_to_come)
        # Values such as years vary so little for their size that they need centring too.
        is_offset = (counts >= 20) & (variances > 1e-9) & (variances < 0.01) & bool(config.n_knots)
        filled = np.flatnonzero((counts > len(table) / 2) | is_offset)[:_MOST_CENTRED]
        if not len(filled):
            return cls(factors, config.knee)
        sample = matrix[:, filled][sampled_rows(table)].tocsc()
        columns = (sample[:, [j]].toarray().ravel() for j in range(len(filled)))
        coarser = replace(config, n_knots=min(config.n_knots, N_KNOTS))
        numbers = Numbers.fit_columns(columns, coarser, more_to_come)
        factors[filled] = numbers.factors
        return cls(factors, config.knee, tuple(filled.tolist()), numbers)

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        fresh = _stored_scales(table.numbers, False)[0]
        return replace(self, factors=np.where(self.factors == 0, fresh, self.factors))

    @cached_property
    def centres(self) -> Floats:
        centres = np.zeros(len(self.factors))
        centres[list(self.filled)] = self.numbers.centres if self.numbers else ()
        return centres

    def sources(self, schema: Schema) -> Sources:
        curved = [self.filled[j] for j in self.numbers.knots] if self.numbers else []
        columns = range(len(self.factors))
        return Sources([*columns, *np.repeat(curved, N_KNOTS).tolist()] if curved else columns)

    def matrix(self, table: Table, dtype: np.dtype[Any]) -> "scipy.sparse.csr_array":
        matrix = given = scipy.sparse.csr_array(table.numbers)
        if self.filled:
            ones = scipy.sparse.csr_array(np.ones((len(table), 1)))
            matrix = given - ones @ scipy.sparse.csr_array(self.centres[None])
        entries = np.empty(len(matrix.data), dtype)
        for piece in _pieces(matrix):
            factors = self.factors[matrix.indices[piece]]
            entries[piece] = scaled(matrix.data[piece], 0.0, factors, self.knee)
        matrix = scipy.sparse.csr_array((entries, matrix.indices, matrix.indptr), matrix.shape)
        if not (self.numbers and self.numbers.knots):
            return matrix
        columns, centres = given[:, list(self.filled)].tocsc(), self.numbers.centres
        curves = (
            _at_knots(positions(columns[:, [j]].toarray().ravel(), knots, N_KNOTS, centres[j]))
            for j, knots in self.numbers.knots.items()
        )
        return scipy.sparse.hstack([matrix, *curves], "csr", dtype)

    def is_sound(self, schema: Schema) -> bool:
        fits = self.numbers.fits_width(len(self.filled)) if self.numbers else not self.filled
        fits = fits and all(0 <= i < len(self.factors) for i in self.filled)
        fits = fits and self.factors.shape == (len(schema.kinds),)
        return fits and set(schema.kinds) == {"number"}


def column_scales(matrix: Any, more_to_come: bool) -> tuple[Floats, Floats, Floats]:
    """Return three statistics of each column of a sparse matrix, as arrays.

    They are its scale factor, its number of non-zero values, and the variance of the logarithms of
    their magnitudes. The factor is the reciprocal of the geometric mean of those magnitudes, which
    is robust to outliers. It is reduced for a column with few non-zero values, unless
    `more_to_come` says that these rows are only the first batch.
    """
    n_columns = matrix.shape[1]
    counts, logs, squares = np.zeros((3, n_columns))
    for piece in _pieces(matrix):
        sizes = np.abs(matrix.data[piece], dtype=np.float64)
        columns = matrix.indices[piece][sizes > 0]
        counts += np.bincount(columns, minlength=n_columns)
        logs += np.bincount(columns, log_sizes := np.log(sizes[sizes > 0]), n_columns)
        squares += np.bincount(columns, np.square(log_sizes), n_columns)
    factors = np.exp(np.minimum(-logs / np.maximum(counts, 1), 700))
    if not more_to_come:  # Shrink rare columns, by which a network could memorise rows.
        factors *= counts / (counts + _ENTRIES_FOR_HALF_WEIGHT)
    variances = squares / np.maximum(counts, 1) - np.square(logs / np.maximum(counts, 1))
    return factors, counts, variances


def _stored_scales(matrix: Any, more_to_come: bool) -> tuple[Floats, Floats, Floats]:
    """Return `column_scales`, with a power of 2 for any factor that would disclose a lone entry."""
    factors, counts, variances = column_scales(matrix, more_to_come)
    is_lone = (counts > 0) & (counts < LEAST_HOLDERS)
    factors[is_lone] = np.exp2(np.round(np.log2(factors[is_lone])))
    return factors, counts, variances


def _at_knots(places: Floats) -> "scipy.sparse.csr_array":
    """Return a sparse (rows, knots) matrix of linear interpolation weights.

    `places` holds each row's fractional position among the knots. Its weight of 1 is split between
    the two knots on either side.
    """
    below = np.minimum(places.astype(np.int32), N_KNOTS - 2)
    shares, columns = np.c_[1 - (places - below), places - below], np.c_[below, below + 1]
    starts = np.arange(0, shares.size + 1, 2, dtype=np.int32 if shares.size < 2**31 else np.int64)
    return scipy.sparse.csr_array((shares.ravel(), columns.ravel(), starts), (len(places), N_KNOTS))


def _pieces(matrix: "scipy.sparse.csr_array") -> list[slice]:
    starts = range(0, len(matrix.data), _ENTRIES_AT_A_TIME)
    return [slice(first, first + _ENTRIES_AT_A_TIME) for first in starts]
