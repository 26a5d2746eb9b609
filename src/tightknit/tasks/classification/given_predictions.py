"""Reading a table of a rival's predictions as classes and as their probabilities."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.evaluation.rivals import AGAINST
from tightknit.metrics.accumulator import Predictions
from tightknit.runtime.diagnostics import InputError, listing
from tightknit.tables.kinds import label_of, without_zeros
from tightknit.tables.targets import factorized
from tightknit.tasks.classification.rivals import from_probabilities

if TYPE_CHECKING:
    from tightknit.evaluation.given_predictions import GivenPredictions
    from tightknit.tasks.classification.task import Classification

_ROUNDING = 0.006  # for each class, since files may give probabilities to two places


def predictions_in(given: "GivenPredictions", task: "Classification") -> tuple[Predictions, str]:
    """Return the predictions in a table, and a sentence on any assumption about its columns."""
    if task.multilabel:
        return _of_labels(given, task), ""
    labels, choices = list(map(label_of, task.classes)), None
    columns = [given.find(f"p_{label}", label) for label in labels]
    if not any(columns):
        return _of_unnamed(given, task, labels)
    others = [name for name in given.names if name not in columns]
    if others[1:] or not (task.is_binary or all(columns)):
        given.refuse(_needed(labels))
    if others:
        choices = _places(given, others[0], task)
        given.refuse_cells(others[0], choices < 0, f"which is not one of {listing(labels)}")
    return from_probabilities(task, _probabilities(given, columns), choices), ""


def _of_unnamed(
    given: "GivenPredictions", task: "Classification", labels: list[str]
) -> tuple[Predictions, str]:
    """Read columns whose names do not say which class they are about."""
    if given.width == len(labels) and not given.has_names:
        note = f"The columns given are taken as the probabilities of {listing(labels)}, in order."
        return from_probabilities(task, _probabilities(given, given.names)), note
    if given.width > 1:
        given.refuse(_needed(labels))
    choices = _places(given, name := given.names[0], task)
    if (choices >= 0).all():
        return Predictions(choices), ""
    is_numeric = re.fullmatch(r"[-+.,\deE%]+", given.texts(name)[choices.argmin()])
    if not (task.is_binary and is_numeric):
        given.refuse_cells(name, choices < 0, f"which is not one of {listing(labels)}")
    # scikit-learn's convention is the second class, so it must be ours, and the name must agree.
    first, second = (re.search(rf"(?i)(?<![^\W_]){re.escape(c)}(?![^\W_])", name) for c in labels)
    if not task.positive or (first and not second and given.has_names):
        raise InputError(
            f"{AGAINST} has one column of numbers, which could be the probability of either "
            f"class. Name the column {' or '.join(repr(f'p_{label}') for label in labels)}."
        )
    chances = _probabilities(given, [None, name])
    if np.isin(chances, (0, 1)).all():  # These are decisions, and have no log loss.
        if (choices >= 0).any():  # Then 1 is not free to mean the second class.
            given.refuse_cells(name, choices < 0, f"which is not one of {listing(labels)}")
        note = f"In the predictions given, 1 is taken to mean {labels[1]!r}."
        return Predictions(chances.argmax(axis=1)), note
    note = f"The numbers given are taken as the probability of {labels[1]!r}."
    return from_probabilities(task, chances), note


def _of_labels(given: "GivenPredictions", task: "Classification") -> Predictions:
    """Read a multilabel rival's probabilities, or its 0s and 1s."""
    named = [given.find(f"p_{name}") for name in task.names]
    decided = [given.find(name) for name in task.names]
    if all(named) and set(given.names) <= {*named, *decided}:
        chances = _shares(given, named)
        choices = (_shares(given, decided) if all(decided) else chances) > 0.5
        return from_probabilities(task, chances, choices.astype(np.int64))
    given.numbers(task.names)  # refuses any other set of columns
    chances = _shares(given, decided if all(decided) else given.names)
    is_hard = np.isin(chances, (0, 1)).all()
    return Predictions(chances.astype(np.int64)) if is_hard else from_probabilities(task, chances)


def _needed(labels: list[str]) -> str:
    names = listing([f"p_{label}" for label in labels], 4)
    return f"one column of classes, or their probabilities in the columns {names}"


def _places(given: "GivenPredictions", name: str, task: "Classification") -> NDArray[np.intp]:
    """Return the index of each cell's class, or -1. Files spell booleans in several ways."""
    texts, inverse = factorized(given.texts(name))
    labels = [without_zeros(label_of(label)) for label in task.classes]
    place = {label.casefold(): i for i, label in enumerate(labels)}
    if sorted(place) in (["false", "true"], ["0", "1"]):
        place = {"false": 0, "0": 0, "true": 1, "1": 1}
    exact = {label: i for i, label in enumerate(labels)}
    found = [exact.get(text, place.get(text.casefold(), -1)) for text in texts]
    return np.array(found, np.intp)[inverse]


def _shares(given: "GivenPredictions", names: list[Any]) -> Floats:
    columns = []
    for name in names:
        columns.append(values := given.column_of_numbers(name))
        given.refuse_cells(name, (values < 0) | (values > 1), "which is not a probability")
    return np.column_stack(columns)


def _probabilities(given: "GivenPredictions", names: list[Any]) -> Floats:
    """Return each class's probability. Of two classes, one's column may be None."""
    chances = _shares(given, known := list(filter(None, names)))
    if len(known) < len(names):
        return np.hstack([chances, 1 - chances] if names[0] else [1 - chances, chances])
    is_off = np.abs(chances.sum(axis=1) - 1) > min(_ROUNDING * len(names), 0.1)
    given.refuse_cells(known[0], is_off, "and that row's probabilities do not add up to 1")
    return chances
