"""Comparing a model with another (the "rival"), for `evaluate(..., against=model)`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.accumulator import Predictions
from tightknit.metrics.comparison import differences, in_words
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import InputError, option
from tightknit.tables.rows import Rows

AGAINST = option("against")


class Contest:
    """A row-for-row comparison with a rival, whose predictions on all of X are `theirs`.

    The chunks are kept, since putting the two models on equal terms may need all the rows.
    """

    def __init__(self, task: Task, theirs: Predictions) -> None:
        self._task, self._theirs, self._chunks = task, theirs, list[tuple[Any, ...]]()

    def add(
        self, rows: Rows, ours: Predictions, truth: NDArray[Any], exposures: Floats | None
    ) -> None:
        assert rows.order
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        self._chunks.append((rows.order.positions, truth, weights, exposures, *ours))

    def results(self, metric: str | None) -> dict[str, Any]:
        """Return the entries `against` and `verdict`, which is on `metric` if that is given."""
        task = self._task
        parts: list[Any] = [
            None if pieces[0] is None else np.concatenate(pieces)
            for pieces in zip(*self._chunks, strict=True)
        ]
        places, truth, weights, exposures, *ours = parts
        theirs = Predictions._make(None if part is None else part[places] for part in self._theirs)
        *both, note = task.like_for_like(Predictions._make(ours), theirs, weights)
        first, second = (task.accumulator().add(each, truth, weights, exposures) for each in both)
        found = differences(first.replicates(), second.replicates(), task.metrics)
        name = task.main_metric(metric, found)
        # A metric at one threshold rests on few rows, so one over all thresholds breaks its ties.
        finer = task.selection_metric(name) if note else None
        if finer in found.keys() - {name} and found[name]["verdict"] == "within noise":
            note += f" The difference in {task.metrics[name].words} is then within noise."
            name = str(finer)
        verdict = in_words(task.metrics[name], found[name])
        return {"against": found, "verdict": f"{verdict} {note}".strip()}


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
