"""The plots in the HTML report.

Text from the user's data, such as column names, goes in the surrounding HTML and not in a plot.
"""

import base64
import io
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import auc, roc_curve

from tightknit.core.arrays import Floats
from tightknit.encoding.dates.calendar import YEAR
from tightknit.report.outcomes import Outcomes

BLUE, ORANGE, GRAY, INK = "#2b6cb0", "#dd6b20", "#a0aec0", "#2d3748"
_MOST_POINTS = 1500
_MOST_CURVES = 30


class Plot(NamedTuple):
    title: str
    caption: str
    address: str  # a data: URL


def learning_curves(history: Floats) -> Plot:
    axes = new_axes("epoch", "loss")
    for member in np.unique(history[:, 0])[:_MOST_CURVES]:
        epochs, training, held_out = history[history[:, 0] == member, 1:4].T
        for values, color, name in ((training, BLUE, "training"), (held_out, ORANGE, "held out")):
            if not np.isnan(values).all():
                style = {"color": color, "lw": 1, "alpha": 0.7, "marker": "." * (len(epochs) < 5)}
                axes.plot(epochs, values, label=None if member else name, **style)
    if len(history):
        axes.legend()
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        suits_log = np.nanmin(history[:, 2:4]) > np.nanmax(history[:, 2:4]) / 1e30 > 0
        if suits_log and np.ptp(np.log10(history[:, 2])) > 1.5:
            axes.set_yscale("log")
    caption = "A line for each member. Each keeps the weights from its best held-out loss."
    return finished(axes, "Learning curves", caption)


def roc(happened: Floats, evidence: Floats, weights: Floats) -> Plot | None:
    """Plot one-vs-rest ROC curves, or return None if no class has both positives and negatives.

    `happened` has the true classes as 0, 1 or NaN, and `evidence` the scores, both (rows, classes).
    """
    axes, areas = new_axes("false positive rate", "true positive rate"), list[float]()
    for truth, values in zip(happened.T, evidence.T, strict=True):
        if (truth == 0).any() and (truth == 1).any():
            rows = ~np.isnan(truth)
            false, true, _ = roc_curve(truth[rows], values[rows], sample_weight=weights[rows])
            areas.append(auc(false, true))
            if len(areas) <= _MOST_CURVES:
                axes.plot(false, true, color=BLUE, lw=1.3, alpha=1 if len(happened.T) < 4 else 0.5)
    if not areas:
        return None
    axes.plot([0, 1], [0, 1], "--", color=GRAY)
    each = "A line for each class against the rest. The mean area" if len(areas) > 1 else "The area"
    return finished(axes, "ROC", f"{each} under the curve is {np.mean(areas):.3f}; chance is 0.5.")


def lift(predicted: Floats, actual: Floats) -> Plot:
    """Plot the mean predicted and actual values by decile, from the highest predictions down."""
    axes, tenths = new_axes("tenths, from the highest prediction", "mean"), np.arange(1, 11)
    axes.bar(tenths, actual, color=BLUE, label="actual")
    axes.plot(tenths, predicted, "o", color=ORANGE, label="predicted")
    axes.axhline(actual.mean(), ls="--", color=GRAY, label="all rows")
    axes.set_xticks(tenths)
    axes.legend()
    caption = (
        "Steep bars mean that the model tells rows apart. Honest predictions sit on their bars."
    )
    return finished(axes, "Lift", caption)


def gains(shares: Floats, found: Floats) -> Plot:
    """Plot the cumulative gains curve.

    For each top fraction of the rows in `shares`, ranked by prediction, `found` is the fraction of
    the target's total that those rows hold.
    """
    axes = new_axes("share taken, from the highest prediction", "share of the total found")
    axes.plot(shares, found, color=BLUE)
    axes.plot([0, 1], [0, 1], "--", color=GRAY)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    half = shares[np.argmax(found >= 0.5)]
    return finished(axes, "Gains", f"The top {half:.0%} hold half of the total. Chance is dashed.")


def by_threshold(cuts: Floats, precisions: Floats, recalls: Floats, chosen: float | None) -> Plot:
    axes = new_axes("threshold", "")
    axes.plot(cuts, precisions, color=BLUE, label="precision")
    axes.plot(cuts, recalls, color=ORANGE, label="recall")
    if chosen is not None:
        axes.axvline(chosen, ls="--", color=GRAY, label="in use")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()
    caption = "Precision is how often a flag is right. Recall is how many of the cases get a flag."
    return finished(axes, "Precision and recall", caption)


def cost_by_threshold(cuts: Floats, costs: Floats, chosen: float | None) -> Plot:
    axes = new_axes("threshold", "mean cost")
    axes.plot(cuts, costs, color=BLUE)
    if chosen is not None:
        axes.axvline(chosen, ls="--", color=GRAY, label="in use")
        axes.legend()
    axes.set_ylim(bottom=0)
    caption = "The lowest point on these rows is partly luck, so a threshold near it is as good."
    return finished(axes, "Cost", caption)


def effect(title: str, caption: str, values: Floats, means: Floats, are_dates: bool) -> Plot:
    """Plot the partial dependence of the prediction on one numeric or date column."""
    axes = new_axes("", "")
    if are_dates:  # as years, since matplotlib's dates have a narrower range than a column's
        values = 1970 + values / YEAR
        axes.set_xlabel("year")
    axes.plot(values, means, ".-", color=BLUE)
    axes.ticklabel_format(useOffset=False)
    return finished(axes, title, caption)


def calibration(pooled: Outcomes) -> Plot:
    bins = np.minimum(pooled.predicted * 10, 9).astype(int)
    counts, said, seen = (
        np.bincount(bins, pooled.weights * values)[np.unique(bins)]
        for values in (1, pooled.predicted, pooled.actual)
    )
    axes = new_axes("predicted probability", "share that came true")
    axes.plot([0, 1], [0, 1], "--", color=GRAY)
    axes.scatter(said / counts, seen / counts, 8 + 150 * (counts / counts.max()) ** 0.5, BLUE)
    caption = "Honest probabilities lie on the diagonal. A larger dot stands for more predictions."
    return finished(axes, "Calibration", caption)


def against_actual(name: str, truth: Floats, predicted: Floats) -> list[Plot]:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(truth)))[:_MOST_POINTS]
    if not len(rows):
        return []
    truth, predicted = truth[rows], predicted[rows]
    dots = {"marker": ".", "ls": "", "color": BLUE, "alpha": 0.4, "mew": 0}
    both, residuals = new_axes("actual", "predicted"), new_axes("predicted", "actual - predicted")
    both.plot(truth, predicted, **dots)
    both.axline((np.median(truth),) * 2, slope=1, ls="--", color=GRAY)
    residuals.plot(predicted, truth - predicted, **dots)
    residuals.axhline(0, ls="--", color=GRAY)
    caption = "Each dot shows one row's target. Exact predictions lie on the line."
    return [
        finished(both, f"Predicted against actual: {name}", caption),
        finished(residuals, f"Residuals: {name}", "A trend here is something that was missed."),
    ]


def new_axes(horizontal: str, vertical: str) -> Any:
    axes = Figure((4.2, 3.2), layout="constrained").subplots()
    axes.set(xlabel=horizontal, ylabel=vertical)
    axes.ticklabel_format(scilimits=(-3, 5))
    axes.locator_params(nbins=6)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def finished(axes: Any, title: str, caption: str) -> Plot:
    """Render the figure as SVG, and return it as a `Plot`."""
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "tightknit"}):  # so that the same model gives the same page
        axes.figure.savefig(file, format="svg", metadata={"Date": None})
    address = f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}"
    return Plot(title, caption, address)
