"""Validation of the features, targets and sample weights given for a network and a loss."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tightknit.core import array_checks as checks
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet
from tightknit.core.losses import Loss


def checked_data(network: Architecture, loss: Loss, X: Any, Y: Any, sample_weight: Any) -> DataSet:
    n_outputs = network.widths[-1]
    loss.check_output(network.output)
    if n_outputs % loss.outputs_per_target:
        raise ValueError(f"quantiles must be one number, or one for each of {n_outputs} outputs.")
    features = checks.checked_features(X, network.n_features)
    n_rows, dtype = features.shape[0], features.dtype
    if n_rows == 0:
        raise ValueError("X has no rows.")
    targets = _checked_targets(Y, loss, (n_rows, n_outputs), dtype)
    return DataSet(features, targets, checks.checked_weights(sample_weight, n_rows, dtype))


def _checked_targets(Y: Any, loss: Loss, shape: tuple[int, int], dtype: DTypeLike) -> NDArray[Any]:
    """Validate Y for outputs of this shape, and return it in the form that `DataSet` expects."""
    n_rows, n_outputs = shape
    may_have_gaps = loss.targets != "classes" and n_outputs > loss.outputs_per_target
    targets = checks.finite_array("Y", Y, dtype, allow_nan=may_have_gaps)
    if targets.ndim > 2 or len(targets) != n_rows:
        raise ValueError(f"Y must have shape {shape}, to match X; got {targets.shape}.")
    targets = targets.reshape(n_rows, -1)
    kind, needs = loss.targets, f"loss={loss.name!r} needs"
    if kind == "classes" and targets.shape[1] == 1:
        stray = (targets != np.round(targets)) | (targets < 0) | (targets >= n_outputs)
        checks.refuse_cells("Y", targets, stray, f"{needs} class indices from 0 to {n_outputs - 1}")
        return targets
    if loss.quantiles and targets.shape[1] * loss.outputs_per_target == n_outputs:
        targets = np.repeat(targets, loss.outputs_per_target, axis=1)
    if targets.shape != shape:
        raise ValueError(f"Y must have shape {shape}, a column an output; got {np.shape(Y)}.")
    if kind == "signs":
        negative = -1 if (targets == -1).any() else 0
        stray = (targets != 1) & (targets != negative) & ~np.isnan(targets)
        checks.refuse_cells("Y", targets, stray, f"{needs} labels that are -1 and +1, or 0 and 1")
        return np.where(targets == negative, -1, targets).astype(dtype)
    if kind != "real":
        checks.refuse_cells("Y", targets, targets < 0, f"{needs} targets of at least 0")
    loss.check_targets("Y", targets)
    if kind == "classes":
        totals = targets.sum(axis=1)
        stray = abs(totals - 1) > 1e-5
        checks.refuse_cells("Y's sum", totals, stray, f"{needs} rows that sum to 1")
        return targets / totals[:, None]
    return targets
