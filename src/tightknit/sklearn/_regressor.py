"""The drop-in for real targets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from tightknit.core.data import DataSet, dense
from tightknit.sklearn._base import MLP, is_stochastic


@dataclass(repr=False, eq=False)
class MLPRegressor(RegressorMixin, MLP):
    """`sklearn.neural_network.MLPRegressor` on tightknit's engine. Its documentation applies."""

    _losses = "squared_error", "poisson"

    loss: str = "squared_error"
    hidden_layer_sizes: int | Sequence[int] = (100,)
    activation: str = "relu"

    @available_if(is_stochastic)
    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """One epoch on these rows. The optimiser's state carries on from the last call."""
        return self._fit(X, y, sample_weight, incremental=True)

    def predict(self, X: Any) -> NDArray[np.floating]:
        """(rows,) for one target, and otherwise (rows, targets)."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _targets(self, y: Any, goes_on: bool) -> tuple[NDArray[Any], int, str]:
        targets = dense(y).reshape(y.shape[0], -1)
        if targets.dtype.kind in "SU":
            raise TypeError(f"y must hold numbers; it has the dtype {targets.dtype}.")
        return targets, targets.shape[1], "exp" if self.loss == "poisson" else "identity"

    def _validation_score(self, outputs: NDArray[Any], data: DataSet) -> float:
        if not np.isfinite(outputs).all():
            return np.nan
        return float(r2_score(data.targets, outputs, sample_weight=data.weights))
