"""The default choice of the positive class, which scores, thresholds and reasons are about."""

from typing import TYPE_CHECKING

import numpy as np

from tightknit.tables.kinds import label_of, without_zeros
from tightknit.tables.rows import Rows

if TYPE_CHECKING:
    from tightknit.tasks.classification.task import Classification

_NEGATIVE_WORDS = {"0", "-1", "false", "f", "no", "n"}
_AFFIRMATIVE_WORDS = {"1", "+1", "true", "t", "yes", "y"}
_LEAST_RATIO = 1.5  # of the commoner class's rows to those of a clearly rarer one


def usual_positive(task: "Classification", rows: Rows, order: tuple[str, ...]) -> int:
    """Return the index of the positive one of two classes, for a user who has not named it.

    It is the affirmative one of a pair such as no and yes, or else the later one in `order`, which
    lists the labels of an ordered categorical. Otherwise it is the clearly rarer class, or else the
    second.
    """
    labels = [label_of(label) for label in task.classes]
    words = [without_zeros(label.strip()).lower() for label in labels]
    for i in (1, 0):
        if words[i] in _AFFIRMATIVE_WORDS and words[1 - i] in _NEGATIVE_WORDS:
            return i
    if set(labels) <= set(order):
        return int(order.index(labels[1]) > order.index(labels[0]))
    # Weights may be there to balance the classes, so they decide only where the rows do not.
    places = task.places(rows.y.values)
    for weights in (None, rows.weights):
        counts = np.bincount(places + 1, weights, 3)[1:]
        is_beyond_chance = np.ptp(counts) > 2 * np.sqrt(counts.sum())
        if is_beyond_chance and counts.max() >= _LEAST_RATIO * counts.min():
            return int(counts.argmin())
    return 1
