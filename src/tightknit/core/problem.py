"""The objective in its mean form, which is all that a solver sees."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.backend import Backend
from tightknit.core.data import DataSet

Vector = NDArray[Any]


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
