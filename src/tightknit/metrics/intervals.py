"""The scores that a model is judged by, their intervals, and the differences between two models'.

Intervals come from the jackknife. A score's replicates are its value on all the rows, and then
without each of some groups of them. Two models' are paired, since their groups are the same.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.model.decoder import Decoder
from tightknit.model.task import Regression
from tightknit.runtime.diagnostics import InputError, option

Replicates = dict[str, Floats]


class Metric(NamedTuple):
    words: str
    is_share: bool = False  # from 0 to 1
    is_gain: bool = False  # higher is better


METRICS = {
    "accuracy": Metric("accuracy", True, True),
    "label_accuracy": Metric("accuracy a label", True, True),
    "log_loss": Metric("log loss"),
    "auc": Metric("AUC", True, True),
    "average_precision": Metric("average precision", True, True),
    "precision": Metric("precision", True, True),
    "recall": Metric("recall", True, True),
    "f1": Metric("F1", True, True),
    "balanced_accuracy": Metric("balanced accuracy", True, True),
    "rmse": Metric("root mean squared error"),
    "mae": Metric("mean absolute error"),
    "r2": Metric("R²", is_gain=True),
    "quantile_loss": Metric("quantile loss"),
    "deviance": Metric("deviance"),
}
_OF_AMOUNTS = ["rmse", "mae", "r2"]
_OF_CLASSES = ["accuracy", "auc", "average_precision", "f1", "balanced_accuracy"]
_CONFIDENCE = 0.95


def check_metric(name: str, decoder: Decoder) -> None:
    """That a fit can aim for it."""
    if isinstance(decoder.task, Regression):
        suited = _OF_AMOUNTS + [str(decoder.loss.metric)] * bool(decoder.loss.metric)
    else:
        suited = _OF_CLASSES + ["log_loss"] * decoder.gives_probabilities
        suited += ["label_accuracy"] * decoder.task.multilabel
    if name in ("precision", "recall") and "f1" in suited:
        raise InputError(
            f"{option('metric', name)} alone is best when hardly any row, or every row, gets the "
            f"class. Give {option('metric', 'f1')}, or set {option('threshold')}."
        )
    if name not in suited:
        task = "regression" if isinstance(decoder.task, Regression) else "classes"
        raise InputError(
            f"{option('metric', name)} does not suit {task} under the {decoder.loss.name} loss. "
            f"Give one of {', '.join(suited)}."
        )


def main_metric(decoder: Decoder, aim: str | None, names: Any) -> str:
    """The one to judge by, of those that `names` holds."""
    preferred = aim, decoder.loss.metric, "log_loss", "rmse", "accuracy"
    return next(name for name in preferred if name and name in names)


def as_errors(name: str, values: Any) -> Any:
    """So that lower is better."""
    return 1 - values if METRICS[name].is_gain else values


def standard_error(replicates: Floats) -> float:
    if (n_groups := len(replicates) - 1) < 2 or not np.isfinite(replicates).all():
        return math.nan
    unit = np.abs(replicates).max() or 1.0  # so that no square overflows
    return float(np.std(replicates[1:] / unit) * unit * math.sqrt(n_groups - 1))


def interval(name: str, replicates: Floats, n_rows: float) -> tuple[float, float]:
    """It keeps to the score's range. A share of 0 or 1 has no spread, so `n_rows` gives it one."""
    value, error, reach = float(replicates[0]), standard_error(replicates), _reach(replicates)
    if METRICS[name].is_share:  # Wilson's, for as many trials as would give that standard error
        trials = value * (1 - value) / error**2 if not error < 1e-12 else n_rows
        pull = reach**2 / max(trials, 1e-9)
        half = math.sqrt(max(pull * value * (1 - value) + pull**2 / 4, 0.0))
        low, high = ((value + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
        return min(max(low, 0.0), value), max(min(high, 1.0), value)
    size = as_errors(name, value)
    factor = math.exp(min(reach * error / size, 50)) if size > 0 else 1.0
    low, high = sorted(as_errors(name, end) for end in (size / factor, size * factor))
    return low, high


def differences(ours: Replicates, theirs: Replicates) -> dict[str, dict[str, Any]]:
    """For each score that both have: the other's, and ours less that."""
    found: dict[str, dict[str, Any]] = {}
    for name in (name for name in ours if name in theirs):
        with np.errstate(invalid="ignore"):
            gaps = ours[name] - theirs[name]
        gap, half = float(gaps[0]), _reach(gaps) * standard_error(gaps)
        verdict = "better" if (gap > 0) == METRICS[name].is_gain else "worse"
        is_clear = abs(gap) > half + 1e-9 * abs(ours[name][0])
        found[name] = {"other": float(theirs[name][0]), "difference": gap}
        found[name] |= {"low": gap - half, "high": gap + half}
        found[name] |= {"verdict": verdict if is_clear else "within noise"}
    return found


def in_words(name: str, difference: dict[str, Any]) -> str:
    other, gap, low, high, verdict = difference.values()
    finding = f"This model is {verdict} than the other, by more than noise."
    if verdict == "within noise":
        finding = "The difference between the two models is within noise."
    return (
        f"{finding} Its {METRICS[name].words} is {other + gap:.4g} against {other:.4g}, and the "
        f"{_CONFIDENCE:.0%} interval of the difference is {low:+.3g} to {high:+.3g}."
    )


def _reach(replicates: Floats) -> float:
    """Of an interval, in standard errors."""
    return float(scipy.special.stdtrit(len(replicates) - 2, (1 + _CONFIDENCE) / 2))
