"""The regularised mean loss, which is all that a solver sees of the network and the data."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.backend import Backend, Depth
from tightknit.core.data import DataSet, dense
from tightknit.core.missing_targets import where_known
from tightknit.runtime.caching import cached_property

Vector = NDArray[Any]
T = TypeVar("T")

_CELLS_IN_A_BLOCK = 1_000_000


@dataclass(frozen=True)
class Problem:
    """The objective that a solver minimises: a mean loss on a data set, plus an L2 penalty.

    Its value is loss_scale * (the weighted mean loss) + the sum of penalty * theta^2 / 2.
    """

    backend: Backend
    data: DataSet
    weight_penalty: float = 0.0
    bias_penalty: float = 0.0
    loss_scale: float = 1.0
    own_penalties: Vector | None = None  # an L2 strength for each parameter, overriding those above

    @classmethod
    def penalised(cls, backend: Backend, data: DataSet, C: float | None) -> "Problem":
        """Return the problem with inverse regularisation strength C, or with no penalty if None.

        Its value is f / (C l), where f = theta'theta / 2 + C * (the sum of losses) and l is the
        total sample weight.
        """
        penalty = 0.0 if C is None else 1 / (C * data.total_weight)
        return cls(backend, data, penalty, penalty)

    @cached_property
    def penalties(self) -> Vector | float:
        """The L2 strength of each parameter, or one number if all share it."""
        if self.own_penalties is not None:
            return self.own_penalties
        if self.weight_penalty == self.bias_penalty:
            return self.weight_penalty
        architecture = self.backend.architecture
        penalties = dict.fromkeys(architecture.parts, self.weight_penalty)
        return architecture.spread(
            penalties | {k: self.bias_penalty for k in penalties if k[0] == "bias"}
        )

    @property
    def row_scale(self) -> float:
        """The factor that turns the weighted sum of losses into the objective's loss term."""
        return self.loss_scale / self.data.total_weight

    def penalty(self, theta: Vector) -> float:
        if not (self.weight_penalty or self.bias_penalty) and self.own_penalties is None:
            return 0.0
        # Avoid BLAS, whose idle threads would spin on the cores that the engine needs.
        with np.errstate(over="ignore", invalid="ignore"):  # the driver reports divergence
            return float(np.sum(self.penalties * np.square(theta, dtype=np.float64))) / 2

    def value(self, theta: Vector) -> float:
        total = np.zeros(1)
        for part in self.data.parts():
            total += self.backend.loss_sum(theta, part)
        return self.row_scale * float(self.allreduce(total)[0]) + self.penalty(theta)

    def value_and_gradient(self, theta: Vector) -> tuple[float, Vector]:
        total, gradient = self._sum_and_gradient(theta, self.data.parts())
        value = self.row_scale * total + self.penalty(theta)
        return value, self.row_scale * gradient + self.penalties * theta

    def curvature(self, theta: Vector, exact: bool) -> Callable[[Vector], Vector]:
        """Return a function for Hessian products if `exact`, else for Gauss-Newton products."""
        operators = [self.backend.curvature(theta, part, exact) for part in self.data.parts()]

        def multiply(direction: Vector) -> Vector:
            total = sum((operator(direction) for operator in operators), np.zeros(len(theta)))
            return self.row_scale * self.allreduce(total) + self.penalties * direction

        return multiply

    def pull_of_outputs(self, theta: Vector, other: Vector) -> Vector:
        """Return the gradient-like vector that geodesic acceleration needs for a step to `other`.

        It is the mean over rows of 2 J'(z(other) - z(theta)), where z is the network's output and J
        is its Jacobian at theta. The loss must be the squared loss.
        """
        predict = self.backend.predictor(other, "outputs")
        parts = (
            DataSet(
                p.features, np.where(np.isnan(p.targets), np.nan, predict(p.features)), p.weights
            )
            for p in self.data.parts()
        )
        return -self.row_scale * self._sum_and_gradient(theta, parts)[1]

    def gauss_newton_matrix(self, theta: Vector, pause: T) -> Generator[T, None, Vector]:
        """Compute the upper triangle of the Gauss-Newton matrix, the mean of J'BJ.

        J is the outputs' Jacobian and B the loss's second derivative. This generator yields `pause`
        after each block of rows, so that the caller can check the time, and returns the matrix.
        """
        matrix = np.zeros((len(theta),) * 2, order="F")
        n_rows = max(1, _CELLS_IN_A_BLOCK // (len(theta) * self.backend.architecture.widths[-1]))
        yield pause  # even a process with no rows must see a deadline when the others do
        for part in self.data.parts():
            for first in range(0, len(part), n_rows):
                rows = part.take(np.arange(first, min(first + n_rows, len(part))))
                block = np.asarray(self.backend.jacobian(theta, dense(rows.features)), np.float64)
                if rows.weights is not None:
                    block *= np.sqrt(rows.weights, dtype=np.float64)[:, None, None]
                if not self.backend.loss.is_least_squares:
                    block *= np.sqrt(self._curvatures(theta, rows) / 2)[:, :, None]
                block[np.isnan(rows.targets)] = 0
                lines = block.reshape(-1, len(theta))
                matrix = scipy.linalg.blas.dsyrk(
                    2 * self.row_scale, lines.T, 1.0, matrix, overwrite_c=True
                )
                yield pause
        return self.allreduce(matrix)

    def weight_of_known_targets(self) -> float:
        """Return the rows' total weight, counted once for each target that a row has."""
        missing = np.zeros(1)
        for part in self.data.parts():
            missing += np.sum(part.row_weights * np.isnan(part.targets).sum(axis=1))
        n_outputs = self.backend.architecture.widths[-1]
        return self.data.total_weight * n_outputs - float(self.allreduce(missing)[0])

    def allreduce(self, sums: Vector) -> Vector:
        """Sum an array over all MPI ranks, in place, and return it."""
        if exchange := self.data.exchange:
            exchange(sums)
        return sums

    def _curvatures(self, theta: Vector, rows: DataSet) -> Vector:
        """Return the Gauss-Newton curvature of a user's loss, for each row and output.

        It is taken with respect to the network's outputs, and is 0 where the loss is not convex.
        """
        loss, depth = self.backend.loss, "scores" if self.backend.loss.output else "outputs"
        u = self.backend.predictor(theta, cast(Depth, depth))(rows.features).astype(np.float64)
        B = np.maximum(loss.second_derivative(np, u, rows.targets, loss.per_output(u.shape[1])), 0)
        slopes = scipy.special.expit(u) * scipy.special.expit(-u) if loss.output else 1.0
        return np.asarray(where_known(B, rows.targets) / np.maximum(slopes, 1e-100) ** 2)

    def _sum_and_gradient(self, theta: Vector, parts: Iterator[DataSet]) -> tuple[float, Vector]:
        sums = np.zeros(1 + len(theta))
        for part in parts:
            total, gradient = self.backend.loss_sum_and_gradient(theta, part)
            sums[0] += total
            sums[1:] += gradient
        self.allreduce(sums)
        return float(sums[0]), sums[1:]
