"""The report's opening: how good a model is, in plain words."""

import numpy as np

from tightknit.metrics.accumulator import MetricAccumulator
from tightknit.metrics.comparison import differences
from tightknit.metrics.intervals import Metric, Scores
from tightknit.model.model import Model
from tightknit.report.outcomes import Outcomes
from tightknit.runtime.wording import shown

_HEADLINES = {
    "better": "{} clearly beats giving every row the same answer.",
    "within noise": "{} cannot be shown to beat giving every row the same answer.",
    "worse": "{} is worse than giving every row the same answer. Do not use it.",
}


def headline(model: Model, accumulators: dict[str, MetricAccumulator], name: str | None) -> str:
    """Return a sentence on whether the model beats a constant prediction."""
    ours, constant = (accumulators[name].replicates() for name in ("network", "constant"))
    found = differences(ours, constant, model.task.all_metrics)
    verdict = found[model.task.main_metric(model.recipe.metric, found)]["verdict"]
    return _HEADLINES[verdict].format(name or "The model")


def own_scores(own: list[Metric], ours: Scores, constant: Scores) -> list[str]:
    """Return a sentence on each of the user's own metrics that was scored."""
    return [
        f"Its {name} is {shown(ours[name])}, against {shown(constant[name])} for the best single "
        "answer."
        for name in (metric.words for metric in own)
        if name in ours
    ]


def top_tenth(pooled: Outcomes, whole: str, wanted: str) -> list[str]:
    """Return a sentence on the lift in the top decile of predictions, in a list.

    `whole` and `wanted` are phrases for the sentence, such as "the rows" and "those that are spam".
    The list is empty if any actual value is negative, or all are zero.
    """
    top, total = pooled.gains([0.1, 1])[1]
    if not (total > 0 and pooled.actual.min() >= 0):
        return []
    return [
        f"The tenth of {whole} that it ranks highest holds {top / total:.0%} of {wanted}: "
        f"{10 * top / total:.1f} times what a random tenth would."
    ]


def beside_a_linear_model(model: Model) -> list[str]:
    """Return a sentence on how the linear baseline did, in a list.

    The list is empty if no such baseline was scored, or if its metric or the model's is not finite.
    """
    if not (linear := model.held_out_scores.get("linear")):
        return []
    ours = model.held_out_scores["network"]
    name = model.task.main_metric(model.recipe.metric, linear)
    metric = model.task.all_metrics[name]
    if not np.isfinite(gap := metric.as_error(linear[name]) - metric.as_error(ours[name])):
        return []
    how = "worse" if gap > 0 else "no worse"
    return [
        f"On the rows held out in training, a linear model does {how}: "
        f"its {metric.words} is {shown(linear[name])}, against {shown(ours[name])}."
    ]
