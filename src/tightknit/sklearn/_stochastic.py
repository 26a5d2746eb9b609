"""The "adam" and "sgd" solvers, as scikit-learn runs them.

The batches, learning rates, messages and stopping rule all match scikit-learn's.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from tightknit.core.backend import STEP, Stepper, StepSums
from tightknit.core.data import DataSet, Subset
from tightknit.core.problem import Problem, Vector
from tightknit.core.updates import Adam, Arrays, Counts, Rule, Sgd
from tightknit.sklearn._network import Workshop
from tightknit.sklearn._objective import TrainingLoss
from tightknit.solvers.driver import Driver
from tightknit.solvers.minibatch import Epoch, MiniBatch, MiniBatchRun

# The optimiser's state, as a plain dict so that old pickles keep loading. It holds the `_FROZEN`
# parameters as they were when it was created, and "rate", "n_steps" and "moments".
Optimizer = dict[str, Any]
_FROZEN = (
    *("solver", "learning_rate", "learning_rate_init", "power_t"),
    *("momentum", "nesterovs_momentum", "beta_1", "beta_2", "epsilon"),
)


def new_optimizer(mlp: Any) -> Optimizer:
    frozen = {name: getattr(mlp, name) for name in _FROZEN}
    return frozen | {"rate": float(mlp.learning_rate_init), "n_steps": 0, "moments": []}


@dataclass(frozen=True)
class _Adam(Adam):
    """scikit-learn's variant of Adam, which adds epsilon to sqrt(v) before bias correction."""

    def coefficients(self, t: Counts) -> Arrays:
        first, second, _, correction = super().coefficients(t)
        return first, second, self.epsilon, correction


class Epochs(MiniBatchRun):
    """A mini-batch run that shuffles, batches and reports its loss as scikit-learn does."""

    def __init__(
        self,
        optimizer: Optimizer,
        objective: TrainingLoss,
        theta: Vector,
        batch_size: int,
        shuffler: np.random.RandomState | None,
        steppers: dict[Any, Stepper],
    ) -> None:
        rule: Rule = Sgd(float(optimizer["momentum"]), optimizer["nesterovs_momentum"])
        if optimizer["solver"] == "adam":
            betas = float(optimizer["beta_1"]), float(optimizer["beta_2"])
            rule = _Adam(betas, float(optimizer["epsilon"]))
        key = type(rule), batch_size
        solver = MiniBatch(rule, optimizer["rate"], batch_size)
        super().__init__(solver, objective.problem, theta, steppers.get(key))
        zeros = [np.zeros_like(theta)] * rule.n_moments if key in steppers else []
        steppers.clear()
        steppers[key] = self.stepper
        for i, moment in enumerate(optimizer["moments"] or zeros):
            self.stepper.write(1 + i, moment)
        self.n_steps, self.loss = optimizer["n_steps"], np.nan
        self._optimizer, self._objective, self._shuffler = optimizer, objective, shuffler
        n_rows = len(objective.data)
        self._order = np.arange(n_rows)
        self._bounds = np.append(np.arange(0, n_rows, batch_size), n_rows)
        self._sizes = self._bounds[1:] - self._bounds[:-1]

    def optimizer(self) -> Optimizer:
        moments = [self.stepper.read(1 + i) for i in range(self.solver.rule.n_moments)]
        now = {"rate": self.rate, "n_steps": self.n_steps, "moments": moments}
        return self._optimizer | now

    @property
    def rate(self) -> float:
        return cast(float, self.solver.learning_rate)

    def set_sgd_rate(self, rate: float) -> None:
        """Change SGD's learning rate, rescaling the velocity to match scikit-learn.

        scikit-learn's velocity includes the learning rate, and ours does not.
        """
        rate = max(rate, 1e-30)
        self.stepper.write(1, self.stepper.read(1) * (self.rate / rate))
        self.solver = replace(self.solver, learning_rate=rate)

    def plan_epoch(self, problem: Problem) -> Epoch:
        if self._shuffler is not None:
            self._order = self._shuffler.permutation(self._order)
        weights = problem.data.weights
        self._totals = self._sizes if weights is None else self._batch_sums(weights)
        if not self._totals.all():
            raise ZeroDivisionError("A batch's sample weights sum to zero. Drop rows of weight 0.")
        steps = np.zeros(len(self._sizes), STEP)
        steps["loss_scale"] = problem.loss_scale / self._totals
        steps["weight_penalty"] = self._objective.alpha / self._totals
        return Epoch(problem.data.along(self._order), self._bounds, steps)

    def epoch_value(self, problem: Problem, sums: StepSums) -> float:
        objective = self._objective
        with np.errstate(over="ignore", invalid="ignore"):
            losses = objective.shown_scale * sums.losses + objective.alpha / 2 * sums.squares
            if objective.row_offsets is not None:
                losses += self._batch_sums(objective.row_offsets)
            self.loss = float((losses / self._totals * self._sizes).sum() / len(self._order))
        return self.loss if np.isfinite(self.loss) else 0.0  # scikit-learn goes on regardless

    def _batch_sums(self, per_row: NDArray[Any]) -> NDArray[np.float64]:
        shuffled = per_row[self._order]
        return np.asarray(np.add.reduceat(shuffled, self._bounds[:-1], dtype=np.float64))


def start_records(mlp: Any) -> None:
    """Reset the estimator's loss curve, validation scores and count of stalled epochs."""
    mlp.loss_curve_, mlp._no_improvement_count = [], 0
    mlp.best_loss_, mlp.validation_scores_, mlp.best_validation_score_ = np.inf, None, None
    if mlp.early_stopping:
        mlp.best_loss_, mlp.validation_scores_, mlp.best_validation_score_ = None, [], -np.inf


def fit_stochastic(
    mlp: Any,
    objective: TrainingLoss,
    theta: Vector,
    workshop: Workshop,
    generator: np.random.RandomState,
    incremental: bool,
) -> Vector:
    """Train with SGD or Adam, update the fitted attributes, and return the new parameters.

    `incremental` is for `partial_fit`. It runs one epoch, and keeps the optimiser's earlier state.
    """
    watched = getattr(mlp, "best_validation_score_" if mlp.early_stopping else "best_loss_", None)
    if watched is None:
        start_records(mlp)
    score = None
    if mlp.early_stopping:
        training, held_out = _split(mlp, objective.data, generator)
        objective = replace(objective, data=training)

        def score(theta: Vector) -> float:
            outputs = workshop.outputs_at(theta, held_out.features)
            return float(mlp._validation_score(outputs, held_out))

    optimizer = getattr(mlp, "_optimizer", None)
    if not (incremental and optimizer and all(len(m) == len(theta) for m in optimizer["moments"])):
        optimizer = new_optimizer(mlp)
    n_rows, shuffler = len(objective.data), generator if mlp.shuffle else None
    run = Epochs(optimizer, objective, theta, _batch_size(mlp, n_rows), shuffler, workshop.steppers)
    schedule = optimizer["learning_rate"] if optimizer["solver"] == "sgd" else "constant"
    watcher = _Watcher(mlp, n_rows, schedule, optimizer, score)
    # In scikit-learn, a warm start that never beats the best score ends with its last weights.
    watcher.best_theta = theta if mlp.early_stopping and not mlp.validation_scores_ else None
    mlp.n_iter_ = 0
    try:
        driver = Driver(1 if incremental else mlp.max_iter, watcher=watcher)
        if driver.drive(run, objective.problem) == "max_iter" and not incremental:
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({mlp.max_iter}) reached and the "
                "optimization hasn't converged yet.",
                ConvergenceWarning,
                stacklevel=4,
            )
    except KeyboardInterrupt:
        warnings.warn("Training interrupted by user.", stacklevel=4)
    mlp._optimizer = run.optimizer()
    return run.theta if watcher.best_theta is None else watcher.best_theta


def _split(mlp: Any, data: DataSet, generator: np.random.RandomState) -> tuple[DataSet, DataSet]:
    is_binary = mlp.out_activation_ == "logistic" and mlp.n_outputs_ == 1
    training, held_out = train_test_split(
        np.arange(len(data)),
        test_size=mlp.validation_fraction,
        random_state=generator,
        stratify=data.targets > 0 if is_binary else None,
    )
    if len(held_out) < 2:
        raise ValueError("The validation set is too small. Raise validation_fraction, or add rows.")
    return Subset(data, training), data.take(held_out)


def _batch_size(mlp: Any, n_rows: int) -> int:
    if isinstance(mlp.batch_size, str):
        return min(200, n_rows)
    if mlp.batch_size > n_rows:
        warnings.warn(
            "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped",
            stacklevel=5,
        )
    return int(min(mlp.batch_size, n_rows))


@dataclass
class _Watcher:
    """The callback that does scikit-learn's end-of-epoch work.

    It records the loss and any validation score, adjusts the learning rate, and decides when to
    stop.
    """

    mlp: Any
    n_rows: int
    schedule: str
    optimizer: dict[str, Any]
    score: Callable[[Vector], float] | None
    best_theta: Vector | None = None

    def watch(self, run: Any, value: float) -> tuple[float | None, str | None]:
        mlp = self.mlp
        mlp.n_iter_, mlp.t_, mlp.loss_ = mlp.n_iter_ + 1, mlp.t_ + self.n_rows, run.loss
        mlp.loss_curve_.append(run.loss)
        self._say(f"Iteration {mlp.n_iter_}, loss = {run.loss:.8f}")
        mlp._no_improvement_count = mlp._no_improvement_count + 1 if self._is_bad(run) else 0
        if self.schedule == "invscaling":
            first_rate, power = self.optimizer["learning_rate_init"], self.optimizer["power_t"]
            run.set_sgd_rate(first_rate / (mlp.t_ + 1) ** power)
        stops = mlp._no_improvement_count > mlp.n_iter_no_change and self._gives_up(run)
        return None, "no_progress" if stops else None

    def _is_bad(self, run: Epochs) -> bool:
        """Return whether this epoch failed to beat the best loss or validation score by `tol`.

        The best value so far is updated too.
        """
        mlp = self.mlp
        if self.score is None:
            best, mlp.best_loss_ = mlp.best_loss_, min(mlp.best_loss_, run.loss)
            return bool(run.loss > best - mlp.tol)
        theta, best = run.theta, mlp.best_validation_score_
        score = self.score(theta)
        mlp.validation_scores_.append(score)
        self._say(f"Validation score: {score:f}")
        if score > best:
            mlp.best_validation_score_, self.best_theta = score, theta
        return bool(score < best + mlp.tol)

    def _gives_up(self, run: Epochs) -> bool:
        """Return whether training should stop, now that it has stopped improving.

        The "adaptive" schedule instead divides the learning rate by 5, until that reaches 1e-6.
        """
        mlp = self.mlp
        stalled = (
            f"{'Validation score' if self.score else 'Training loss'} did not improve more than "
            f"tol={mlp.tol:f} for {mlp.n_iter_no_change} consecutive epochs."
        )
        if self.schedule == "adaptive" and run.rate > 1e-6:
            run.set_sgd_rate(run.rate / 5)
            self._say(f"{stalled} Setting learning rate to {run.rate:f}")
            mlp._no_improvement_count = 0
            return False
        reason = " Learning rate too small." if self.schedule == "adaptive" else ""
        self._say(f"{stalled}{reason} Stopping.")
        return True

    def _say(self, line: str) -> None:
        if self.mlp.verbose:
            print(line)
