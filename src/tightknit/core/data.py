"""Training data as back ends take it: dense or sparse, in memory, on disk or on other ranks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Array
from tightknit.runtime.caching import cached_property

_ROWS_FOR_ZEROS = 64
_DENSITY_THAT_PAYS = 0.2  # the sparse and the dense kernels break even near 0.3


class Leg(NamedTuple):
    """A run of consecutive mini-batches whose rows all come from one in-memory data set.

    Batch i consists of the rows `order[bounds[i]:bounds[i + 1]]` of `data`.
    """

    data: "DataSet"
    order: NDArray[np.int64]
    bounds: NDArray[np.int64]
    start: int = 0  # the position of order[0] within the whole epoch


# One epoch's pass over the rows. Given the boundaries of the next few batches, it yields the legs
# that hold those batches.
Walk = Callable[[NDArray[np.int64]], Iterator[Leg]]
# An all-reduce: it replaces an array, in place, by its sum over all MPI ranks.
Exchange = Callable[[NDArray[Any]], None]


@dataclass(frozen=True)
class DataSet:
    """Features, targets and sample weights, as finite C-ordered arrays of one precision.

    `features` is (rows, features), and may be a CSR matrix from `checked_sparse`. `weights` is
    (rows,). `targets` is (rows, outputs), with binary labels as -1 and +1. Under cross-entropy it
    may be one column of class indices instead.

    Subclasses in `backends` represent rows on disk or on other MPI ranks. They have no arrays, so a
    `Problem` accesses rows only through `parts`, `walk`, `sample` and `exchange`.
    """

    features: Array
    targets: Array
    weights: Array | None = None

    def __len__(self) -> int:
        return int(self.features.shape[0])

    @cached_property
    def total_weight(self) -> float:
        return len(self) if self.weights is None else float(self.weights.sum(dtype=np.float64))

    @property
    def density(self) -> float:
        return density_of(self.in_place()[0].features)

    @cached_property
    def shares_of_zeros(self) -> NDArray[np.float64]:
        return shares_of_zeros(self.features)

    @property
    def values_a_row(self) -> float:
        """The mean number of feature values stored in a row."""
        return float(self.density * self.in_place()[0].features.shape[1])

    @property
    def exchange(self) -> Exchange | None:
        """The all-reduce that sums a result over MPI ranks, or None if all rows are local."""
        return None

    def parts(self) -> Iterator["DataSet"]:
        """Iterate over this process's rows, in non-empty chunks that are in memory."""
        return iter([self] if len(self) else [])

    def walk(self, generator: np.random.Generator) -> Walk:
        """Shuffle the rows for one epoch, and return a function that yields its mini-batches.

        Given the boundaries of the next few batches, the function yields them as `Leg` records.
        """
        return self.along(generator.permutation(len(self)))

    def along(self, order: NDArray[np.int64]) -> Walk:
        """Return a function that yields one epoch's mini-batches, taking the rows in `order`.

        Given the boundaries of the next few batches, the function yields them as `Leg` records.
        """
        whole, rows = self.located(order)
        return lambda bounds: iter([Leg(whole, rows, bounds)])

    def located(self, order: NDArray[np.int64]) -> tuple["DataSet", NDArray[np.int64]]:
        """Return the data set that stores these rows, and `order` translated into its row indices.

        For a `Subset`, that is the parent data set. Otherwise both are returned unchanged.
        """
        whole, rows = self.in_place()
        return whole, order if rows is None else rows[order]

    def sample(self, size: int, generator: np.random.Generator) -> "DataSet":
        """Return a random sample of about `size` rows, held in memory."""
        if size >= len(self):
            return self
        return self.take(np.sort(generator.choice(len(self), size, replace=False)))

    def in_place(self) -> tuple["DataSet", NDArray[np.int64] | None]:
        """Return the data set that stores these rows, and their indices in it, without copying.

        A `Subset` returns its parent. Any other data set returns itself and None, meaning all rows.
        """
        return self, None

    @property
    def row_weights(self) -> NDArray[np.float64]:
        """The sample weights in float64, or ones if there are none.

        Each is above zero, even if it underflowed in float32.
        """
        return np.ones(len(self)) if self.weights is None else self.weights + np.float64(1e-300)

    def take(self, rows: Array) -> "DataSet":
        weights = None if self.weights is None else self.weights[rows]
        return DataSet(self.features[rows], self.targets[rows], weights)

    def converted(self, convert: Callable[[Array], Array]) -> "DataSet":
        weights = None if self.weights is None else convert(self.weights)
        return DataSet(convert(self.features), convert(self.targets), weights)

    def without_absent_rows(self) -> "DataSet":
        """Return the data without rows of weight zero, so that an overflow in one is harmless."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))


class Subset(DataSet):
    """A view of some rows of another data set, which copies them only if its arrays are read."""

    def __init__(self, whole: DataSet, rows: NDArray[np.integer]) -> None:
        self._whole, self._rows = whole, np.ascontiguousarray(rows, np.int64)

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def features(self) -> Array:
        return self._whole.features[self._rows]

    @cached_property
    def targets(self) -> Array:
        return self._whole.targets[self._rows]

    @cached_property
    def weights(self) -> Array | None:
        return None if self._whole.weights is None else self._whole.weights[self._rows]

    def in_place(self) -> tuple[DataSet, NDArray[np.int64]]:
        return self._whole, self._rows

    def take(self, rows: NDArray[np.intp]) -> DataSet:
        return self._whole.take(self._rows[rows])


def stacked(matrices: Sequence[Array]) -> Array:
    """Stack dense or sparse matrices vertically."""
    if not is_sparse(matrices[0]):
        return np.concatenate(matrices)
    from scipy.sparse import vstack

    return vstack(matrices, "csr")


def joined(parts: Sequence[DataSet]) -> DataSet:
    """Concatenate the rows of several data sets into one."""
    if len(parts) == 1:
        return parts[0]
    weights = None if parts[0].weights is None else stacked([part.weights for part in parts])
    features, targets = zip(*((part.features, part.targets) for part in parts), strict=True)
    return DataSet(stacked(features), stacked(targets), weights)


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def shares_of_zeros(features: Any) -> NDArray[np.float64]:
    """Estimate the share of zeros in each column of a dense matrix. A sparse one gives none."""
    if is_sparse(features):
        return np.zeros(0)
    sample = features[:: 1 + len(features) // _ROWS_FOR_ZEROS]
    return np.asarray((sample == 0).sum(axis=0) / max(1, len(sample)))


def density_of(features: Array) -> float:
    """Return the fraction of the matrix's entries that are stored, which is 1 if it is dense.

    A sparse matrix counts as storing at least one value per row on average.
    """
    if not is_sparse(features):
        return 1.0
    return float(max(1, features.nnz / max(1, features.shape[0])) / features.shape[1])


def direct_inputs(features: Array, n_direct: int) -> Array:
    """Return a view of the first `n_direct` columns, which are the features with no embedding.

    A sparse matrix has no embedded features, so it is returned whole.
    """
    return features if is_sparse(features) else features[:, :n_direct]


def dense(X: Any) -> Any:
    return X.toarray() if is_sparse(X) else X


def compressed_if_faster(features: Array) -> Array:
    """Convert a large dense matrix to CSR if it is mostly zeros, as one-hot columns are."""
    if is_sparse(features):
        return features
    sample = features[:: 1 + len(features) // 1000]
    if features.size < 100_000 or np.count_nonzero(sample) > _DENSITY_THAT_PAYS * sample.size:
        return features
    from scipy.sparse import csr_array

    n_rows, n_columns = features.shape
    cells = np.flatnonzero(features != 0)  # several times as fast as SciPy's own conversion
    starts = np.searchsorted(cells, np.arange(n_rows + 1) * n_columns)
    return csr_array((features.ravel()[cells], cells % n_columns, starts), features.shape)
