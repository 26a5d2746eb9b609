"""The parts of the HTML report that a task supplies."""

from dataclasses import dataclass
from typing import Any, ClassVar

from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.metrics.intervals import Scores
from tightknit.model.model import Model
from tightknit.report.outcomes import Outcomes


@dataclass(frozen=True)
class TaskReport:
    """The base class for the parts of the HTML report that differ between tasks."""

    pools_outputs: ClassVar[bool]  # all outputs are ranked together; otherwise only the first is
    erring: ClassVar[str]  # what the model does in its worst segments, as in "misses by most"
    explained_as: ClassVar[str] = "it"  # what the Shapley values add up to, if not the prediction

    model: Model

    def about(self, evaluation: Evaluation) -> "TaskReport":
        """Return the report for these rows, with any choices that depend on them."""
        return self

    def expected(self, scores: Floats) -> Floats:
        """Convert the model's raw scores into the predictions that the report plots.

        The result has the shape (rows, outputs).
        """
        raise NotImplementedError

    def subject(self, output: int) -> str:
        """Return a phrase for what this output predicts, such as "chance of “yes”"."""
        raise NotImplementedError

    def explained_output(self, output: int) -> int:
        """Return the index of the Shapley-value output that explains this plotted output.

        `output` is a column of `expected`, and the result is a column of `Task.explained`.
        """
        return output

    def outcomes(self, evaluation: Evaluation) -> Outcomes:
        raise NotImplementedError

    def findings(self, ours: Scores, constant: Scores, pooled: Outcomes) -> list[str]:
        """Return the sentences that open the report.

        `ours` and `constant` hold the metrics of the model and of a constant prediction. `pooled`
        comes from `Outcomes.pooled`.
        """
        raise NotImplementedError

    def sections(self, evaluation: Evaluation, outcomes: Outcomes) -> dict[str, Any]:
        """Return the task's own variables for the HTML template, including its `plots`.

        An `opening` of a title and some plots comes straight after the verdict.
        """
        raise NotImplementedError
