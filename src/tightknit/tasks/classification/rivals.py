"""Getting another classifier's predictions for a comparison, aligned to this model's classes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tightknit.evaluation.rivals import AGAINST, by_target
from tightknit.metrics.accumulator import Predictions
from tightknit.runtime.diagnostics import InputError, listing
from tightknit.tables.kinds import label_of

if TYPE_CHECKING:
    from tightknit.tasks.classification.task import Classification


def predictions_of(rival: Any, X: Any, task: "Classification") -> Predictions:
    values = np.asarray(rival.predict(X))
    theirs = rival.predict_proba(X) if hasattr(rival, "predict_proba") else None
    if task.multilabel:
        choices = by_target(rival, values, task.names)[:, :, 0]
        if not isinstance(theirs, np.ndarray):
            return Predictions(choices)
        chances = by_target(rival, theirs, task.names)[:, :, 0]
        return Predictions(choices, chances, _logs(chances))
    choices = task.places(values.reshape(len(values), 1))
    places = task.places(np.asarray(rival.classes_)[:, None])
    if not (is_shared := places >= 0).any():
        raise InputError(
            f"The model given to {AGAINST} has none of this one's classes, but "
            f"{listing(map(label_of, rival.classes_))}."
        )
    if theirs is None:
        are_same = places.tolist() == list(range(len(task.classes)))
        if are_same and hasattr(rival, "decision_function"):
            return Predictions(choices, rival.decision_function(X).reshape(len(choices), -1))
        return Predictions(choices)
    chances = np.zeros((len(choices), len(task.classes)))
    chances[:, places[is_shared]] = np.asarray(theirs)[:, is_shared]
    logs = _logs(chances)
    return Predictions(choices, np.diff(logs) if task.is_binary else logs, logs)


def _logs(chances: Any) -> Any:
    return np.log(np.maximum(chances, 1e-300, dtype=np.float64))
