"""The interface of a task: what is predicted, and how the network's outputs are to be read.

The tasks themselves live in `tightknit.tasks`, which none of the shared code may import.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.backends.reference.sensitivity import through_output
from tightknit.core.activations import activation_named
from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.core.losses import TASK_LOSSES, Loss
from tightknit.core.own_losses import make_loss
from tightknit.encoding.encoder import Encoder
from tightknit.metrics.accumulator import MetricAccumulator, Predictions
from tightknit.metrics.intervals import Metric
from tightknit.model.settings import Settings
from tightknit.runtime.caching import cached_property
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.stored_names import stored
from tightknit.tables.roles import ColumnName
from tightknit.tables.rows import Rows
from tightknit.tables.targets import TARGET_READERS, Targets, TargetType, matched_targets

if TYPE_CHECKING:
    from tightknit.evaluation.given_predictions import GivenPredictions
    from tightknit.export.c.model import COutputs
    from tightknit.export.onnx.model import OnnxOutputs
    from tightknit.model.model import Model
    from tightknit.report.task_report import TaskReport


@stored("head", "loss output parameters")
@dataclass(frozen=True)
class Head:
    """The loss and the output function that end a network."""

    loss: str = "squared"
    output: str = "identity"
    parameters: dict[str, Any] = field(default_factory=dict)  # the loss's, by its setting's name

    @cached_property
    def unscaled_loss(self) -> Loss:
        """The loss function, with any parameter (e.g. Huber's delta) in unscaled target units."""
        if self.loss in TASK_LOSSES:
            return TASK_LOSSES[self.loss]()
        return make_loss(self.loss, {"output": self.output} | self.parameters)


@dataclass(frozen=True)
class Task:
    """The base class of tasks, which encode targets and convert network outputs to predictions.

    A subclass is a `@stored` dataclass, so its fitted state is saved with the model. "Scores" are
    the last layer's values before the output function, with shape (rows, outputs). The defaults
    suit regression on unscaled targets.
    """

    name: ClassVar[str]  # as in `--task`
    target_type: ClassVar[TargetType] = "numbers"
    metrics: ClassVar[dict[str, Metric]]  # in the order in which they are shown
    constant_name: ClassVar[str] = "constant"  # of the best constant, in `baseline_scores_`

    names: tuple[str, ...]  # of the targets
    head: Head

    # The targets

    @classmethod
    def make_rows(cls, rows: Rows, settings: Settings) -> Rows:
        """Return the rows to train on or to score. By default they are `rows`, unchanged.

        A task may override this to derive its own rows or targets from the table.
        """
        return rows

    @classmethod
    def read_training_targets(cls, y: Any, name: str) -> Targets:
        """Validate the `y` that is given to `fit`, and return it as `Targets`."""
        return TARGET_READERS[cls.target_type](y, name)

    def read_targets(self, y: Any, name: str) -> Targets:
        """Validate the `y` that is given for scoring, and return it as `Targets`."""
        return TARGET_READERS[self.target_type](y, name)

    @property
    def target_kinds(self) -> dict[str, str]:
        """The kind of column that each target is read as, in a file."""
        return {} if self.target_type == "none" else dict.fromkeys(self.names, "number")

    @property
    def target_labels(self) -> dict[str, set[str]]:
        """The known values of each target that is read as a category."""
        return {}

    @property
    def exposure_column(self) -> ColumnName | None:
        """The column that multiplies the predictions, as the user named it."""
        return None

    def encode(self, values: NDArray[Any], name: str = "y") -> NDArray[Any]:
        """Convert y, of shape (rows, targets), to the targets that the loss takes."""
        return values

    def truth(self, encoded: NDArray[Any]) -> NDArray[Any]:
        """Convert encoded targets back to the true values that metrics are computed on."""
        return encoded

    def scored_truth(self, encoded: NDArray[Any], y: Targets) -> NDArray[Any]:
        """Return the true values of rows that are scored in a fit, given both forms of targets.

        A task whose encoding loses detail takes them from `y`.
        """
        return self.truth(encoded)

    def target_summary(self, encoded: NDArray[Any]) -> Floats | None:
        """Return the columns that target encodings should average, or None for the targets."""
        return None

    def answers(self, y: Targets) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Return y as the true values for metrics, and a mask of the rows of known classes."""
        return matched_targets(self.names, y), np.ones(len(y.values), bool)

    def data_set(
        self, rows: Rows, encoder: Encoder, dtype: Any, name: str = "y", weight_unit: float = 0.0
    ) -> DataSet:
        """Return `rows` encoded into a network's inputs, targets and weights.

        The weights are divided by `weight_unit`, or else by their mean, so that float32 holds them.
        `name` is what error messages call the targets.
        """
        with rows.places.cited():
            targets = self.encode(matched_targets(self.names, rows.y, name), name)
        unit = weight_unit or rows.mean_weight
        weights = None if rows.weights is None else (rows.weights / unit).astype(dtype)
        features = encoder.transform(rows.table, dtype)
        return DataSet(features, np.ascontiguousarray(targets, dtype), weights)

    # The outputs

    @cached_property
    def loss(self) -> Loss:
        """The loss, with any parameter in the units of the encoded targets."""
        return self.head.unscaled_loss

    @property
    def n_outputs(self) -> int:
        return len(self.names)

    @property
    def output_keys(self) -> Any:
        """A stable identifier for each target or class, which seeds its random projection."""
        return self.names

    @property
    def output_signs(self) -> Floats:
        """For each network output, 1 if the prediction rises with it, or -1 if it falls.

        Monotone constraints use these signs.
        """
        return np.ones(self.n_outputs)

    @property
    def gives_probabilities(self) -> bool:
        return False

    def outputs(self, scores: Floats) -> Floats:
        """Apply the output function, such as softmax, to the raw outputs `scores`."""
        if self.head.output == "softmax":
            return np.asarray(scipy.special.softmax(scores, axis=1))
        return np.asarray(activation_named(self.head.output).value(np, scores))

    def predict(self, scores: Floats, exposures: Floats | None = None) -> Floats:
        """Return continuous predictions in the user's terms, such as amounts or probabilities."""
        return self.outputs(scores)

    def rescaled(self, scores: Floats, other: Self) -> Floats:
        """Convert `scores` from the target scaling of the task `other` to this task's."""
        return scores

    def jacobian(self, scores: Floats, of_scores: Floats) -> Floats:
        """Return the Jacobian of the predictions with respect to the columns, by the chain rule.

        `of_scores` is the Jacobian of the raw outputs `scores`, with shape (rows, outputs,
        columns).
        """
        return through_output(self.head.output, scores, of_scores)

    def explained(self, scores: Floats, exposures: Floats | None) -> Floats:
        """Return the predictions that Shapley values add up to, with shape (rows, outputs)."""
        return self.predict(scores, exposures).reshape(len(scores), -1)

    def monitored(self, scores: Floats) -> Floats:
        """Return the predictions whose drift `check` reports, a column for each output name."""
        return self.explained(scores, None)

    @property
    def explains_linearly(self) -> bool:
        """Whether `explained` is an affine function of the raw outputs, whatever their values."""
        return False

    @property
    def output_names(self) -> list[str]:
        """The name of each output, as it appears in explanations."""
        return list(self.names)

    # The metrics

    def predictions(self, scores: Floats, exposures: Floats | None = None) -> Predictions:
        """Convert the raw outputs `scores` to the `Predictions` that metrics are computed from."""
        return Predictions(self.explained(scores, exposures))

    def rival_predictions(self, rival: Any, X: Any) -> Predictions:
        """Return the predictions of another model, `rival`, on X, for computing its metrics."""
        return Predictions(np.reshape(rival.predict(X), (-1, self.n_outputs)))

    def given_predictions(self, given: "GivenPredictions") -> tuple[Predictions, str]:
        """Return a rival's predictions from a table of them, and a sentence on any assumption."""
        raise InputError(f"For {self.name}, {option('against')} must be a fitted model.")

    def like_for_like(
        self, ours: Predictions, theirs: Predictions, weights: Floats
    ) -> tuple[Predictions, Predictions, str]:
        """Return our predictions and a rival's on equal terms, and a sentence on any change.

        The sentence is a template for `ModelNames.fill`.
        """
        return ours, theirs, ""

    @property
    def score_notes(self) -> dict[str, Any]:
        """Any entries of `scores_` and `evaluate` that say what the metrics are about."""
        return {}

    def accumulator(self) -> MetricAccumulator:
        """Return a new, empty accumulator of the task's `metrics`. A subclass must define it."""
        raise NotImplementedError

    @property
    def all_metrics(self) -> dict[str, Metric]:
        """The task's `metrics`, and any of the user's own."""
        return self.metrics

    def with_metric_function(self, given: Any) -> Self:
        """Return the task with the function of the user's own metric, which files leave out.

        `given` is the setting `metric`.
        """
        return self

    def outdated_metrics(self, earlier: Self) -> set[str]:
        """Return the metrics that are not defined as they were for the task `earlier`."""
        return set()

    def for_constant(self, truth: NDArray[Any], weights: Floats) -> Self | None:
        """Return the task that decides for the constant baseline on these rows, if not this one."""
        return None

    def for_selection(self, scores: Floats, truth: NDArray[Any], weights: Floats) -> Self:
        """Return the task under which these raw outputs are scored, to select the best epoch."""
        return self

    @property
    def metric_choices(self) -> list[str]:
        """The values that the setting `metric` may take, with the preferred one first."""
        return list(self.metrics)

    def main_metric(self, chosen: str | None, available: Any) -> str:
        """Return the metric `chosen` if it is `available`, or else the task's first that is."""
        return next(name for name in (chosen, *self.metric_choices) if name and name in available)

    def selection_metric(self, chosen: str) -> str | None:
        """Return the metric that selects the best epoch, when the user's `metric` is `chosen`.

        Return None if the validation loss ranks the epochs in the same way.
        """
        return None if chosen == self.loss.metric else chosen

    # The model around it

    @property
    def settings(self) -> dict[str, Any]:
        """The task's entries in `settings_`."""
        return {"loss": self.head.loss, "output": self.head.output} | self.head.parameters

    def with_settings(self, settings: Settings) -> Self:
        """Return the task updated with settings that may change after a fit, like `threshold`."""
        return self.with_metric_function(getattr(settings, "metric", None))

    def overview(self) -> dict[str, str]:
        """Return the facts about the task that `tightknit inspect` and the report show, by name."""
        return {"task": self.name}

    @property
    def column_roles(self) -> dict[str, str]:
        """What the task takes some columns as, in words, by their names."""
        return {}

    def check_members(self, model: "Model") -> None:
        """Raise a ValueError if a member of a model from a file does not fit its other parts."""
        for member in model.members:
            member.check(model.encoder, model.n_outputs, model.recipe.dtype)
            if member.architecture.output != self.head.output:
                raise ValueError("a member's output does not match its recipe.")

    def check(self, model: "Model") -> None:
        """Raise a ValueError if the task, which came from a file, does not fit that model."""

    def onnx_outputs(self) -> "OnnxOutputs":
        raise InputError(f"A model for {self.name} cannot be exported to ONNX.")

    def c_outputs(self) -> "COutputs":
        raise InputError(f"A model for {self.name} cannot be exported to C.")

    def report(self, model: "Model") -> "TaskReport":
        raise InputError(f"There is no report for {self.name}.")
