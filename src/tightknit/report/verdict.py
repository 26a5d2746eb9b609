"""The report's opening: how good a model is, in plain words."""

import numpy as np

from tightknit.metrics.accumulator import MetricAccumulator
from tightknit.metrics.intervals import METRICS, as_errors, differences, main_metric
from tightknit.model.model import Model, Scores
from tightknit.model.task import Classification
from tightknit.report.description import output_names, shown
from tightknit.report.outcomes import Outcomes

_HEADLINES = {
    "better": "The model clearly beats giving every row the same answer.",
    "within noise": "The model cannot be shown to beat giving every row the same answer.",
    "worse": "The model is worse than giving every row the same answer. Do not use it.",
}


def headline(model: Model, tallies: dict[str, MetricAccumulator]) -> str:
    found = differences(*(tallies[name].replicates() for name in ("network", "constant")))
    return _HEADLINES[found[main_metric(model.decoder, model.recipe.metric, found)]["verdict"]]


def findings(model: Model, results: dict[str, Scores], outcomes: Outcomes) -> list[str]:
    """`outcomes` are pooled."""
    ours, constant = results["network"], results["constant"]
    has_classes = isinstance(model.task, Classification)
    said = _of_classes(model, ours, constant) if has_classes else _of_amounts(model, ours, constant)
    (_, predicted), (top, total) = outcomes.gains([0.1, 1])
    if total > 0 and outcomes.actual.min() >= 0 and (model.decoder.is_binary or not has_classes):
        what = "the rows" if model.recipe.style.exposure is None else "the exposure"
        name = output_names(model)[0] if has_classes else model.task.names[0]
        said.append(
            f"The tenth of {what} that it ranks highest holds {top / total:.0%} of "
            f"{'those that are' if has_classes else 'the total of'} “{name}”: "
            f"{10 * top / total:.1f} times what a random tenth would."
        )
        if not (has_classes or model.loss.quantiles):
            said.append(f"Its predictions add up to {predicted / total:.1%} of the actual total.")
    return said + _beside_a_linear_model(model)


def _of_classes(model: Model, ours: Scores, constant: Scores) -> list[str]:
    said = [
        f"It is right on {ours['accuracy']:.1%} of the rows, where the best single answer is right "
        f"on {constant['accuracy']:.1%}."
    ]
    if model.decoder.is_binary:
        name = output_names(model)[0]
        precision = f", and {ours['precision']:.0%} of those that it calls so are"
        said.append(
            f"It finds {ours['recall']:.0%} of the rows that are “{name}”"
            f"{precision * (ours['recall'] > 0)}."
        )
    return said


def _of_amounts(model: Model, ours: Scores, constant: Scores) -> list[str]:
    name = "deviance" if "deviance" in ours else "mae"
    miss = (
        "Its deviance, which is the error for such totals, is"
        if name == "deviance"
        else "On average it misses by"
    )
    return [
        f"{miss} {shown(ours[name])}, against {shown(constant[name])} for the best single answer."
    ]


def _beside_a_linear_model(model: Model) -> list[str]:
    if not (linear := model.held_out_scores.get("linear")):
        return []
    ours = model.held_out_scores["network"]
    name = main_metric(model.decoder, model.recipe.metric, linear)
    if not np.isfinite(gap := as_errors(name, linear[name]) - as_errors(name, ours[name])):
        return []
    how = "worse" if gap > 0 else "no worse"
    return [
        f"On the rows held out in training, a linear model does {how}: "
        f"its {METRICS[name].words} is {shown(linear[name])}, against {shown(ours[name])}."
    ]
