"""The HTML report's sections for survival: predicted against observed curves, by group of risk."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.metrics.intervals import Scores
from tightknit.report import plots
from tightknit.report.outcomes import Outcomes
from tightknit.report.task_report import TaskReport
from tightknit.runtime.wording import shown
from tightknit.tables.disclosure import with_stand_ins
from tightknit.tasks.survival.kaplan_meier import RiskSets
from tightknit.tasks.survival.metrics import brier_times, censoring_weights

if TYPE_CHECKING:
    from tightknit.tasks.survival.task import Survival

_COLOURS = plots.BLUE, "#38a169", "#d69e2e", "#c53030"  # from the lowest risk to the highest
_ROWS_A_GROUP, _LEAST_AT_RISK, _N_POINTS = 25, 5, 200


@dataclass(frozen=True)
class SurvivalReport(TaskReport):
    """The report of a survival model. Its shared sections are about the event by one `horizon`."""

    pools_outputs = False
    erring = "misses by most"
    explained_as = "its risk score"

    task: "Survival"
    horizon: float = 0.0

    def about(self, evaluation: Evaluation) -> "SurvivalReport":
        """Return the report whose horizon is the median time of these rows' events, rounded."""
        durations, events = evaluation.truth.T
        if not events.any():
            raise ValueError("A report needs rows of which some have had the event.")
        safe = with_stand_ins(durations[:, None])[events == 1]
        middle = float(f"{np.quantile(safe, 0.5, method='higher'):.2g}")
        end = min(self.task.timeline.end, cast("Survival", evaluation.model.task).timeline.end)
        return SurvivalReport(self.model, self.task, min(max(middle, 0.0), end))

    def expected(self, scores: Floats) -> Floats:
        return 1 - self.task.survival(scores, np.array([self.horizon]))

    def subject(self, output: int) -> str:
        return f"chance of the event by time {self.horizon:g}"

    def outcomes(self, evaluation: Evaluation) -> Outcomes:
        """Return the outcomes at the horizon, with the rows that were censored by then left out.

        The others are weighted to stand for them. A row that is left out has next to no weight.
        """
        truth, weights = evaluation.truth, evaluation.weights
        factors = censoring_weights(truth, weights, np.array([self.horizon]))[:, 0]
        predicted = self.expected(evaluation.scores)
        happened = (truth[:, :1] <= self.horizon) * truth[:, 1:]
        misses = np.square(predicted - happened)[:, 0]
        return Outcomes(predicted, happened, misses, weights * np.maximum(factors, 1e-9))

    def findings(self, ours: Scores, constant: Scores, pooled: Outcomes) -> list[str]:
        said = []
        if np.isfinite(concordance := ours["concordance"]):
            said.append(
                f"Of two rows, it gives the higher risk to the one whose event comes first "
                f"{concordance:.0%} of the time. Guesses would be right half of the time."
            )
        if np.isfinite(error := ours["integrated_brier"]):
            said.append(
                f"The error of its curves, the integrated Brier score, is {shown(error)}, against "
                f"{shown(constant['integrated_brier'])} for one Kaplan-Meier curve for all rows."
            )
        return [*said, f"It knows nothing of the time after {self.task.timeline.end:.4g}."]

    def sections(self, evaluation: Evaluation, outcomes: Outcomes) -> dict[str, Any]:
        drawn = [self._by_risk(evaluation), *self._errors(evaluation)]
        calibration = plots.calibration(outcomes.pooled(1))
        calibration = calibration._replace(title=f"Calibration of the {self.subject(0)}")
        return {"opening": ("Survival curves", drawn), "plots": [calibration]}

    def _by_risk(self, evaluation: Evaluation) -> plots.Plot:
        scores, truth, weights = evaluation.scores, evaluation.truth, evaluation.weights
        times = np.linspace(0, min(self.task.timeline.end, truth[:, 0].max()), _N_POINTS)
        n_groups = int(np.clip(len(truth) // _ROWS_A_GROUP, 1, len(_COLOURS)))
        groups = np.array_split(np.argsort(self.task.predict(scores), kind="stable"), n_groups)
        colours = np.array(_COLOURS)[np.linspace(0, len(_COLOURS) - 1, n_groups).astype(int)]
        axes = plots.new_axes("time", "share with no event yet")
        for rows, colour in zip(groups, colours, strict=True):
            own = times[times <= np.sort(truth[rows, 0])[-min(_LEAST_AT_RISK, len(rows))]]
            observed = RiskSets.of(truth[rows], weights[rows]).survival(own)
            predicted = np.average(self.task.survival(scores[rows], own), 0, weights[rows])
            axes.plot(own, observed, color=colour, lw=1, drawstyle="steps-post")
            axes.plot(own, predicted, "--", color=colour, lw=1.6)
        styles = [Line2D([], [], color=plots.INK, ls=style) for style in ("-", "--")]
        axes.figure.legend(styles, ["observed", "predicted"], loc="outside upper right", ncols=2)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        caption = (
            "The rows are in equal groups, from the lowest risk in blue to the highest in red. A "
            "group's mean predicted curve should follow its observed Kaplan-Meier curve. Each ends "
            f"when fewer than {_LEAST_AT_RISK} rows are left."
        )
        return plots.finished(axes, "Predicted and observed, by group of risk", caption)

    def _errors(self, evaluation: Evaluation) -> list[plots.Plot]:
        truth, weights = evaluation.truth, evaluation.weights
        if len(times := brier_times(truth, self.task.timeline.end)) < 2:
            return []
        factors = censoring_weights(truth, weights, times)
        axes = plots.new_axes("time", "Brier score")
        for scores, colour, name in (
            (evaluation.scores, plots.BLUE, "the model"),
            (self.model.constant_scores[None], plots.GRAY, "Kaplan-Meier"),
        ):
            errors = np.square((truth[:, :1] > times) - self.task.survival(scores, times)) * factors
            axes.plot(times, np.average(errors, 0, weights), color=colour, label=name)
        axes.legend()
        caption = "The squared error of the chance of lasting past each time. Lower is better."
        return [plots.finished(axes, "Error over time", caption)]
