"""The settings that only `Classifier` has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from tightknit.model.settings import Settings
from tightknit.runtime.checks import check_number
from tightknit.runtime.diagnostics import suggestion
from tightknit.runtime.settings import listed, setting
from tightknit.tasks.classification.costs import check_costs, parse_costs

check_threshold = partial(check_number, below=1)


def _parse_class_weight(text: str) -> str | dict[str, float]:
    def pair(part: str) -> tuple[str, float]:
        label, weight = part.rsplit("=", 1)
        return label.strip(), float(weight)

    return text if text == "balanced" else dict(listed(pair, "yes=5,no=1, or balanced")(text))


# fmt: off
@dataclass(repr=False, eq=False, kw_only=True)
class ClassifierSettings(Settings):
    class_weight: dict[Any, float] | str | None = setting(
        None, "balanced|A=X,B=X", "Each class's weight.", None, _parse_class_weight, scope="run")
    positive: Any = setting(
        None, "CLASS", "The class that scores, thresholds, directions and reasons are about.",
        scope="run")
    threshold: float | None = setting(
        None, "P", "The probability from which the positive class is predicted.", check_threshold,
        float, scope="run")
    costs: Mapping[str, float] | None = setting(
        None, "false_positive=X,false_negative=X",
        "What each kind of mistake costs, which sets the threshold.", check_costs, parse_costs,
        scope="run")
# fmt: on


def with_classes_as_keys(flags: dict[str, Any], estimator: Any, y: Any) -> dict[str, Any]:
    """Return the flags with the string keys of `--class-weight` converted to class labels."""
    from tightknit.tables.kinds import label_of, without_zeros

    if not isinstance(weights := flags.get("class_weight"), dict):
        return flags
    labels = set((estimator.classes_ if y is None else y).ravel().tolist())
    classes = {label_of(label): label for label in labels}
    if all(isinstance(label, bool) for label in labels):
        classes = {"true": True, "false": False}
        weights = {label.lower(): weight for label, weight in weights.items()}
    weights = {k if k in classes else without_zeros(k): weight for k, weight in weights.items()}
    for label in weights:
        if label not in classes:
            raise ValueError(
                f"--class-weight names {label!r}, which is not a class."
                + suggestion(label, classes)
            )
    return flags | {"class_weight": {classes[label]: weight for label, weight in weights.items()}}
