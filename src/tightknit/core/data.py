"""Rows as a back end takes them: dense or sparse, in memory or elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Array

_DENSITY_THAT_PAYS = 0.2  # the sparse and the dense kernels break even near 0.3


class Leg(NamedTuple):
    """Batches whose rows are all in one place: batch i is `order[bounds[i]:bounds[i + 1]]`."""

    data: "DataSet"
    order: NDArray[np.int64]
    bounds: NDArray[np.int64]
    start: int = 0  # the epoch's position that order[0] stands at


# An epoch's order of rows. Given the bounds of its next few batches, it says where they lie.
Walk = Callable[[NDArray[np.int64]], Iterator[Leg]]
# Replaces an array by its sum over all processes.
Exchange = Callable[[NDArray[Any]], None]


@dataclass(frozen=True)
class DataSet:
    """Finite, C-ordered arrays of one precision.

    features is (rows, features), and may be what `checked_sparse` gives. weights is (rows,).
    targets is (rows, outputs), with signs as -1 and +1. Under cross-entropy it may be one column
    of class indices instead.

    Rows that lie on disk or in other processes have subclasses in `backends`. Those have no arrays,
    so a problem reaches any rows through `parts`, `walk`, `sample` and `exchange` alone.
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

    @property
    def values_a_row(self) -> float:
        return float(self.density * self.in_place()[0].features.shape[1])

    @property
    def exchange(self) -> Exchange | None:
        """What completes a sum over `parts`, if other processes hold rows too."""
        return None

    def parts(self) -> Iterator["DataSet"]:
        """This process's rows, in pieces that are in memory and not empty."""
        return iter([self] if len(self) else [])

    def walk(self, generator: np.random.Generator) -> Walk:
        """A random order."""
        return self.along(generator.permutation(len(self)))

    def along(self, order: NDArray[np.int64]) -> Walk:
        whole, rows = self.located(order)
        return lambda bounds: iter([Leg(whole, rows, bounds)])

    def located(self, order: NDArray[np.int64]) -> tuple["DataSet", NDArray[np.int64]]:
        """Those rows, as the data set that holds them and their indices in it."""
        whole, rows = self.in_place()
        return whole, order if rows is None else rows[order]

    def sample(self, size: int, generator: np.random.Generator) -> "DataSet":
        """About that many random rows, all in memory."""
        if size >= len(self):
            return self
        return self.take(np.sort(generator.choice(len(self), size, replace=False)))

    def in_place(self) -> tuple["DataSet", NDArray[np.int64] | None]:
        """Where these rows lie: a data set and, unless they are all of it, their indices."""
        return self, None

    @property
    def row_weights(self) -> NDArray[np.float64]:
        """Always there, and above zero even where float32 has rounded one away."""
        return np.ones(len(self)) if self.weights is None else self.weights + np.float64(1e-300)

    def take(self, rows: Array) -> "DataSet":
        weights = None if self.weights is None else self.weights[rows]
        return DataSet(self.features[rows], self.targets[rows], weights)

    def converted(self, convert: Callable[[Array], Array]) -> "DataSet":
        weights = None if self.weights is None else convert(self.weights)
        return DataSet(convert(self.features), convert(self.targets), weights)

    def without_absent_rows(self) -> "DataSet":
        """A row of weight zero is absent: not even an overflow in it may count."""
        if self.weights is None or self.weights.all():
            return self
        return self.take(np.flatnonzero(self.weights))


class Subset(DataSet):
    """Rows of another data set. They are copied only for code that asks for their arrays."""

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
    """Dense or sparse rows, one matrix under another."""
    if not is_sparse(matrices[0]):
        return np.concatenate(matrices)
    from scipy.sparse import vstack

    return vstack(matrices, "csr")


def joined(parts: Sequence[DataSet]) -> DataSet:
    if len(parts) == 1:
        return parts[0]
    weights = None if parts[0].weights is None else stacked([part.weights for part in parts])
    features, targets = zip(*((part.features, part.targets) for part in parts), strict=True)
    return DataSet(stacked(features), stacked(targets), weights)


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def density_of(features: Array) -> float:
    """The share of the features that a row holds, and at least one feature's."""
    if not is_sparse(features):
        return 1.0
    return float(max(1, features.nnz / max(1, features.shape[0])) / features.shape[1])


def direct_inputs(features: Array, n_direct: int) -> Array:
    """Those that need no embedding, with no copy. Sparse features all are."""
    return features if is_sparse(features) else features[:, :n_direct]


def dense(X: Any) -> Any:
    return X.toarray() if is_sparse(X) else X


def compressed_if_faster(features: Array) -> Array:
    """Sparse rows in place of dense ones that are mostly zeros, as one-hot columns are."""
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
