"""The HTML report's sections for regression: predicted against actual values, and residuals."""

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
from tightknit.runtime.wording import shown
from tightknit.tasks.regression.metrics import middle_quantile

if TYPE_CHECKING:
    from tightknit.tasks.regression.task import Regression

_MOST_TARGETS = 6


@dataclass(frozen=True)
class RealReport(TaskReport):
    pools_outputs = False
    erring = "misses by most"

    task: "Regression"

    def expected(self, scores: Floats) -> Floats:
        """Return a point prediction for each row and target, per unit of any exposure.

        A quantile model gives its quantile nearest the median.
        """
        return self.task.predictions(scores).values[:, :, self.explained_output(0)]

    def explained_output(self, output: int) -> int:
        return output + middle_quantile(self.task.loss.quantiles)

    def subject(self, output: int) -> str:
        exposure, columns = self.model.roles.exposure, list(self.model.encoder.schema.by_name())
        unit = "" if exposure is None else f" per unit of {columns[exposure]}"
        return self.task.names[output] + unit

    def outcomes(self, evaluation: Evaluation) -> Outcomes:
        predicted = self.expected(evaluation.scores)
        truth, weights = evaluation.truth, evaluation.weights
        if (exposures := evaluation.exposures) is not None:
            truth, weights = truth / exposures[:, None], weights * exposures
        return Outcomes(predicted, truth, np.nanmean(np.abs(predicted - truth), axis=1), weights)

    def findings(self, ours: Scores, constant: Scores, pooled: Outcomes) -> list[str]:
        name, miss = "mae", "On average it misses by"
        if "deviance" in ours:
            name, miss = "deviance", "Its deviance, which is the error for such totals, is"
        rival = f"{shown(constant[name])} for the best single answer"
        error = f"{miss} {shown(ours[name])}, against {rival}."
        whole = "the rows" if self.task.exposure is None else "the exposure"
        said = top_tenth(pooled, whole, f"the total of “{self.task.names[0]}”")
        if said and not self.task.loss.quantiles:
            (predicted,), (total,) = pooled.gains([1])
            said.append(f"Its predictions add up to {predicted / total:.1%} of the actual total.")
        return [error, *said]

    def sections(self, evaluation: Evaluation, outcomes: Outcomes) -> dict[str, Any]:
        names = map(self.subject, range(min(len(self.task.names), _MOST_TARGETS)))
        targets = zip(names, outcomes.actual.T, outcomes.predicted.T, strict=False)
        return {"plots": [plot for target in targets for plot in plots.against_actual(*target)]}
