"""The ridge regression that calibration may blend with the ensemble's mean output."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import direct_inputs
from tightknit.core.missing_targets import where_known
from tightknit.core.ridge import Ridge, affordable_ridge
from tightknit.evaluation.evaluation import Evaluation
from tightknit.runtime.threads import in_parallel
from tightknit.training.shared.training_set import TrainingSet

Line = tuple[Floats, Floats]  # slopes and intercepts

_STRENGTHS = 10.0 ** np.arange(-2, 6.1, 0.5)


class LinearBlend:
    """Ridge regressions on the direct inputs: one on all the rows, and one without each fold."""

    def __init__(
        self, training: TrainingSet, held_out: Evaluation, ridge: Callable[..., Ridge]
    ) -> None:
        n_direct, outputs = held_out.model.encoder.n_direct, np.arange(training.n_outputs)
        features, weights = training.data.features, training.data.row_weights
        targets = training.real_targets(training.data, outputs)

        def fitted(encoded: Callable[..., Any], weights: Floats, is_kept: Any) -> Ridge:
            X = direct_inputs(encoded(features, slice(None)), n_direct)
            return ridge(X if is_kept.all() else X * is_kept, targets, weights)

        fits = [partial(fitted, lambda matrix, _: matrix, weights)]
        fits += [partial(fitted, fold.encoded, weights * fold.trained) for fold in held_out.folds]
        self._fits = [_MonotoneRidge(fit, training, n_direct) for fit in fits]
        size = len(weights) * n_direct / 8
        n_bytes = np.inf if training.unsampled else 8 * len(weights) * training.data.values_a_row
        # Each fit keeps its decomposition.
        in_parallel(lambda fit: fit.solve(1.0), self._fits, size, n_bytes)
        edges = pairwise(np.cumsum([0, *(len(fold.rows) for fold in held_out.folds)]))
        inputs = direct_inputs(held_out.data.features, n_direct)
        self._unseen = [inputs[first:stop] for first, stop in edges]
        truth = training.real_targets(held_out.data, outputs)
        truths = np.split(truth, np.cumsum([x.shape[0] for x in self._unseen])[:-1])
        folds = zip(self._fits[1:], self._unseen, truths, strict=True)
        errors = in_parallel(lambda fold: _squared_errors(*fold), folds, size, n_bytes)
        self._errors = np.hstack(errors) * held_out.data.row_weights

    @classmethod
    def of(cls, training: TrainingSet, held_out: Evaluation) -> "LinearBlend | None":
        """Return the regressions, or None if they would cost too much."""
        X = direct_inputs(training.data.features, held_out.model.encoder.n_direct)
        ridge = affordable_ridge(X, training.n_outputs, bool(np.isnan(training.data.targets).any()))
        return cls(training, held_out, ridge) if ridge else None

    def best_strength(self, is_used: NDArray[np.bool_]) -> float:
        """Return the penalty with the least error on the held-out rows that `is_used` marks."""
        return float(_STRENGTHS[np.argmin(self._errors @ is_used)])

    def lines(self, strength: float) -> list[Line]:
        """Return the regression on all the rows, followed by that without each fold."""
        return [fit.solve(strength) for fit in self._fits]

    def scores(self, strength: float) -> Floats:
        """Return the predictions for the held-out rows, each from the fit without its fold."""
        lines = (fit.solve(strength) for fit in self._fits[1:])
        return np.vstack([x @ a + b for x, (a, b) in zip(self._unseen, lines, strict=True)])


def _squared_errors(fit: "_MonotoneRidge", inputs: Any, truth: Any) -> Floats:
    """Return each row's squared error under each penalty, with shape (strengths, rows)."""
    # With few outputs, one product for several penalties takes as long as that for one.
    n_groups, inputs = min(len(_STRENGTHS), 1 + truth.shape[1] // 4), inputs.astype(np.float64)
    errors = []
    for strengths in np.array_split(_STRENGTHS, n_groups):
        slopes, intercepts = map(np.hstack, zip(*map(fit.solve, strengths), strict=True))
        misses = (inputs @ slopes + intercepts).reshape(len(truth), len(strengths), -1)
        misses -= truth[:, None]
        if np.isnan(truth).any():
            misses = where_known(misses, truth[:, None])
        errors.append(np.einsum("rso,rso->sr", misses, misses))
    return np.vstack(errors)


class _MonotoneRidge:
    """A ridge regression that drops any input whose slope would violate a monotone constraint.

    `fit` fits one to the inputs that a mask marks.
    """

    def __init__(self, fit: Callable[[Any], Ridge], training: TrainingSet, n_inputs: int) -> None:
        self._fit, self._constraints, self._n_inputs = fit, training.constraints, n_inputs
        self._fitted: dict[bytes, Ridge] = {}

    def solve(self, strength: float) -> Line:
        is_kept = np.ones(self._n_inputs, bool)
        while True:
            if (key := is_kept.tobytes()) not in self._fitted:
                self._fitted[key] = self._fit(is_kept)
            slopes, intercepts = self._fitted[key].solve(strength)
            slopes[~is_kept] = 0
            if not (self._constraints and (is_wrong := self._constraints.are_wrong(slopes)).any()):
                return slopes, intercepts
            is_kept = is_kept & ~is_wrong.any(axis=1)
