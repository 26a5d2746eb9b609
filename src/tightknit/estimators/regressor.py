"""The estimator for real numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from tightknit.core.array_checks import refuse_cells
from tightknit.core.losses import LOSSES
from tightknit.estimators.base import Estimator
from tightknit.tables.targets import Given, read_reals


@dataclass(repr=False, eq=False, kw_only=True)
class Regressor(RegressorMixin, Estimator):
    """Predicts one or several real numbers, or their quantiles.

    Numbers, categories, booleans, dates and missing values need no preparation, and no setting
    needs tuning. A setting left at None is filled in by the preset, and `settings_` shows what
    was chosen. docs/estimators.md explains each one.

    >>> Regressor(quantiles=(0.05, 0.5, 0.95)).fit(table, prices).predict(rows)  # doctest: +SKIP
    """

    quantiles: float | Sequence[float] | None = None
    delta: float | None = None

    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """One epoch on these rows, at a constant learning rate.

        The first call (or `fit`) settles the encoder, the network and the targets' scale.
        """
        return self._partial_fit(X, y, sample_weight, None)

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Shaped like y. Several quantiles add a last axis, in the order that they were given."""
        return self._fitted.amounts(self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R^2 or, under the quantile loss, the share of that loss which the model explains."""
        from sklearn.metrics import d2_pinball_score, r2_score

        truth, predicted = self._truth_and_predictions(X, y)
        truth, quantiles = read_reals(truth).values, self._fitted.recipe.quantiles
        predicted = predicted.reshape(-1, len(self.target_names_), len(quantiles or [0]))
        if quantiles is None:
            return float(r2_score(truth, predicted[:, :, 0], sample_weight=sample_weight))
        scores = [
            d2_pinball_score(truth, predicted[:, :, i], sample_weight=sample_weight, alpha=quantile)
            for i, quantile in enumerate(quantiles)
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read_y(self, y: Any, name: str) -> Given:
        given = read_reals(y, name)
        if self.loss in LOSSES and LOSSES[self.loss].targets == "counts":
            reason = f"loss={self.loss!r} needs counts of at least 0"
            refuse_cells(name, given.values, given.values < 0, reason)
        return given
