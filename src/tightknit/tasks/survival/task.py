"""The survival task: from durations to the targets of the loss, and from outputs to curves."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.evaluation.rivals import AGAINST
from tightknit.metrics.accumulator import Predictions
from tightknit.metrics.intervals import Metric
from tightknit.model.model import Model
from tightknit.model.settings import Settings
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import InputError, without_warnings
from tightknit.runtime.stored_names import stored
from tightknit.tables.rows import Rows
from tightknit.tables.targets import Targets, matched_targets
from tightknit.tasks.survival.metrics import METRICS, SurvivalAccumulator
from tightknit.tasks.survival.outcomes import read_outcomes
from tightknit.tasks.survival.timeline import Timeline

if TYPE_CHECKING:
    from tightknit.export.c.model import COutputs
    from tightknit.export.onnx.model import OnnxOutputs
    from tightknit.report.task_report import TaskReport


@stored("survival", "names head timeline")
@dataclass(frozen=True)
class Survival(Task):
    """The survival task, whose targets are a duration and an event.

    The network has an output for each interval of the timeline: the log-odds of an event in it, for
    a row that reaches it. Each depends on the columns in its own way, so hazards need not be
    proportional, and curves may cross.
    """

    name, target_type, constant_name = "survival", "columns", "kaplan_meier"
    metrics: ClassVar[dict[str, Metric]] = METRICS

    timeline: Timeline

    # The targets

    @classmethod
    def make_rows(cls, rows: Rows, settings: Settings) -> Rows:
        """Return the rows with their outcomes checked, which those from a file are not yet."""
        with rows.places.cited():
            return replace(rows, y=read_outcomes(rows.y, "y"))

    @classmethod
    def read_training_targets(cls, y: Any, name: str) -> Targets:
        return read_outcomes(y, name)

    def read_targets(self, y: Any, name: str) -> Targets:
        return read_outcomes(y, name, self.names)

    @property
    def target_kinds(self) -> dict[str, str]:
        # As a category, an event keeps its spelling, so a third value is refused as in training.
        return dict(zip(self.names, ("number", "category"), strict=True))

    def encode(self, values: Floats, name: str = "y") -> Floats:
        return self.timeline.encoded(values)

    def truth(self, encoded: NDArray[Any]) -> Floats:
        return self.timeline.decoded(encoded)

    def scored_truth(self, encoded: NDArray[Any], y: Targets) -> Floats:
        return matched_targets(self.names, y)

    def target_summary(self, encoded: NDArray[Any]) -> Floats:
        """Return the martingale residuals: each row's event, less the number that was expected."""
        residuals = -self.loss.derivative(np, self.timeline.log_odds, encoded, 0.0)
        return np.asarray(np.nansum(residuals, axis=1, keepdims=True))

    # The outputs

    @property
    def n_outputs(self) -> int:
        return len(self.timeline.edges)

    @property
    def output_keys(self) -> Any:
        return range(self.n_outputs)

    @property
    def output_names(self) -> list[str]:
        return ["risk"]

    def predict(self, scores: Floats, exposures: Floats | None = None) -> Floats:
        """Return the risk scores: the mean log of the odds ratio against the Kaplan-Meier curve."""
        # A matrix product could round equal rows differently, and so break their tie.
        return np.asarray(((scores - self.timeline.log_odds) * self.timeline.risk_weights).sum(1))

    def cumulative_hazards(self, scores: Floats, shares: Floats) -> Floats:
        """Return minus the log of the survival curves, given `shares` of shape (intervals, times).

        The intervals are added in the same order at every time, so no rounding makes a curve rise.
        """
        total = np.zeros((len(scores), shares.shape[1]))
        for hazards, passed in zip(np.logaddexp(0, scores).T, shares, strict=True):
            total += hazards[:, None] * passed
        return total

    def survival(self, scores: Floats, times: Floats) -> Floats:
        """Return the chance of lasting past each time, or NaN past the last follow-up."""
        survival = np.exp(-self.cumulative_hazards(scores, self.timeline.shares(times).T))
        return np.where(times > self.timeline.end, np.nan, survival)

    def medians(self, scores: Floats) -> Floats:
        """Return the time at which each curve falls to a half, or NaN if it does not."""
        curves = self.cumulative_hazards(scores, self.timeline.knot_shares)
        return self.timeline.first_times(curves, np.log(2))

    @property
    def explains_linearly(self) -> bool:
        return True

    def jacobian(self, scores: Floats, of_scores: Floats) -> Floats:
        return np.asarray(np.einsum("k,ikj->ij", self.timeline.risk_weights, of_scores)[:, None])

    # The metrics

    def predictions(self, scores: Floats, exposures: Floats | None = None) -> Predictions:
        curves = np.logaddexp(0, scores) @ self.timeline.knot_shares
        return Predictions(curves, self.predict(scores))

    def rival_predictions(self, rival: Any, X: Any) -> Predictions:
        times = self.timeline.times
        # The first of a jump's two knots stands for the moment before it.
        times = np.where(np.diff(times, append=np.inf) > 0, times, np.nextafter(times, 0))
        if hasattr(rival, "predict_survival"):
            with without_warnings():  # If its follow-up is too short, its score is NaN.
                survival = rival.predict_survival(X, times)
        elif hasattr(rival, "predict_survival_function"):  # scikit-survival's
            steps = rival.predict_survival_function(X)
            survival = [np.r_[1, f.y][np.searchsorted(f.x, times, "right")] for f in steps]
        else:
            raise InputError(f"The model given to {AGAINST} must predict survival curves.")
        curves = -np.log(np.maximum(survival, 1e-300))
        return Predictions(curves, np.asarray(rival.predict(X), np.float64))

    def accumulator(self) -> SurvivalAccumulator:
        return SurvivalAccumulator(self.timeline)

    @property
    def metric_choices(self) -> list[str]:
        return ["integrated_brier", "concordance"]

    # The model around it

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def overview(self) -> dict[str, str]:
        follow_up = f"0 to {self.timeline.follow_up:g}"
        return super().overview() | {"follow-up": follow_up, "intervals": str(self.n_outputs)}

    def check(self, model: Model) -> None:
        if len(self.names) != 2 or not self.timeline.is_sound():
            raise ValueError("its timeline has the wrong form.")

    def onnx_outputs(self) -> "OnnxOutputs":
        from tightknit.tasks.survival.onnx import add_outputs

        return partial(add_outputs, self.timeline)

    def c_outputs(self) -> "COutputs":
        from tightknit.tasks.survival.c import outputs

        return partial(outputs, self.timeline)

    def report(self, model: Model) -> "TaskReport":
        from tightknit.tasks.survival.report import SurvivalReport

        return SurvivalReport(model, self)
