"""Early stopping: which epoch's weights to keep, and when to give up."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.reference.network import ArrayNetwork
from tightknit.core.problem import Problem, Vector
from tightknit.metrics.intervals import standard_error
from tightknit.runtime.ranks import ALONE, Ranks
from tightknit.solvers.driver import KeepLatest, Run
from tightknit.training.members.metric_selection import MetricSelector

_ANY_GAIN = 1e-3  # the least relative fall in the loss between reviews, for a run to go on
_CLEAR = 1.5  # standard errors
_TOO_ROUGH = 0.03  # a standard error above this share of the loss makes a review inconclusive
_MOST_CELLS = 1_000_000
_STORED = "theta", "least", "epoch", "least_at_review", "n_epochs"  # their names in a checkpoint
_ROWS_FOR_THE_GAP = 5000
_N_LOOKS = 12  # how often a run evaluates the user's metric, besides at the reviews


@dataclass
class EarlyStopping(KeepLatest):
    """Keeps the weights with the lowest validation loss or, with no validation set, the latest.

    Whether to stop is decided at a "review", at the end of each cycle of the learning-rate
    schedule. One outlier can make an untrained network look best, so at a review the current
    weights replace the best ones unless a paired test over the rows finds them clearly worse. That
    is not done under a log link, where overfitting shows as a few huge losses.

    Each cycle costs more than all the earlier ones together, and gains less. So training continues
    only while a cycle lowers the loss by the fraction `min_gain` of the distance to the lowest
    possible loss, or of the improvement so far if that is smaller.

    A `selector` scores some epochs by the user's metric. A metric is noisier than the loss, so the
    best epoch by the metric is chosen at the end only if it leads by more than a standard error.
    """

    validation: Problem | None = None
    reviews: tuple[int, ...] = ()  # epochs; the last is the run's end
    min_gain: float = 0.0
    span: tuple[float, float] = (0.0, 0.0)  # the lowest possible loss, and the first
    ranks: Ranks = ALONE  # each holds all the held-out rows, and they must decide alike
    least: float = math.inf
    epoch: int = 0  # of the weights that are kept
    least_at_review: float = math.inf
    n_epochs: int = 0
    selector: MetricSelector | None = None
    favourite: tuple[Vector, int, float] | None = None  # best by the metric: weights, epoch, error
    gap: float = 0.0  # the generalisation gap: how much lower the training rows' loss is
    rise: float = 0.0  # how much the validation loss rose from the best epoch to the last

    def state(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_STORED, "favourite", "gap", "rise")}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in _STORED}, favourite=state.get("favourite"))
        self.gap, self.rise = state.get("gap", 0.0), state.get("rise", 0.0)

    def watch(self, run: Run, value: float) -> tuple[float | None, str | None]:
        if self.validation is None:
            return super().watch(run, value)
        theta = run.theta
        loss = self.ranks.agreed(self.validation.value(theta))
        self.n_epochs += 1
        if loss <= self.least or self.theta is None:
            self.theta, self.least, self.epoch = theta, loss, self.n_epochs
        if self.selector and self._is_look_due():
            error = self.ranks.agreed(self.selector.error(theta))
            if self.favourite is None or error < self.favourite[2]:
                self.favourite = theta, self.n_epochs, error
        if self.n_epochs not in self.reviews:
            return loss, None
        goes_on = self.least_at_review - self.least > self._gain_needed()
        if loss > self.least and self.epoch and self.validation.backend.loss.targets != "counts":
            error = self.ranks.agreed(_standard_error(self.validation, theta, self.theta))
            if loss - self.least < _CLEAR * error:
                self.theta, self.least, self.epoch = theta, loss, self.n_epochs
                goes_on = goes_on or error > _TOO_ROUGH * abs(loss)
        self.least_at_review = self.least
        return loss, None if goes_on or self.n_epochs == self.reviews[-1] else "early_stopping"

    def settle(self) -> None:
        """Choose between the best epochs by the loss and by the metric, at the end of the run."""
        if self.selector and self.favourite and self.theta is not None:
            gains = self.selector(self.theta) - self.selector(self.favourite[0])
            if self.ranks.agreed(bool(gains[0] > standard_error(gains))):
                self.theta, self.epoch, _ = self.favourite
        self.validation = self.selector = self.favourite = None

    def measure_overfit(self, trained: Problem, last: Vector) -> None:
        """Set `gap` and `rise`, as shares of the best validation loss above the lowest possible.

        `last` is the weights at which the run ended.
        """
        if not self.validation or self.theta is None:
            return
        rows = trained.data.sample(_ROWS_FOR_THE_GAP, np.random.default_rng(0))
        sample, lowest = Problem(trained.backend, rows), _lowest_loss(self.validation)
        seen = sample.value(self.theta) - _lowest_loss(sample)
        unseen, at_last = (self.validation.value(theta) - lowest for theta in (self.theta, last))
        self.gap = 1 - seen / unseen if 0 <= seen < unseen else 0.0
        self.rise = at_last / unseen - 1 if 0 < unseen < at_last else 0.0

    def _is_look_due(self) -> bool:
        between = max(1, self.reviews[-1] // _N_LOOKS)
        return self.n_epochs in self.reviews or self.n_epochs % between == 0

    def begin(self, min_gain: float, first_theta: Vector, is_candidate: bool) -> None:
        """Take note of the starting weights, and of the relative gain that each cycle needs.

        That gain is relative to the range from the lowest possible validation loss to the first.
        With `is_candidate`, the starting weights may be kept, as epoch 0.
        """
        if self.validation and (min_gain or is_candidate):
            first = self.ranks.agreed(self.validation.value(first_theta))
            self.min_gain, self.span = min_gain, (_lowest_loss(self.validation), first)
            if is_candidate and self.theta is None:
                self.theta, self.least = first_theta.copy(), first

    def _gain_needed(self) -> float:
        room = min(self.least - self.span[0], self.span[1] - self.least)
        return max(_ANY_GAIN * abs(self.least), self.min_gain * room)


def _lowest_loss(problem: Problem) -> float:
    """Return the loss of perfect predictions.

    Under a log loss, that is the entropy of a smoothed label, which is 0 with no label smoothing.
    """
    loss, n_outputs = problem.backend.loss, problem.backend.architecture.widths[-1]
    if not loss.is_log_loss:
        terms = loss.least_by_row(problem.data.targets.astype(np.float64))
        return float(np.average(terms, weights=problem.data.row_weights))
    n_classes, n_terms = (n_outputs, 1) if loss.targets == "classes" else (2, n_outputs)
    n_missing = np.isnan(problem.data.targets).sum(axis=1)
    n_known = n_terms - float(np.average(n_missing, weights=problem.data.row_weights))
    shares = np.full(n_classes, loss.parameters[0] / n_classes)
    shares[0] += 1 - loss.parameters[0]
    return -n_known * float(shares @ np.log(np.maximum(shares, 1e-300)))


def _standard_error(problem: Problem, first: Vector, second: Vector) -> float:
    """Return the standard error of the difference in mean loss between two weight vectors."""
    backend, data = problem.backend, problem.data
    row_cells = max(backend.architecture.widths[-1], int(data.values_a_row) // 5)
    stride = 1 + len(data) * row_cells // _MOST_CELLS
    sample = data.take(np.arange(0, len(data), stride))
    reference = ArrayNetwork(backend.architecture, backend.loss, np.dtype(np.float64))

    def row_losses(theta: Vector) -> NDArray[Any]:
        scores = backend.predictor(theta, "scores")(sample.features).astype(np.float64)
        return np.asarray(reference.losses(scores, sample.targets)[0].sum(axis=1))

    shares = sample.row_weights / sample.row_weights.sum()
    with np.errstate(over="ignore", invalid="ignore"):
        changes = row_losses(first) - row_losses(second)
        deviations = shares * (changes - np.sum(shares * changes))
        return float(np.sqrt(np.sum(np.square(deviations)) / stride))
