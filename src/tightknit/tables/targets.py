"""Reading and validating the targets, `y`: class labels or real numbers."""

import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, Literal, NamedTuple

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from tightknit.core.array_checks import finite_array, refuse_cells
from tightknit.core.data import dense
from tightknit.core.missing_targets import LEAST_KNOWN, are_scarce
from tightknit.runtime.diagnostics import counted, listing, warn
from tightknit.tables.kinds import label_of, without_zeros
from tightknit.tables.rules import Rules
from tightknit.tables.table import Categories, Table

# What a task takes as y: class labels, real numbers, columns that it reads itself, or nothing.
TargetType = Literal["labels", "numbers", "columns", "none"]


class Targets(NamedTuple):
    """The targets' names and values. The values have shape (rows, targets).

    With several targets, NaN marks a missing one.
    """

    names: tuple[str, ...]
    values: NDArray[Any]
    flat: bool  # y was one-dimensional, or a table of one column
    order: tuple[str, ...] = ()  # the labels of an ordered categorical, from first to last


def no_targets(n_rows: int) -> Targets:
    return Targets((), np.empty((n_rows, 0)), False)


def read_labels(y: Any, name: str = "y", may_be_fractions: bool = False) -> Targets:
    """Read and validate classification targets.

    `y` is either one column of class labels, all of the same type, or several columns of 0 and 1
    for multilabel classification. With `may_be_fractions`, a label need not be a whole number.
    """
    names, values, flat, order = read_targets(y, name)
    is_categorical = _is_categorical(y)
    if values.dtype.kind == "T":
        values = values.astype(object)
    elif values.dtype == np.longdouble:
        values = values.astype(np.float64)
    if values.shape[1] > 1:
        indicators = finite_array(name, values, allow_nan=True)
        stray = (indicators != 0) & (indicators != 1) & ~(is_missing := np.isnan(indicators))
        refuse_cells(name, values, stray, "several columns of labels must hold only 0 and 1")
        return Targets(names, indicators.astype(float if is_missing.any() else np.int64), flat)
    if not flat and isinstance(y, np.ndarray | list):
        message = "A column-vector y was passed when a 1d array was expected. It is read as 1d."
        from sklearn.exceptions import DataConversionWarning

        warnings.warn(message, DataConversionWarning, stacklevel=4)
    if values.dtype == object and not _are_all_text(values):
        cells = values[:, 0].tolist()
        is_text = np.array([isinstance(cell, str) for cell in cells])[:, None]
        refuse_cells(name, values, is_text != is_text[0], "labels cannot mix text with other types")
        if not is_text[0]:
            values = np.array(cells)[:, None]
    if is_categorical and values.dtype == object:  # such as intervals
        values = np.array(list(map(label_of, values.flat)), object).reshape(values.shape)
    if values.dtype.kind == "f" and not (is_categorical or may_be_fractions):
        fractional = ~np.isfinite(values) | (values != np.round(values))
        reason = "that is no class. Unknown label type: continuous. Regressor predicts numbers"
        refuse_cells(name, values, fractional, reason)
    if values.dtype == object and not isinstance(values[0, 0], str):
        raise ValueError(f"Unknown label type: {type(values[0, 0]).__name__}. Use text or numbers.")
    return Targets(names, values, True, order or _order(y))


def read_reals(y: Any, name: str = "y") -> Targets:
    """Read regression targets as float64 values, none of which is infinite."""
    names, values, flat, _ = read_targets(y, name)
    if values.dtype.kind in "OUST":
        is_number = np.vectorize(lambda cell: isinstance(cell, Real) or hasattr(cell, "is_finite"))
        reason = "a Regressor predicts numbers. Classifier predicts labels"
        refuse_cells(name, values, ~is_number(values), reason)
    return Targets(names, finite_array(name, values, np.float64, allow_nan=True), flat)


def read_targets(y: Any, name: str = "y") -> Targets:
    """Convert any supported `y` to `Targets`, and raise an error if a lone target has a gap."""
    if isinstance(y, Targets):
        return y
    if isinstance(y, Table) and not y.schema.kinds:
        return no_targets(len(y))
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    y = dense(y)
    names: Any = None
    if isinstance(y, Table):
        names, columns = y.schema.names, [_cells(*column) for column in y.columns()]
        values = np.column_stack(columns) if len(columns) > 1 else columns[0]
    elif isinstance(held := _held(y), nw.Series):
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
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    flat = values.ndim == 1
    values = values.reshape(len(values), -1)
    is_missing = are_missing(values)
    if values.shape[1] == 1:
        refuse_cells(name, values, is_missing, "a target cannot be missing (NaN)")
    elif values.dtype == object:
        values = np.where(is_missing, np.nan, values)
    return Targets(tuple(map(str, names or numbered_names(values.shape[1]))), values, flat)


def target_names(y: Any) -> list[str]:
    """Return the targets' names, as far as they can be known without reading y."""
    return list(map(str, getattr(y, "columns", [getattr(y, "name", None) or "y"])))


def numbered_names(n_targets: int) -> tuple[str, ...]:
    return ("y",) if n_targets == 1 else tuple(f"y{i}" for i in range(n_targets))


def check_each_is_known(y: Targets) -> None:
    """Raise an error if one of several targets is missing in all or nearly all the rows."""
    for j in np.flatnonzero(are_scarce(y.values)):
        n_rows = counted(int(np.sum(~np.isnan(y.values[:, j]))), "row")
        raise ValueError(
            f"The target {y.names[j]!r} has a value in {n_rows}, and needs one in {LEAST_KNOWN}."
        )


def warn_of_scarce_targets(y: Targets, name: str) -> None:
    """Warn of the targets that the rows which judge a model all but lack."""
    if scarce := [y.names[j] for j in np.flatnonzero(are_scarce(y.values))]:
        warn(
            f"{name} has next to no values of {listing(scarce)}, so the fit cannot tell how well "
            "it predicts them, and may do so badly."
        )


def narrowed(y: Targets, names: tuple[str, ...]) -> Targets:
    """Return y without any columns besides the model's targets, `names`, if it has them all."""
    if not (names and set(names) < set(y.names)) or y.names == numbered_names(len(y.names)):
        return y
    return Targets(names, y.values[:, list(map(y.names.index, names))], len(names) == 1)


def are_markers(y: Targets, rules: Rules) -> NDArray[np.bool_]:
    """Return a mask of the targets that are one of the user's missing-value markers."""
    found = np.zeros(y.values.shape, bool)
    for name, column, is_marker in zip(y.names, y.values.T, found.T, strict=True):
        if words := rules.words(name):
            distinct, codes = np.unique(column.astype(str), return_inverse=True)
            words = frozenset(map(without_zeros, words))
            is_marker[:] = np.array([without_zeros(t) in words for t in distinct.tolist()])[codes]
    return found


def warn_of_another_order(X: Any, y: Any) -> None:
    """Warn if X and y have the same pandas index in different orders.

    Rows are paired by position here, but a pandas user may expect them to be aligned by index.
    """
    is_pandas = nw.dependencies.is_pandas_series(y) or nw.dependencies.is_pandas_dataframe(y)
    if not (is_pandas and nw.dependencies.is_pandas_dataframe(X)) or X.index.equals(y.index):
        return
    if len(X) == len(y) and X.index.is_unique and X.index.isin(y.index).all():
        warn(
            "y has the index of X in another order, and rows are paired by position. To pair them "
            "by index, give y.loc[X.index]. If position is meant, give y.to_numpy()."
        )


def _held(y: Any) -> Any:
    """Return a series or a data frame of any library as narwhals', and anything else as it is."""
    if (pa := nw.dependencies.get_pyarrow()) and isinstance(y, pa.Array):
        y = pa.chunked_array([y])
    return nw.from_native(y, pass_through=True, allow_series=True)


def _chunks(series: "nw.Series[Any]") -> list[Any]:
    """Return the arrays of a series that has an Arrow type, in Arrow or in pandas, or else none."""
    column = series.to_native()
    if hasattr(getattr(column, "dtype", None), "pyarrow_dtype"):
        column = column.array.__arrow_array__()
    return list(getattr(column, "chunks", ()))


def _is_categorical(y: Any) -> bool:
    if getattr(getattr(y, "dtype", None), "name", "") == "category":
        return True
    if isinstance(held := _held(y), nw.DataFrame):
        return all(_is_categorical(column.to_native()) for column in held.iter_columns())
    if isinstance(held, nw.Series) and (chunks := _chunks(held)):
        return hasattr(chunks[0], "dictionary")
    return isinstance(held, nw.Series) and held.dtype in (nw.Categorical, nw.Enum)


def _order(y: Any) -> tuple[str, ...]:
    """Return the labels of an ordered categorical in their order, or none if y is not one."""
    if isinstance(held := _held(y), nw.DataFrame):
        held = held[:, 0]
    column: Any = held.to_native() if isinstance(held, nw.Series) else y
    labels: Any = ()
    if getattr(getattr(column, "dtype", None), "ordered", False):  # pandas
        labels = column.dtype.categories.to_numpy()
    elif isinstance(held, nw.Series) and (chunks := _chunks(held)):
        if getattr(chunks[0].type, "ordered", False):  # Some chunks may lack labels.
            labels = max((chunk.dictionary for chunk in chunks), key=len).to_pylist()
    elif isinstance(held, nw.Series) and isinstance(held.dtype, nw.Enum):
        labels = held.dtype.categories
    return tuple(map(label_of, labels))


def _series_cells(series: "nw.Series[Any]") -> NDArray[Any]:
    if chunks := _chunks(series):
        from tightknit.tables.arrow_types import plain

        series = _held(nw.dependencies.get_pyarrow().chunked_array(map(plain, chunks)))
    if series.null_count() and series.dtype.is_float():
        return series.to_numpy().astype(np.float64)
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


def factorized(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """Return a vector's distinct values in sorted order, and each value's index among them."""
    if values.dtype != object:
        return np.unique(values, return_inverse=True)
    # Hashing objects is ten times as quick as sorting them.
    cells = values.tolist()
    place = {cell: i for i, cell in enumerate(sorted(set(cells)))}
    distinct = np.fromiter(place, object, len(place))
    return distinct, np.fromiter(map(place.__getitem__, cells), np.intp, len(cells))


def _are_all_text(values: NDArray[np.object_]) -> bool:
    return set(map(type, values.ravel().tolist())) == {str}


def are_missing(values: NDArray[Any]) -> NDArray[np.bool_]:
    if values.dtype == object and _are_all_text(values):
        return np.zeros(values.shape, bool)
    if values.dtype == object:
        # pandas' NA is the one value whose comparison with itself is not a boolean.
        are_gaps = (cell is None or str(cell == cell) != "True" for cell in values.flat)
        return np.fromiter(are_gaps, bool, values.size).reshape(values.shape)
    return np.asarray(values != values)


def matched_targets(names: tuple[str, ...], y: Targets, name: str = "y") -> NDArray[Any]:
    """Return y's columns in the order of `names`, which are the model's targets.

    They are matched by name if y has all of those names, and otherwise by position. It is an error
    for y to have only some of them, unless either side has the default names, such as y0 and y1.
    """
    wanted, given = set(names), set(y.names)
    is_numbered = any(each == numbered_names(len(each)) for each in (names, y.names))
    if wanted <= given and len(wanted) == len(names) and not (is_numbered and wanted < given):
        return y.values[:, [y.names.index(target) for target in names]]
    if len(y.names) != len(names):
        raise ValueError(f"{name} has {len(y.names)} column(s), but the model has {len(names)}.")
    if wanted & given and wanted - given and not is_numbered:
        raise ValueError(f"{name} lacks the target {listing(sorted(wanted - given))}.")
    return y.values


def column_kind(labels: NDArray[Any]) -> str:
    """Return the kind to parse a file's target column as, to match the dtype of `labels`.

    It is "boolean", "number" or "category".
    """
    kind = labels.dtype.kind
    return "boolean" if kind == "b" else "number" if kind in "iuf" else "category"


TARGET_READERS: dict[TargetType, Callable[[Any, str], Targets]] = {
    "labels": read_labels,
    "numbers": read_reals,
    "columns": read_targets,
    "none": read_targets,
}
