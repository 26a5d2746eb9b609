"""Getting another classifier's predictions for a comparison, aligned to this model's classes."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.evaluation.rivals import AGAINST, by_target
from tightknit.metrics.accumulator import Predictions
from tightknit.runtime.diagnostics import InputError, listing
from tightknit.tables.kinds import label_of

if TYPE_CHECKING:
    from tightknit.tasks.classification.task import Classification

_ROUNDING = 1e-5  # log-odds this near to zero may go with either class


def predictions_of(rival: Any, X: Any, task: "Classification") -> Predictions:
    values = np.asarray(rival.predict(X))
    theirs = rival.predict_proba(X) if hasattr(rival, "predict_proba") else None
    if task.multilabel:
        choices = by_target(rival, values, task.names)[:, :, 0]
        if not isinstance(theirs, np.ndarray):
            return Predictions(choices)
        return from_probabilities(task, by_target(rival, theirs, task.names)[:, :, 0], choices)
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
            margins = rival.decision_function(X).reshape(len(choices), -1)
            return Predictions(choices, task.positive_sign * margins)
        return Predictions(choices)
    chances = np.zeros((len(choices), len(task.classes)))
    chances[:, places[is_shared]] = np.asarray(theirs)[:, is_shared]
    return from_probabilities(task, chances, choices)


def from_probabilities(task: "Classification", chances: Floats, choices: Any = None) -> Predictions:
    """Return a rival's predictions. Without its own `choices`, it picks the likeliest class."""
    logs = _logs(chances)
    if task.multilabel:
        return Predictions(1 * (chances > 0.5) if choices is None else choices, chances, logs)
    choices = chances.argmax(axis=1) if choices is None else choices
    return Predictions(
        choices, task.positive_sign * np.diff(logs) if task.is_binary else logs, logs
    )


def like_for_like(
    task: "Classification", ours: Predictions, theirs: Predictions, weights: Floats
) -> tuple[Predictions, Predictions, str]:
    """Return both models' predictions on equal terms, and a sentence on any change.

    A threshold that was tuned or given is worth more in F1 or recall than most differences between
    models. So if only one of two binary classifiers has one, the other is made to flag as many
    rows. Unlike a shared threshold, that is fair to a model whose probabilities are not calibrated,
    and unlike tuning, it does not see the true classes. A rival that gives only classes cannot be
    changed, so it sets the number. But this model keeps a threshold that is for the user's costs or
    own metric, since those say whose decisions are better however many rows they flag.
    """
    we_have_one = task.threshold is not None
    if not task.is_binary or we_have_one == _has_own_threshold(task, theirs):
        return ours, theirs, ""
    if we_have_one and theirs.ranking is not None:
        note = "{Theirs} is scored at a threshold that flags as many rows as {ours}'s does."
        return ours, _flagging_as_many(task, theirs, ours, weights), note
    if task.costs or task.own_metric_judges_threshold:
        return ours, theirs, ""
    note = "For the comparison, {ours} flags as many rows as {theirs} does."
    return _flagging_as_many(task, ours, theirs, weights), theirs, note


def _has_own_threshold(task: "Classification", predicted: Predictions) -> bool:
    """Return whether a binary classifier ever predicts the class that it thinks is less likely."""
    if predicted.ranking is None:
        return False
    signs = np.where(predicted.values == task.positive, 1, -1)
    return bool((signs * predicted.ranking[:, 0] < -_ROUNDING).any())


def _flagging_as_many(
    task: "Classification", changed: Predictions, other: Predictions, weights: Floats
) -> Predictions:
    """Return `changed` with its highest rows flagged, to as near `other`'s weight as ties allow."""
    assert changed.ranking is not None
    ranks = np.unique(-changed.ranking[:, 0], return_inverse=True)[1]
    flagged = np.r_[0, np.bincount(ranks, weights).cumsum()]
    n_ranks = np.abs(flagged - weights[other.values == task.positive].sum()).argmin()
    return changed._replace(values=np.where(ranks < n_ranks, task.positive, 1 - task.positive))


def _logs(chances: Any) -> Any:
    return np.log(np.maximum(chances, 1e-300, dtype=np.float64))
