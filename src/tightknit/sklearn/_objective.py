"""scikit-learn's loss, in terms of the engine's."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from tightknit.core.backend import Backend
from tightknit.core.data import DataSet
from tightknit.core.problem import Problem


@dataclass(frozen=True)
class TrainingLoss:
    backend: Backend
    data: DataSet
    alpha: float

    @cached_property
    def problem(self) -> Problem:
        """Over all rows. Its gradient is scikit-learn's."""
        loss_scale = 0.5 if self.backend.loss.is_least_squares else 1.0
        return Problem(
            self.backend, self.data, self.alpha / self.data.total_weight, 0.0, loss_scale
        )

    @property
    def shown_scale(self) -> float:
        """The squared error that it shows is a mean over outputs, though its gradient is not."""
        is_squared = self.backend.loss.is_least_squares
        return 0.5 / self.data.targets.shape[1] if is_squared else 1.0

    @cached_property
    def row_offsets(self) -> NDArray[np.float64] | None:
        """What turns each row's weighted Poisson loss into half its deviance."""
        if self.backend.loss.targets != "counts":
            return None
        counts = self.data.targets.astype(np.float64)
        return np.asarray(np.sum(xlogy(counts, counts) - counts, axis=1) * self.data.row_weights)
