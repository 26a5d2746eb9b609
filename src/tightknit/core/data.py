"""Rows as a back end takes them, and the checks that come before any kernel sees them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tightknit.core.arrays import Array
from tightknit.core.losses import Loss

_DENSITY_THAT_PAYS = 0.2  # the sparse and the dense kernels break even near 0.3
_CELLS_IN_A_MASK = 1 << 18  # small enough to stay in cache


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


class CellError(ValueError):
    """For a caller that knows where the row came from."""

    row: int
    finding: str  # the message, without the place


def refuse_cells(name: str, values: NDArray[Any], bad: NDArray[np.bool_], reason: str) -> None:
    """Raises an error that names the first bad cell, if there is one."""
    if bad.any():
        where = np.unravel_index(np.argmax(bad), bad.shape)
        place = f"row {where[0]}" + (f", column {where[1]}" if values[0].size > 1 else "")
        shown = str(values[where]).replace("nan", "NaN")
        error = CellError(f"{name} has {shown} in {place}, but {reason}.")
        error.row, error.finding = int(where[0]), f"{name} has {shown}, but {reason}."
        raise error


def finite_array(name: str, given: Any, dtype: DTypeLike | None = None) -> NDArray[np.floating]:
    """`given` as a C-ordered array. With no dtype, float32 stays and all else becomes float64."""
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
        refuse_cells(name, source, ~np.isfinite(values), f"it must be finite in {values.dtype}")
    return values


def is_finite(values: NDArray[np.floating]) -> bool:
    if values.size <= _CELLS_IN_A_MASK or len(values) == 1:
        return bool(np.count_nonzero(np.isfinite(values)) == values.size)
    step = 1 + _CELLS_IN_A_MASK * len(values) // values.size // 2
    return all(is_finite(values[first : first + step]) for first in range(0, len(values), step))


def is_sparse(X: Any) -> bool:
    return hasattr(X, "tocsr")


def density_of(features: Array) -> float:
    """The share of the features that a row holds, and at least one feature's."""
    if not is_sparse(features):
        return 1.0
    return float(max(1, features.nnz / max(1, features.shape[0])) / features.shape[1])


def dense(X: Any) -> Any:
    return X.toarray() if is_sparse(X) else X


def checked_sparse(X: Any, dtype: DTypeLike | None = None, *, allow_nan: bool = False) -> Any:
    """Compressed sparse rows whose indices are in range, with no repeats. X is left as it is."""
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


def checked_targets(Y: Any, loss: Loss, shape: tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
    """Y in the form that `DataSet` describes, for outputs of this shape."""
    n_rows, n_outputs = shape
    targets = finite_array("Y", Y, dtype)
    if targets.ndim > 2 or len(targets) != n_rows:
        raise ValueError(f"Y must have shape {shape}, to match X; got {targets.shape}.")
    targets = targets.reshape(n_rows, -1)
    kind, needs = loss.formula.targets, f"loss={loss.name!r} needs"
    if kind == "classes" and targets.shape[1] == 1:
        stray = (targets != np.round(targets)) | (targets < 0) | (targets >= n_outputs)
        refuse_cells("Y", targets, stray, f"{needs} class indices from 0 to {n_outputs - 1}")
        return targets
    if loss.name == "quantile" and targets.shape[1] * len(loss.numbers) == n_outputs:
        targets = np.repeat(targets, len(loss.numbers), axis=1)
    if targets.shape != shape:
        raise ValueError(f"Y must have shape {shape}, a column an output; got {np.shape(Y)}.")
    if kind == "signs":
        negative = -1 if (targets == -1).any() else 0
        stray = (targets != 1) & (targets != negative)
        refuse_cells("Y", targets, stray, f"{needs} labels that are -1 and +1, or 0 and 1")
        return np.where(targets == 1, 1, -1).astype(dtype)
    if kind != "real":
        refuse_cells("Y", targets, targets < 0, f"{needs} targets of at least 0")
    if kind == "classes":
        totals = targets.sum(axis=1)
        refuse_cells("Y's sum", totals, abs(totals - 1) > 1e-5, f"{needs} rows that sum to 1")
        return targets / totals[:, None]
    return targets
