"""The report's sections on classes: ROC curves, calibration, confusion and thresholds."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.metrics.intervals import Scores
from tightknit.report import plots
from tightknit.report.outcomes import Outcomes
from tightknit.report.task_report import TaskReport
from tightknit.report.verdict import top_tenth
from tightknit.runtime.wording import percent, shown
from tightknit.tables.kinds import label_of
from tightknit.tasks.classification.costs import Costs

if TYPE_CHECKING:
    from tightknit.tasks.classification.task import Classification

_MOST_CLASSES = 30


@dataclass(frozen=True)
class ClassReport(TaskReport):
    pools_outputs = True
    erring = "is wrong most often"

    task: "Classification"

    @property
    def _shown(self) -> list[int] | slice:
        """The columns of the classes that the report is about: of two, the positive one."""
        return [self.task.positive] if self.task.is_binary else slice(None)

    def expected(self, scores: Floats) -> Floats:
        """Return each class's probability or, if the loss gives none, its decision value.

        In binary classification, only the positive class's column is returned.
        """
        if not self.task.gives_probabilities:
            return self.task.explained(scores)
        return np.exp(self.task.log_probabilities(scores))[:, self._shown]

    def subject(self, output: int) -> str:
        kind = "chance of" if self.task.gives_probabilities else "score for"
        return f"{kind} “{self.task.output_names[output]}”"

    def outcomes(self, evaluation: Evaluation) -> Outcomes:
        task, truth, scores = self.task, evaluation.truth, evaluation.scores
        differ = (evaluation.predictions(scores).values != truth) & ~np.isnan(truth)
        is_wrong = differ.reshape(len(truth), -1).any(axis=1)
        actual = truth if task.multilabel else truth[:, None] == np.arange(len(task.classes))
        happened = actual[:, self._shown].astype(float)
        return Outcomes(self.expected(scores), happened, 1.0 * is_wrong, evaluation.weights)

    def findings(self, ours: Scores, constant: Scores, pooled: Outcomes) -> list[str]:
        # At a low threshold, the baseline flags every row, and the other answer may be better.
        single = max(constant["accuracy"], self.task.is_binary * (1 - constant["accuracy"]))
        accuracy = (
            f"It is right on {ours['accuracy']:.1%} of the rows, where the best single answer is "
            f"right on {single:.1%}."
        )
        if not self.task.is_binary:
            return [accuracy]
        name = f"“{self.task.output_names[0]}”"
        recall = f"It finds {ours['recall']:.0%} of the rows that are {name}"
        if ours["recall"] > 0:
            recall += f", and {ours['precision']:.0%} of those that it calls so are"
        # Under costs, the model gives up accuracy on purpose.
        first = _about_costs(self.task.costs, ours, pooled) if self.task.costs else accuracy
        return [first, f"{recall}.", *top_tenth(pooled, "the rows", f"those that are {name}")]

    def sections(self, evaluation: Evaluation, outcomes: Outcomes) -> dict[str, Any]:
        task, pooled = self.task, outcomes.pooled(outcomes.actual.shape[1])
        drawn = [plots.roc(outcomes.actual, outcomes.predicted, outcomes.weights)]
        drawn += [plots.calibration(pooled)] if task.gives_probabilities else []
        threshold = (task.threshold or 0.5) if task.has_threshold else None
        choices = evaluation.predictions(evaluation.scores).values
        return {
            "plots": [plot for plot in drawn if plot],
            "confusion": _confusion(task, evaluation.truth, choices),
            "thresholds": _thresholds(pooled, threshold, task.costs),
            "positive": task.output_names[0] if task.is_binary else None,
            "has_odds": task.gives_probabilities,
        }


def _about_costs(costs: Costs, ours: Scores, pooled: Outcomes) -> str:
    extremes = pooled.at_thresholds(np.array([np.inf, -np.inf]))
    none, every = map(shown, (extremes.total_costs(*costs) / extremes.n_rows).tolist())
    return (
        f"If a false alarm costs {shown(costs[0])} and a missed case costs {shown(costs[1])}, its "
        f"mistakes cost {shown(ours['cost'])} for each row, on average. Flagging no row would cost "
        f"{none}, and flagging every row {every}."
    )


def _confusion(task: "Classification", truth: Any, choices: Any) -> dict[str, Any]:
    """Return the confusion matrix, as data for the report's HTML template.

    It covers the 30 commonest classes. A multilabel task gets a row of four counts for each of its
    first 30 labels.
    """
    if task.multilabel:
        heads, names = ["no, rightly", "false alarm", "missed", "yes, rightly"], list(task.names)
        counts = np.equal.outer(2 * truth + choices, np.arange(4)).sum(axis=0)
    else:
        n_classes = len(task.classes)
        order = np.argsort(-np.bincount(truth, minlength=n_classes), kind="stable")
        commonest = np.sort(order[:_MOST_CLASSES])
        heads = names = [label_of(label) for label in task.classes[commonest]]
        rows = [np.bincount(choices[truth == i], minlength=n_classes) for i in commonest]
        counts = np.array(rows)[:, commonest]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cells = np.dstack([counts, shares]).tolist()
    confusion = {"heads": heads, "rows": list(zip(names, cells, strict=True))[:_MOST_CLASSES]}
    return confusion | {"is_multilabel": task.multilabel, "n_classes": len(task.classes)}


def _thresholds(pooled: Outcomes, threshold: float | None, costs: Costs | None) -> dict[str, Any]:
    """Return plots and a table of the classifier's performance at several decision thresholds.

    The table's thresholds are quantiles of the predictions, so they suit a rare class too.
    """
    cuts = np.quantile(pooled.predicted, [0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.25])
    chosen = [] if threshold is None else [threshold]
    listed = np.unique([*(float(f"{cut:.2g}") for cut in cuts), *chosen])[::-1]
    grid = np.linspace(pooled.predicted.min(), pooled.predicted.max(), 200)
    curves, table = pooled.at_thresholds(grid), pooled.at_thresholds(listed)
    drawn = [plots.by_threshold(grid, *curves.precisions_and_recalls(), threshold)]
    precisions, recalls = table.precisions_and_recalls()
    columns = {
        "threshold": map(shown, listed.tolist()),
        "flagged": map(_count, table.flagged),
        "share": map(percent, table.flagged / table.n_rows),
        "found": map(_count, table.found),
        "false alarms": map(_count, table.false_alarms),
        "missed": map(_count, table.missed),
        "precision": map(percent, precisions),
        "recall": map(percent, recalls),
    }
    if costs:
        means, totals = curves.total_costs(*costs) / curves.n_rows, table.total_costs(*costs)
        drawn.append(plots.cost_by_threshold(grid, means, threshold))
        # They come next to the threshold, where a narrow screen shows them without scrolling.
        priced = {"mean cost": map(shown, (totals / table.n_rows).tolist())}
        priced["total cost"] = map(_count, totals)
        columns = {"threshold": columns["threshold"]} | priced | columns
    return {
        "plots": drawn,
        "heads": list(columns),
        "rows": list(zip(listed == threshold, zip(*columns.values(), strict=True), strict=True)),
        "has_chosen": threshold is not None,
        "is_weighted": bool((pooled.weights != 1).any()),
    }


def _count(value: float) -> str:
    """Return a sum of weights as text, in full if it is large or whole."""
    is_plain = value >= 100 or abs(value - round(value)) < 1e-9
    return f"{round(value):,}" if is_plain else f"{value:.3g}"
