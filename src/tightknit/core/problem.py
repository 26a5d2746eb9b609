"""The objective in its mean form, which is all that a solver sees."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.backend import Backend
from tightknit.core.data import DataSet, dense

Vector = NDArray[Any]

_CELLS_IN_A_BLOCK = 1_000_000


@dataclass(frozen=True)
class Problem:
    """loss_scale * (the weighted mean loss) + sum over parameters of penalty * theta^2 / 2."""

    backend: Backend
    data: DataSet
    weight_penalty: float = 0.0
    bias_penalty: float = 0.0
    loss_scale: float = 1.0

    @classmethod
    def penalised(cls, backend: Backend, data: DataSet, C: float | None) -> "Problem":
        """f / (C l) for f = theta'theta / 2 + C * (the sum of losses), or the mean loss."""
        penalty = 0.0 if C is None else 1 / (C * data.total_weight)
        return cls(backend, data, penalty, penalty)

    @cached_property
    def penalties(self) -> Vector | float:
        if self.weight_penalty == self.bias_penalty:
            return self.weight_penalty
        architecture = self.backend.architecture
        return architecture.spread(
            {
                key: self.bias_penalty if key[0] == "bias" else self.weight_penalty
                for key in architecture.parts
            }
        )

    @property
    def row_scale(self) -> float:
        return self.loss_scale / self.data.total_weight

    def penalty(self, theta: Vector) -> float:
        if not (self.weight_penalty or self.bias_penalty):
            return 0.0
        # Not a BLAS call, whose idle threads would spin on the cores that the engine needs.
        with np.errstate(over="ignore", invalid="ignore"):  # the driver reports divergence
            return float(np.sum(self.penalties * np.square(theta, dtype=np.float64))) / 2

    def value(self, theta: Vector) -> float:
        return self.row_scale * self.backend.loss_sum(theta, self.data) + self.penalty(theta)

    def value_and_gradient(self, theta: Vector) -> tuple[float, Vector]:
        total, gradient = self.backend.loss_sum_and_gradient(theta, self.data)
        value = self.row_scale * total + self.penalty(theta)
        return value, self.row_scale * gradient + self.penalties * theta

    def curvature(self, theta: Vector, exact: bool) -> Callable[[Vector], Vector]:
        """Multiplies by the Hessian or, unless `exact`, by the Gauss-Newton matrix."""
        multiply = self.backend.curvature(theta, self.data, exact)
        return lambda direction: self.row_scale * multiply(direction) + self.penalties * direction

    def pull_of_outputs(self, theta: Vector, other: Vector) -> Vector:
        """Under the squared loss, the mean of 2 J'(z(other) - z(theta)), with J taken at theta."""
        outputs = self.backend.predictor(other, "outputs")(self.data.features)
        data = DataSet(self.data.features, outputs, self.data.weights)
        gradient = self.backend.loss_sum_and_gradient(theta, data)[1]
        return np.asarray(-self.row_scale * gradient, np.float64)

    def jacobian_blocks(self, theta: Vector) -> Iterator[NDArray[np.float64]]:
        """A line for each output of each row, times the root of its weight, some rows at a time."""
        n_rows = max(1, _CELLS_IN_A_BLOCK // (len(theta) * self.backend.architecture.widths[-1]))
        for first in range(0, len(self.data), n_rows):
            rows = slice(first, first + n_rows)
            features = dense(self.data.features[rows])
            block = np.asarray(self.backend.jacobian(theta, features), np.float64)
            if self.data.weights is not None:
                block *= np.sqrt(self.data.weights[rows], dtype=np.float64)[:, None, None]
            yield block.reshape(-1, len(theta))
