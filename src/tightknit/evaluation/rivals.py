"""Getting the predictions of another model (the "rival"), for `evaluate(..., against=model)`."""

from typing import Any

import numpy as np

from tightknit.runtime.diagnostics import InputError, option

AGAINST = option("against")


def by_target(rival: Any, values: Any, names: tuple[str, ...], width: int = 1) -> Any:
    """Reshape the predictions `values` of the model `rival` to (rows, targets, width).

    `width` is the number of predictions for each target, such as its quantiles. If that model has
    the same target names, the targets are put in the order of `names`.
    """
    if (values := np.asarray(values)).size != len(values) * len(names) * width:
        raise InputError(f"The model given to {AGAINST} has another number of targets.")
    theirs = list(getattr(rival, "target_names_", ()))
    order = list(map(theirs.index, names)) if sorted(theirs) == sorted(names) else slice(None)
    return values.reshape(len(values), len(names), width)[:, order]


def check_rival(rival: Any, has_classes: bool) -> None:
    if not callable(getattr(rival, "predict", None)):
        raise InputError(f"{AGAINST} must be a fitted model; got a {type(rival).__name__}.")
    if has_classes != hasattr(rival, "classes_"):
        raise InputError(f"{AGAINST} needs two fitted models of one kind: for classes, or numbers.")
