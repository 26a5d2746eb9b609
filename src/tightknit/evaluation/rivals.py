"""Comparing a model with another (the "rival"), for `evaluate(..., against=...)`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.accumulator import Predictions, joined
from tightknit.metrics.comparison import ModelNames, differences, in_words
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import InputError, counted, option, warn
from tightknit.tables.rows import Rows

AGAINST = option("against")


class Contest:
    """A row-for-row comparison with a rival, whose predictions on all of X are `theirs`.

    The chunks are kept, since putting the two models on equal terms may need all the rows.
    If they were given as a table, `assumption` has any sentence on how that was read.
    """

    def __init__(self, task: Task, theirs: Predictions, assumption: str | None = None) -> None:
        self._task, self._theirs, self._chunks = task, theirs, list[tuple[Any, ...]]()
        self._assumption, self._n_rows = assumption, 0

    def add(
        self, rows: Rows, ours: Predictions, truth: NDArray[Any], exposures: Floats | None
    ) -> None:
        assert rows.order
        self._n_rows = rows.order.n_given
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        self._chunks.append((rows.order.positions, truth, weights, exposures, *ours))

    def results(self, metric: str | None, names: ModelNames) -> dict[str, Any]:
        """Return the entries `against` and `verdict`, which is on `metric` if that is given."""
        task = self._task
        is_given = self._assumption is not None
        if is_given and (n_theirs := len(self._theirs.values)) != self._n_rows:
            raise InputError(
                f"{AGAINST} has {counted(n_theirs, 'prediction')} for "
                f"{counted(self._n_rows, 'row')}. It needs one for each, in the same order."
            )
        places, truth, weights, exposures, *ours = joined(self._chunks)
        theirs = Predictions._make(None if part is None else part[places] for part in self._theirs)
        if is_given:
            _warn_if_the_truth(theirs, Predictions._make(ours), truth)
        *both, note = task.like_for_like(Predictions._make(ours), theirs, weights)
        first, second = (task.accumulator().add(each, truth, weights, exposures) for each in both)
        found = differences(first.replicates(), second.replicates(), metrics := task.all_metrics)
        note = names.fill(note)
        name = task.main_metric(metric, found)
        # A metric at one threshold rests on few rows, so one over all thresholds breaks its ties.
        finer = task.selection_metric(name) if note else None
        if finer in found.keys() - {name} and found[name]["verdict"] == "within noise":
            note += f" The difference in {metrics[name].words} is then within noise."
            name = str(finer)
        said = [in_words(metrics[name], found[name], names), note, self._assumption]
        if metric in metrics and metric not in found:
            said.append(f"There is no verdict on {metrics[metric].words}: it cannot be computed.")
        return {"against": found, "verdict": " ".join(filter(None, said))}


def _warn_if_the_truth(theirs: Predictions, ours: Predictions, truth: NDArray[Any]) -> None:
    """Warn of given predictions that are all exact, since a file may have held the targets."""

    def is_exact(predicted: Predictions) -> bool:
        return np.array_equal(predicted.values.ravel(), truth.ravel())

    if is_exact(theirs) and not is_exact(ours):
        warn(f"{AGAINST} is exactly right on every row. Does it hold the targets themselves?")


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


def is_model(rival: Any) -> bool:
    return callable(getattr(rival, "predict", None))


def check_rival(rival: Any, has_classes: bool) -> None:
    if has_classes != hasattr(rival, "classes_"):
        raise InputError(f"{AGAINST} needs two fitted models of one kind: for classes, or numbers.")
