"""The steps of training that are specific to classification."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.losses import CLASS_LOSSES
from tightknit.core.missing_targets import known_means
from tightknit.core.own_losses import check_loss, make_loss
from tightknit.encoding.target_encoding.categories import MOST_OUTPUTS, output_codes
from tightknit.metrics.own_metric import MetricFunction
from tightknit.model.model import Model
from tightknit.model.recipe import Recipe
from tightknit.model.task import Head
from tightknit.runtime.checks import check_limit
from tightknit.runtime.diagnostics import InputError, option
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rows import Rows
from tightknit.tables.targets import factorized, matched_targets, read_labels
from tightknit.tasks.classification.class_weights import weighted_by_class
from tightknit.tasks.classification.decision_settings import (
    check_is_unambiguous,
    with_costs,
    with_positive,
)
from tightknit.tasks.classification.metrics import THRESHOLDED
from tightknit.tasks.classification.own_metric import probed
from tightknit.tasks.classification.positive_class import usual_positive
from tightknit.tasks.classification.settings import ClassifierSettings
from tightknit.tasks.classification.task import Classification
from tightknit.tasks.classification.threshold import choose_threshold
from tightknit.training.conflicts import Conflict
from tightknit.training.fit import Step
from tightknit.training.job import Job
from tightknit.training.task_hooks import TaskHooks


@dataclass(frozen=True)
class ClassHooks(TaskHooks[Classification]):
    """Classification's training hooks: the loss, class weights, strata and threshold."""

    settings: ClassifierSettings
    listed: Any = None  # the `classes` that `partial_fit` is given

    def new_task(self, rows: Rows) -> Classification:
        return self._with_aims(self._task_for(rows), rows)

    def warm_task(self, earlier: Model, rows: Rows) -> Classification:
        return self._with_aims(self._task_after(earlier, rows), rows)

    def _with_aims(self, task: Classification, rows: Rows) -> Classification:
        """Return the task with the user's costs and own metric."""
        task = with_costs(task, self.settings.costs)
        if not isinstance(given := self.settings.metric, MetricFunction):
            return task
        return replace(task, own_metric=probed(task, given, matched_targets(task.names, rows.y)))

    @property
    def _tunes_for_costs(self) -> bool:
        """Whether held-out rows place the costs' threshold, as they must under class weights."""
        given = self.settings
        return bool(given.costs) and (given.metric == "cost" or given.class_weight is not None)

    def _task_for(self, rows: Rows) -> Classification:
        if len(names := rows.y.names) > 1:
            return with_positive(self._task(names, np.arange(len(names))), self.settings.positive)
        labels = rows.y if self.listed is None else read_labels(self.listed, "classes")
        if len(classes := factorized(labels.values[:, 0])[0]) < 2:
            raise ValueError(
                f"y holds only one class, {classes.tolist()[0]!r}; it needs two or more."
            )
        if (task := self._task(names, classes)).is_binary:
            task = replace(task, positive=usual_positive(task, rows, labels.order or rows.y.order))
        return with_positive(task, self.settings.positive)

    def _task_after(self, earlier: Model, rows: Rows) -> Classification:
        old, values = earlier.task, rows.y.values
        assert isinstance(old, Classification)
        new = np.unique(() if old.multilabel else values[old.places(values) < 0])
        if len(new) and (new.dtype.kind in "OUS") != (old.classes.dtype.kind in "OUS"):
            raise ValueError(
                f"y has {new.tolist()[0]!r}, but the model's classes are {old.classes.tolist()}."
            )
        task = self._task(old.names, np.union1d(old.classes, new) if len(new) else old.classes)
        if not task.is_binary:
            return with_positive(task, self.settings.positive)
        task = replace(task, positive=old.positive)
        # The earlier threshold stands until another is chosen, unless its metric has been given up.
        # A distilled model has a threshold and no metric.
        keeps_metric = self.settings.metric in (*THRESHOLDED, earlier.recipe.metric)
        if task.has_threshold and (self._tunes_for_costs if old.costs else keeps_metric):
            task = replace(task, threshold=old.threshold, costs=old.costs)
        earlier.check_keeps_directions(task := with_positive(task, self.settings.positive))
        return task

    def _task(self, names: tuple[str, ...], classes: NDArray[Any]) -> Classification:
        """Return the task with a loss and an output function that suit each other."""
        given = self.settings
        usual = "logistic" if len(names) > 1 or len(classes) == 2 else "cross_entropy"
        by_output: dict[Any, str] = {None: usual, "softmax": "cross_entropy", "sigmoid": "logistic"}
        implied = by_output.get(given.output, "squared")
        name = check_loss("a Classifier's loss", given.loss or implied, CLASS_LOSSES)
        loss = make_loss(name, {"output": given.output})
        output = str(given.output or loss.output or ("sigmoid" if loss.is_own else "identity"))
        loss.check_output(output)
        return Classification(names, Head(name, output), classes)

    def prepared(self, task: Classification, rows: Rows, roles: ColumnRoles, name: str) -> Rows:
        if name == "y_val" and not task.multilabel and len(np.unique(rows.y.values)) < 2:
            raise InputError(f"{option('X_val')} has only one class, so it cannot judge the model.")
        for setting in ("threshold", "costs"):
            if getattr(self.settings, setting) is not None:
                check_is_unambiguous(task, setting, self.settings)
        if any((self.settings.monotone or {}).values()):
            check_is_unambiguous(task, "monotone", self.settings)
        if self.settings.class_weight is None or task.multilabel:  # `conflicts` refuses the pair
            return rows
        return weighted_by_class(rows, self.settings.class_weight, task)

    def target_profile(self, task: Classification, rows: Rows) -> dict[str, Any]:
        """Return the number of classes, and their balance: 1 if equal, near 0 if one is rare."""
        check_limit("classes", len(task.classes), "Are they amounts, for regression?")
        if task.multilabel:
            shares = known_means(rows.y.values)
            balance = np.mean(4 * shares * (1 - shares))
        else:
            counts = np.unique(task.indices(rows.y.values), return_counts=True)[1]
            balance = np.exp(2 * np.mean(np.log(counts / counts.mean())))
        return {"n_classes": len(task.classes), "balance": float(balance)}

    def conflicts(self, job: Job, task: Classification, recipe: Recipe) -> Iterator[Conflict]:
        given, monotone = self.settings, f"{option('monotone')} cannot be guaranteed with"
        if task.multilabel and task.head.output == "softmax":
            reason = "Softmax picks one class a row, and y has several labels"
            remedy = tuple(name for name in ("loss", "output") if getattr(given, name))
            yield Conflict("loss", "several labels", reason, remedy)
        if task.multilabel and given.class_weight is not None:
            reason = f"{option('class_weight')} needs one label a row, and y has several"
            yield Conflict("class_weight", "several labels", reason)
        if job.roles.monotone and not (task.multilabel or task.is_binary):
            reason = f"{monotone} {len(task.classes)} classes, which have no order"
            yield Conflict("monotone", "more than two classes", reason)
        for name in ("threshold", "costs"):
            if getattr(job.settings, name, None) is not None and not task.has_threshold:
                needed = "a loss that gives probabilities" if task.is_binary else "two classes"
                other = "loss" if task.is_binary else "more than two classes"
                yield Conflict(name, other, f"{option(name)} needs {needed}")
        if job.settings.metric == "cost" and not given.costs:
            yield Conflict("metric", "loss", f"{option('metric', 'cost')} needs {option('costs')}")
        # The settings of a side job, such as the linear baseline, have no costs.
        follows_costs = getattr(job.settings, "costs", None) and given.threshold is None
        has_held_out_rows = recipe.holdout_fraction or job.validation
        if follows_costs and given.class_weight is not None and not has_held_out_rows:
            reason = (
                f"Under {option('class_weight')}, the probabilities are not the real ones, so "
                f"{option('costs')} needs held-out rows to set the threshold"
            )
            yield Conflict("class_weight", "costs", reason)

    def strata(self, task: Classification, rows: Rows) -> NDArray[np.intp] | None:
        return None if task.multilabel else task.indices(rows.y.values)

    def steps_before_scoring(self, recipe: Recipe) -> list[Step]:
        if self.settings.costs:
            return [partial(choose_threshold, "cost")] if self._tunes_for_costs else []
        is_own = isinstance(self.settings.metric, MetricFunction)
        is_tuned = recipe.metric is not None and (is_own or recipe.metric in THRESHOLDED)
        return [partial(choose_threshold, str(recipe.metric))] if is_tuned else []

    def moved_outputs(
        self, old: Classification, new: Classification, values: Floats, is_bias: bool
    ) -> Floats:
        """Return the last layer's weights or biases, extended to the classes of the task `new`.

        Each added class starts with a low probability.
        """
        if len(new.classes) == len(old.classes) and new.n_outputs == values.shape[1]:
            return values
        if values.shape[1] == 1:  # the log-odds of the second class
            values = np.hstack([-values, values]) / 2
        unlikely = values.min(axis=1) - 1 if is_bias else values.mean(axis=1)
        values = np.column_stack([values, unlikely])[:, old.places(new.classes[:, None])]
        return np.diff(values) if new.n_outputs == 1 else values

    def moved_encodings(self, old: Classification, new: Classification, values: Floats) -> Floats:
        if len(old.classes) == len(new.classes) or len(old.classes) > MOST_OUTPUTS:
            return values
        values = np.hstack([-values, values]) if values.shape[1] == 1 else values
        if len(new.classes) > MOST_OUTPUTS:
            return np.asarray(values @ output_codes(old.classes) / len(old.classes) ** 0.5)
        return np.pad(values, ((0, 0), (0, 1)))[:, old.places(new.classes[:, None])]

    def distilled(
        self, teacher: Model, ours: Floats, theirs: Floats
    ) -> tuple[Classification, dict[str, float]]:
        task, facts = super().distilled(teacher, ours, theirs)
        agrees = (task.choices(ours) == task.choices(theirs)).reshape(len(ours), -1)
        facts["agreement"] = float(agrees.all(axis=1).mean())
        if task.gives_probabilities:
            gaps = task.probabilities(ours) - task.probabilities(theirs)
            facts["probability_difference"] = float(np.abs(gaps).max(axis=1).mean())
        return task, facts
