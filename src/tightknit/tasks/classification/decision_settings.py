"""Applying the settings `positive`, `costs` and `threshold` to a classification task."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from tightknit.runtime.diagnostics import InputError, advice, option
from tightknit.tables.kinds import label_of, without_zeros
from tightknit.tasks.classification.costs import break_even, check_costs
from tightknit.tasks.classification.settings import check_threshold

if TYPE_CHECKING:
    from tightknit.tasks.classification.task import Classification

TaskT = TypeVar("TaskT", bound="Classification")
_POSITIVE = option("positive")


def with_threshold_of(fitted: TaskT, settings: Any) -> TaskT:
    """Return a fitted task with the threshold in `settings`, or else the one that its costs set."""
    task = _with_costs_of(fitted, settings)
    if (given := getattr(settings, "threshold", None)) is None:
        return task
    check_has_threshold(task, "threshold")
    check_is_unambiguous(task, "threshold", settings)
    return replace(task, threshold=check_threshold("threshold", given))


def with_costs(task: TaskT, given: Any) -> TaskT:
    """Return the task with the setting `costs`, and with the threshold that follows from them.

    If the costs keep their ratio, so does the threshold, which may have been tuned.
    """
    costs = None if given is None else tuple(check_costs("costs", given).values())
    if costs == task.costs:
        return task
    threshold = break_even(costs) if costs else None
    is_kept = task.costs and threshold and math.isclose(threshold, break_even(task.costs))
    return replace(task, costs=costs, threshold=task.threshold if is_kept else threshold)


def is_tuned_for_costs(task: TaskT) -> bool:
    return task.costs is not None and task.threshold != break_even(task.costs)


def _with_costs_of(fitted: TaskT, settings: Any) -> TaskT:
    """Return a fitted task with the costs in `settings`, if it can follow them."""
    if (task := with_costs(fitted, getattr(settings, "costs", None))) is fitted or not task.costs:
        return task
    check_has_threshold(task, "costs")
    check_is_unambiguous(task, "costs", settings)
    is_moved = task.threshold != fitted.threshold and settings.threshold is None
    if is_moved and settings.class_weight is not None:
        raise InputError(
            f"Under {option('class_weight')}, the probabilities are not the real ones, so new "
            f"{option('costs')} cannot set the threshold. Train with these costs, or give "
            f"{option('threshold', ...)} too."
        )
    return task


def with_positive(task: TaskT, label: Any) -> TaskT:
    """Return the task with `label`, unless that is None, as its positive class.

    Any threshold and costs are converted, so that the same rows get the same classes.
    """
    if label is None:
        return task
    if not task.is_binary:
        raise InputError(f"{_POSITIVE} needs two classes, and one label a row.")
    classes = task.plain_classes
    found = [i for i in (0, 1) if np.isscalar(label) and classes[i] == label]
    # A flag gives text, such as "true" or "1.0".
    wanted, *spelled = (without_zeros(label_of(each)).lower() for each in (label, *classes))
    if len(found := found or [i for i in (0, 1) if spelled[i] == wanted]) != 1:
        raise InputError(f"{_POSITIVE} names {label!r}, but the classes are {classes}.")
    if found[0] == task.positive:
        return task
    threshold, costs = task.threshold and 1 - task.threshold, task.costs and task.costs[::-1]
    return replace(task, positive=found[0], threshold=threshold, costs=costs)


def check_is_unambiguous(task: TaskT, name: str, settings: Any) -> None:
    """Raise an error if the setting `name` could be meant for either class.

    That is so if the first class was chosen as the positive one, since scikit-learn's
    conventions, and programs that follow them, take the second.
    """
    if task.positive == 0 and getattr(settings, "positive", None) is None:
        first, second = (advice("positive", label) for label in task.plain_classes)
        raise InputError(
            f"{option(name)} could be about either class. Give {first} for the one that this "
            f"table suggests, or {second} for the second in sorted order."
        )


def check_has_threshold(task: TaskT, name: str) -> None:
    if not task.has_threshold:
        needed = "a loss that gives probabilities" if task.is_binary else "two classes"
        raise InputError(f"{option(name)} needs {needed}.")
