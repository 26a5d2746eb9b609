"""Another model's predictions, in the terms of the model that it is compared with."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tightknit.model.decoder import Decoder, Predictions
from tightknit.model.task import Classification, Task
from tightknit.runtime.diagnostics import InputError, listing, option
from tightknit.tables.kinds import label_of

_AGAINST = option("against")


def predictions_of(rival: Any, X: Any, decoder: Decoder) -> Predictions:
    """Through its public methods, so it may be anything that follows scikit-learn."""
    if not callable(getattr(rival, "predict", None)):
        raise InputError(f"{_AGAINST} must be a fitted model; got a {type(rival).__name__}.")
    task = decoder.task
    if isinstance(task, Classification) != hasattr(rival, "classes_"):
        raise InputError(
            f"{_AGAINST} needs two fitted models of one kind: for classes, or numbers."
        )
    values, order = np.asarray(rival.predict(X)), _target_order(rival, task)
    if isinstance(task, Classification) and not task.multilabel:
        return _of_classes(rival, X, decoder, task.places(values.reshape(len(values), 1)))
    levels = getattr(rival, "settings_", {}).get("quantiles") or ()
    if values.size != len(values) * len(order) * max(1, len(levels)):
        raise InputError(f"The model given to {_AGAINST} has another number of targets.")
    values = values.reshape(len(values), len(order), max(1, len(levels)))[:, order]
    if not isinstance(task, Classification):
        if len(levels) > 1 and tuple(levels) != decoder.loss.quantiles:
            values = values[:, :, [np.abs(np.array(levels) - 0.5).argmin()]]
        return Predictions(values.astype(np.float64))
    if not isinstance(chances := _answer(rival, "predict_proba", X), np.ndarray):
        return Predictions(values[:, :, 0])
    return Predictions(values[:, :, 0], chances[:, order], _logs(chances[:, order]))


def _target_order(rival: Any, task: Task) -> list[int]:
    """By name, if both have the same names."""
    theirs = list(getattr(rival, "target_names_", ()))
    if sorted(theirs) != sorted(task.names):
        return list(range(len(task.names)))
    return [theirs.index(name) for name in task.names]


def _of_classes(rival: Any, X: Any, decoder: Decoder, choices: Any) -> Predictions:
    task: Any = decoder.task
    places = task.places(np.asarray(rival.classes_)[:, None])
    if not (is_shared := places >= 0).any():
        raise InputError(
            f"The model given to {_AGAINST} has none of this one's classes, but "
            f"{listing(map(label_of, rival.classes_))}."
        )
    if (theirs := _answer(rival, "predict_proba", X)) is None:
        margins = _answer(rival, "decision_function", X)
        if margins is None or places.tolist() != list(range(len(task.classes))):
            return Predictions(choices)
        return Predictions(choices, margins.reshape(len(choices), -1))
    chances = np.zeros((len(choices), len(task.classes)))
    chances[:, places[is_shared]] = np.asarray(theirs)[:, is_shared]
    logs = _logs(chances)
    return Predictions(choices, np.diff(logs) if decoder.is_binary else logs, logs)


def _answer(rival: Any, name: str, X: Any) -> Any:
    method: Callable[[Any], Any] | None = getattr(rival, name, None)
    return method(X) if method else None


def _logs(chances: Any) -> Any:
    return np.log(np.maximum(chances, 1e-300, dtype=np.float64))
