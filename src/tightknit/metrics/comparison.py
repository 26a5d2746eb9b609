"""The paired comparison of two models' scores on the same rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tightknit.metrics.intervals import CONFIDENCE, Metric, Replicates, standard_error, t_quantile


class ModelNames(NamedTuple):
    """What the user calls the model and its rival. None means "this model" and "the other"."""

    ours: str | None = None
    theirs: str | None = None

    def fill(self, template: str) -> str:
        """Put the names in for `{ours}` and `{theirs}`, or `{Ours}` and `{Theirs}` at the start."""
        ours, theirs = self.ours or "this model", self.theirs or "the other"
        first = {"Ours": self.ours or "This model", "Theirs": self.theirs or "The other"}
        return template.format(ours=ours, theirs=theirs, **first)


def differences(
    ours: Replicates, theirs: Replicates, metrics: Mapping[str, Metric]
) -> dict[str, dict[str, Any]]:
    """Return, for each shared metric, the other model's score, the difference and a verdict."""
    found: dict[str, dict[str, Any]] = {}
    for name in (name for name in ours if name in theirs):
        with np.errstate(invalid="ignore"):
            gaps = ours[name] - theirs[name]
        gap, half = float(gaps[0]), t_quantile(gaps) * standard_error(gaps)
        verdict = "better" if (gap > 0) == metrics[name].is_gain else "worse"
        is_clear = abs(gap) > half + 1e-9 * abs(ours[name][0])
        found[name] = {"other": float(theirs[name][0]), "difference": gap}
        found[name] |= {"low": gap - half, "high": gap + half}
        found[name] |= {"verdict": verdict if is_clear else "within noise"}
    return found


def in_words(metric: Metric, difference: dict[str, Any], names: ModelNames) -> str:
    """Describe the difference between two models on one metric, in two sentences for the user."""
    other, gap, low, high, verdict = difference.values()
    finding, whose = f"{{Ours}} is {verdict} than {{theirs}}, by more than noise.", "Its"
    if verdict == "within noise":
        both = "{ours} and {theirs}" if any(names) else "the two models"
        finding = f"The difference between {both} is within noise."
        whose = "The former's" if any(names) else whose
    return (
        f"{names.fill(finding)} {whose} {metric.words} is {other + gap:.4g} against {other:.4g}, "
        f"and the {CONFIDENCE:.0%} interval of the difference is {low:+.3g} to {high:+.3g}."
    )
