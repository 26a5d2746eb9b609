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
    """What a report says that depends on the task."""

    pools_outputs: ClassVar[bool]  # all outputs are ranked together; otherwise only the first is
    erring: ClassVar[str]  # what the model does in its worst segments, as in "misses by most"

    model: Model

    def expected(self, scores: Floats) -> Floats:
        """Return (rows, outputs) of the values that the report plots as predictions."""
        raise NotImplementedError

    def subject(self, output: int) -> str:
        """Return what a column of `expected` is, as in "chance of “yes”"."""
        raise NotImplementedError

    def explained_output(self, output: int) -> int:
        """Return the column of `Task.explained` that goes with a column of `expected`."""
        return output

    def outcomes(self, evaluation: Evaluation) -> Outcomes:
        raise NotImplementedError

    def findings(self, ours: Scores, constant: Scores, pooled: Outcomes) -> list[str]:
        """Return the sentences that open the report."""
        raise NotImplementedError

    def sections(self, evaluation: Evaluation, outcomes: Outcomes) -> dict[str, Any]:
        """Return more values for the template, among them its `plots`."""
        raise NotImplementedError
