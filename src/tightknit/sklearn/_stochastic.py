"""solver="adam" and solver="sgd": scikit-learn's curves, messages and stop rule."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split

from tightknit.core.data import DataSet, Subset
from tightknit.core.problem import Vector
from tightknit.sklearn._epochs import Epochs, new_optimizer
from tightknit.sklearn._network import Workshop
from tightknit.sklearn._objective import TrainingLoss
from tightknit.solvers.driver import Driver


def start_records(mlp: Any) -> None:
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
    """Brings the estimator's records up to date, and returns the new weights."""
    watched = getattr(mlp, "best_validation_score_" if mlp.early_stopping else "best_loss_", None)
    if watched is None:
        start_records(mlp)
    score = None
    if mlp.early_stopping:
        training, held_out = _split(mlp, objective.data, generator)
        objective = replace(objective, data=training)

        def score(theta: Vector) -> float:
            return float(
                mlp._validation_score(workshop.outputs_at(theta, held_out.features), held_out)
            )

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
        """Whether this epoch fell short of the best by `tol`. It keeps the best up to date."""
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
        mlp = self.mlp
        stalled = (
            f"{'Validation score' if self.score else 'Training loss'} did not improve more than "
            f"tol={mlp.tol:f} for {mlp.n_iter_no_change} consecutive epochs."
        )
        if self.schedule == "adaptive" and run.solver.learning_rate > 1e-6:
            run.set_sgd_rate(run.solver.learning_rate / 5)
            self._say(f"{stalled} Setting learning rate to {run.solver.learning_rate:f}")
            mlp._no_improvement_count = 0
            return False
        self._say(
            f"{stalled}{' Learning rate too small.' * (self.schedule == 'adaptive')} Stopping."
        )
        return True

    def _say(self, line: str) -> None:
        if self.mlp.verbose:
            print(line)
