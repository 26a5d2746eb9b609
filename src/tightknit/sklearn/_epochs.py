"""scikit-learn's batches and step sizes, as a run of our mini-batch solver."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.backend import STEP, Stepper, StepSums
from tightknit.core.problem import Problem, Vector
from tightknit.core.updates import Adam, Arrays, Counts, Sgd
from tightknit.sklearn._objective import TrainingLoss
from tightknit.solvers.minibatch import Epoch, MiniBatch, MiniBatchRun

# Plain data, so that pickles last: the parameters below as they were when it was made, and
# "rate", "n_steps" and "moments".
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
    """Epsilon is added to the root of the uncorrected v."""

    def coefficients(self, t: Counts) -> Arrays:
        first, second, _, correction = super().coefficients(t)
        return first, second, self.epsilon, correction


class Epochs(MiniBatchRun):
    def __init__(
        self,
        optimizer: Optimizer,
        objective: TrainingLoss,
        theta: Vector,
        batch_size: int,
        shuffler: np.random.RandomState | None,
        steppers: dict[Any, Stepper],
    ) -> None:
        rule = (
            _Adam(
                (float(optimizer["beta_1"]), float(optimizer["beta_2"])),
                float(optimizer["epsilon"]),
            )
            if optimizer["solver"] == "adam"
            else Sgd(float(optimizer["momentum"]), optimizer["nesterovs_momentum"])
        )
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
        now = {"rate": self.solver.learning_rate, "n_steps": self.n_steps, "moments": moments}
        return self._optimizer | now

    def set_sgd_rate(self, rate: float) -> None:
        """scikit-learn's velocity includes the step size, and ours does not."""
        rate = max(rate, 1e-30)
        self.stepper.write(1, self.stepper.read(1) * (self.solver.learning_rate / rate))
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
        return np.asarray(
            np.add.reduceat(per_row[self._order], self._bounds[:-1], dtype=np.float64)
        )
