"""The classification task: encoding labels as targets, and converting outputs to predictions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.backends.reference.sensitivity import through_output
from tightknit.core.array_checks import refuse_cells
from tightknit.core.arrays import Floats
from tightknit.metrics.accumulator import Predictions
from tightknit.metrics.intervals import Metric
from tightknit.metrics.own_metric import OwnMetric
from tightknit.model.model import Model
from tightknit.model.own_metric_task import OwnMetricTask
from tightknit.runtime.caching import cached_property
from tightknit.runtime.diagnostics import listing
from tightknit.runtime.stored_names import stored
from tightknit.runtime.wording import shown
from tightknit.tables.kinds import label_of, without_zeros
from tightknit.tables.targets import Targets, column_kind, factorized, read_labels
from tightknit.tasks.classification import decision_settings, rivals
from tightknit.tasks.classification.costs import MISTAKES, Costs, break_even, check_costs
from tightknit.tasks.classification.given_predictions import predictions_in
from tightknit.tasks.classification.metrics import METRICS, THRESHOLDED, ClassAccumulator
from tightknit.tasks.classification.own_metric import (
    answers_of,
    prefers_flagging_all,
    searched_threshold,
)

if TYPE_CHECKING:
    from tightknit.evaluation.given_predictions import GivenPredictions
    from tightknit.export.c.model import COutputs
    from tightknit.export.onnx.model import OnnxOutputs
    from tightknit.report.task_report import TaskReport

_SIGNS = np.array([1.0, -1.0])
_CUTS_FOR_AN_EPOCH = 5  # for each class. Every member tries them at about a dozen epochs.


@stored("classification", "names head classes threshold positive costs own_metric")
@dataclass(frozen=True)
class Classification(OwnMetricTask):
    """The classification task: binary, multiclass or, with several target columns, multilabel."""

    name = "classification"
    target_type = "labels"
    metrics: ClassVar[dict[str, Metric]] = METRICS

    classes: NDArray[Any]  # sorted. For several labels, their numbers.
    threshold: float | None = None  # the probability from which the positive class is predicted
    # Of two classes, the index of the one that scores, the threshold, monotone constraints and
    # explanations are about. The network's outputs follow the order of `classes`, whichever it is.
    positive: int = 1
    costs: Costs | None = None  # which set the threshold, unless the user gives one
    own_metric: OwnMetric | None = None

    @property
    def multilabel(self) -> bool:
        return len(self.names) > 1

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2 and not self.multilabel

    @cached_property
    def gives_probabilities(self) -> bool:
        return self.head.output in ("softmax", "sigmoid")

    @property
    def has_threshold(self) -> bool:
        return self.is_binary and self.gives_probabilities

    @property
    def positive_sign(self) -> int:
        """The factor that turns the second class's log-odds or margin into the positive class's."""
        return 1 if self.positive else -1

    # The targets

    def read_targets(self, y: Any, name: str) -> Targets:
        return read_labels(y, name, may_be_fractions=self.classes.dtype.kind == "f")

    @property
    def target_kinds(self) -> dict[str, str]:
        kind = "boolean" if self.multilabel else column_kind(self.classes)
        return dict.fromkeys(self.names, kind)

    @property
    def target_labels(self) -> dict[str, set[str]]:
        are_text = column_kind(self.classes) == "category"
        return {self.names[0]: set(map(label_of, self.classes))} if are_text else {}

    def places(self, labels: NDArray[Any]) -> NDArray[np.intp]:
        """Return each label's index in `classes`, or -1 if unknown. `labels` is (rows, 1).

        A label from a file is matched by its spelling.
        """

        def spelling(label: Any) -> str:
            return without_zeros(label_of(label))

        distinct, inverse = factorized(labels[:, 0])
        place = {label: i for i, label in enumerate(self.classes.tolist())}
        spelled = {spelling(label): i for i, label in enumerate(self.classes)}
        found = [place.get(label, spelled.get(spelling(label), -1)) for label in distinct.tolist()]
        return np.array(found, np.intp)[inverse]

    def indices(self, labels: NDArray[Any], name: str = "y") -> NDArray[np.intp]:
        """Return each label's index in `classes`, and raise an error for an unknown label."""
        indices = self.places(labels)
        refuse_cells(name, labels, indices[:, None] < 0, "that is not one of the model's classes")
        return indices

    def encode(self, values: NDArray[Any], name: str = "y") -> NDArray[Any]:
        if not self.multilabel:
            indices = self.indices(values, name)[:, None]
            if self.loss.targets == "classes":
                return indices
            values = (indices == np.arange(len(self.classes)))[:, -self.n_outputs :]
        no = np.int8(-1 if self.loss.targets == "signs" else 0)
        return np.where(values, values, no)  # NaN, for a missing label, counts as true

    def truth(self, encoded: NDArray[Any]) -> NDArray[Any]:
        """Convert the loss's encoded targets back to class indices, of shape (rows,).

        A multilabel task gives 0, 1 or NaN, of shape (rows, labels).
        """
        if self.multilabel:
            return np.asarray(np.maximum(encoded, 0))
        if self.loss.targets == "classes":
            return encoded[:, 0].astype(np.intp)
        return encoded.argmax(axis=1) if encoded.shape[1] > 1 else 1 * (encoded[:, 0] > 0)

    def answers(self, y: Targets) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        values, is_known = super().answers(y)
        if self.multilabel:
            return values, is_known
        return (places := self.places(values)), places >= 0

    # The outputs

    @property
    def n_outputs(self) -> int:
        return 1 if self.is_binary and self.loss.targets == "signs" else len(self.classes)

    @property
    def output_keys(self) -> Any:
        return self.classes

    @property
    def output_signs(self) -> Floats:
        if not self.is_binary:
            return np.ones(self.n_outputs)
        return -self.positive_sign * _SIGNS[-self.n_outputs :]

    @property
    def output_names(self) -> list[str]:
        names = list(self.names if self.multilabel else map(label_of, self.classes))
        return [names[self.positive]] if self.is_binary else names

    @cached_property
    def written_classes(self) -> NDArray[Any]:
        """The classes as an output table has them: whole numbers and booleans, or else text."""
        if self.classes.dtype.kind in "biu":
            return self.classes
        return np.array(list(map(label_of, self.classes)), object)

    def probabilities(self, scores: Floats) -> Floats:
        if self.head.output == "softmax":
            return self.outputs(scores)
        if scores.shape[1] > 1:
            return np.exp(self.log_probabilities(scores))
        odds = np.exp(np.minimum(scores * _SIGNS, 709))  # against each class, short of overflow
        return 1 / (1 + odds)

    def log_probabilities(self, scores: Floats) -> Floats:
        """Return the log probabilities, straight from the scores so that they stay finite."""
        if self.head.output == "softmax":
            return np.asarray(scipy.special.log_softmax(scores, axis=1))
        if self.multilabel:
            return np.asarray(scipy.special.log_expit(scores))
        if scores.shape[1] == 1:
            return np.asarray(scipy.special.log_expit(np.hstack([-scores, scores])))
        against_the_rest = scipy.special.log_expit(scores)
        return np.asarray(scipy.special.log_softmax(against_the_rest, axis=1))

    def decisions(self, scores: Floats) -> Floats:
        """Return a decision value for each output, which is higher the likelier its class or label.

        In a multilabel task, or a binary one with one output, a value above zero means that the
        label applies, or that the second class is predicted.
        """
        if self.gives_probabilities:
            return scores
        return self.outputs(scores) - (0.5 if self.loss.targets == "real" else 0.0)

    def monitored(self, scores: Floats) -> Floats:
        if not self.gives_probabilities:
            return self.explained(scores)
        chances = np.exp(self.log_probabilities(scores))
        return chances[:, [self.positive]] if self.is_binary else chances

    def explained(self, scores: Floats, exposures: Floats | None = None) -> Floats:
        """Return the values that Shapley values add up to: log-odds, or else decision values.

        A binary task has one column, for the positive class. In a multiclass task, each class's
        log-odds are against the geometric mean of all the classes' probabilities.
        """
        is_joint = self.gives_probabilities and not self.multilabel and scores.shape[1] > 1
        values = self.log_probabilities(scores) if is_joint else self.decisions(scores)
        if self.is_binary:
            return self.positive_sign * (np.diff(values) if values.shape[1] == 2 else values)
        return values - values.mean(axis=1, keepdims=True) if is_joint else values

    @property
    def explains_linearly(self) -> bool:
        are_log_odds = self.head.output == "sigmoid" and (self.multilabel or self.n_outputs == 1)
        return are_log_odds or self.head.output in ("softmax", "identity")

    def choices(self, scores: Floats) -> NDArray[np.int64]:
        """Return each row's predicted class index, of shape (rows,).

        A multilabel task gives 0s and 1s, of shape (rows, labels).
        """
        if self.threshold is not None:
            is_flagged = self.probabilities(scores)[:, self.positive] >= self.threshold
            return (is_flagged == self.positive).astype(np.int64)
        values = self.decisions(scores)
        if self.multilabel:
            return (values > 0).astype(np.int64)
        if values.shape[1] > 1:
            return values.argmax(axis=1)
        return (values[:, 0] > 0.0).astype(np.int64)

    def predict(self, scores: Floats, exposures: Floats | None = None) -> Floats:
        """Return the class probabilities or, if the loss gives none, the decision values.

        As in scikit-learn, a binary task's decision value is the second class's.
        """
        if self.gives_probabilities:
            return self.probabilities(scores)
        values = self.explained(scores)
        return self.positive_sign * values[:, 0] if self.is_binary else values

    def jacobian(self, scores: Floats, of_scores: Floats) -> Floats:
        if self.head.output == "sigmoid" and not self.multilabel:
            if scores.shape[1] == 1:
                return through_output("sigmoid", scores, of_scores) * np.array([[-1], [1]])
            of_logs = scipy.special.expit(-scores)[:, :, None] * of_scores
            return through_output("softmax", scipy.special.log_expit(scores), of_logs)
        jacobian = super().jacobian(scores, of_scores)
        is_margin = self.is_binary and scores.shape[1] == 2 and not self.gives_probabilities
        return np.diff(jacobian, axis=1) if is_margin else jacobian

    # The metrics

    def predictions(self, scores: Floats, exposures: Floats | None = None) -> Predictions:
        logs = self.log_probabilities(scores) if self.gives_probabilities else None
        ranking = self.explained(scores) if self.is_binary or logs is None else logs
        return Predictions(self.choices(scores), ranking, logs)

    def rival_predictions(self, rival: Any, X: Any) -> Predictions:
        return rivals.predictions_of(rival, X, self)

    def given_predictions(self, given: "GivenPredictions") -> tuple[Predictions, str]:
        return predictions_in(given, self)

    def like_for_like(
        self, ours: Predictions, theirs: Predictions, weights: Floats
    ) -> tuple[Predictions, Predictions, str]:
        return rivals.like_for_like(self, ours, theirs, weights)

    def accumulator(self) -> ClassAccumulator:
        usual = ClassAccumulator(len(self.classes), self.multilabel, self.positive, self.costs)
        return usual.including(self.own_metric, partial(answers_of, self))

    def outdated_metrics(self, earlier: Self) -> set[str]:
        return set() if self.costs == earlier.costs else {"cost"}

    def for_constant(self, truth: NDArray[Any], weights: Floats) -> Self | None:
        """Return the task that flags all rows or none, as suits the user's costs or own metric."""
        if self.costs:
            share = np.average(truth == self.positive, weights=weights)
            flags_all = share >= break_even(self.costs)
        elif self.own_metric_judges_threshold:
            flags_all = prefers_flagging_all(self, truth, weights)
        else:
            return None
        return replace(self, threshold=0.0 if flags_all else np.inf)

    @property
    def own_metric_sets_threshold(self) -> bool:
        is_of_classes = self.own_metric is not None and self.own_metric.method == "predict"
        return is_of_classes and self.has_threshold and not self.costs

    @property
    def own_metric_judges_threshold(self) -> bool:
        """Whether that metric's function is also at hand, which it is not after loading."""
        own = self.own_metric
        return self.own_metric_sets_threshold and own is not None and own.has_function

    def for_selection(self, scores: Floats, truth: NDArray[Any], weights: Floats) -> Self:
        if not self.own_metric_sets_threshold:
            return self
        log_odds = self.explained(scores)[:, 0]
        best = searched_threshold(self, log_odds, truth, weights, _CUTS_FOR_AN_EPOCH)
        return replace(self, threshold=best)

    @property
    def metric_choices(self) -> list[str]:
        # Only scores under costs have a cost, and it then comes before all else.
        names = ["cost"] * self.has_threshold + ["log_loss"] * self.gives_probabilities
        names += ["accuracy", "auc", "average_precision", "f1", "balanced_accuracy"]
        own = [self.own_metric.name] if self.own_metric else []
        return names + ["label_accuracy"] * self.multilabel + own

    def selection_metric(self, chosen: str) -> str | None:
        # The log loss is a sum of the costs at all thresholds, and is far less noisy than one.
        if chosen == "cost" or (chosen == "log_loss" and self.loss.is_log_loss):
            return None
        return THRESHOLDED.get(chosen, chosen) if self.has_threshold else chosen

    # The model around it

    @property
    def settings(self) -> dict[str, Any]:
        # So that a checkpoint notices other costs, or another positive class than the second.
        costs = {"costs": self.named_costs} if self.costs else {}
        return super().settings | costs | ({} if self.positive else self.score_notes)

    @property
    def named_costs(self) -> dict[str, float]:
        return dict(zip(MISTAKES, self.costs or (), strict=False))

    @property
    def score_notes(self) -> dict[str, Any]:
        return {"positive": self.plain_classes[self.positive]} if self.is_binary else {}

    @property
    def plain_classes(self) -> list[Any]:
        """The classes as Python's numbers, booleans or text."""
        are_numbers = self.classes.dtype.kind in "biuf"
        return list(self.classes.tolist() if are_numbers else map(label_of, self.classes))

    def with_settings(self, settings: Any) -> Self:
        task = decision_settings.with_positive(self, getattr(settings, "positive", None))
        return decision_settings.with_threshold_of(
            task.with_metric_function(settings.metric), settings
        )

    def overview(self) -> dict[str, str]:
        if self.multilabel:
            return {"task": "multilabel classification"}
        facts = {"task": self.name, "classes": listing(map(label_of, self.classes))}
        if self.is_binary:
            facts["positive class"] = listing(self.output_names)
        if self.costs:
            facts["costs"] = shown(self.named_costs)
        return facts if self.threshold is None else facts | {"threshold": shown(self.threshold)}

    def check(self, model: Model) -> None:
        if self.classes.ndim != 1 or (self.multilabel and len(self.classes) != len(self.names)):
            raise ValueError("its classes do not match its targets.")
        if type(self.positive) is not int or self.positive not in (1, 1 - self.is_binary):
            raise ValueError("its positive class is not one of two.")
        if self.threshold is not None:
            decision_settings.check_has_threshold(self, "threshold")
        if self.costs is not None:
            decision_settings.check_has_threshold(self, "costs")
            check_costs("costs", self.named_costs)

    def onnx_outputs(self) -> "OnnxOutputs":
        from tightknit.tasks.classification.onnx import add_outputs

        return partial(add_outputs, self)

    def c_outputs(self) -> "COutputs":
        from tightknit.tasks.classification.c import outputs

        return partial(outputs, self)

    def report(self, model: Model) -> "TaskReport":
        from tightknit.tasks.classification.report import ClassReport

        return ClassReport(model, self)
