"""The paired comparison of two models' scores on the same rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tightknit.metrics.intervals import CONFIDENCE, Metric, Replicates, standard_error, t_quantile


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


def in_words(metric: Metric, difference: dict[str, Any]) -> str:
    """Describe the difference between two models on one metric, in two sentences for the user."""
    other, gap, low, high, verdict = difference.values()
    finding = f"This model is {verdict} than the other, by more than noise."
    if verdict == "within noise":
        finding = "The difference between the two models is within noise."
    return (
        f"{finding} Its {metric.words} is {other + gap:.4g} against {other:.4g}, and the "
        f"{CONFIDENCE:.0%} interval of the difference is {low:+.3g} to {high:+.3g}."
    )
