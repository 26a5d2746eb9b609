"""The metrics of regression: RMSE, MAE, R², and the loss's own deviance or quantile loss."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.losses import Loss
from tightknit.core.missing_targets import where_known
from tightknit.metrics.accumulator import Chunk, MetricAccumulator, over_known_targets
from tightknit.metrics.intervals import Metric, Replicates

METRICS = {
    "rmse": Metric("root mean squared error"),
    "mae": Metric("mean absolute error"),
    "r2": Metric("R²", is_gain=True),
    "quantile_loss": Metric("quantile loss"),
    "deviance": Metric("deviance"),
}


def middle_quantile(levels: Any) -> int:
    """Return the index of the quantile level nearest 0.5, or 0 if there are no quantiles."""
    return int(np.abs(np.array(levels or [0.5]) - 0.5).argmin())


class RealAccumulator(MetricAccumulator):
    """Accumulates regression metrics from predictions of shape (rows, targets, quantiles).

    `scale` is the targets' rough magnitude, which is used to keep squared errors from overflowing.
    """

    def __init__(self, loss: Loss, n_targets: int, scale: float) -> None:
        super().__init__(METRICS, n_targets)
        self._loss = loss
        self._origin = np.full(n_targets, np.nan)  # Variances about a true value keep their digits.
        # Errors are squared in this unit, so that they neither overflow nor vanish.
        self._unit = math.ldexp(0.5, math.frexp(scale)[1])

    def terms(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        values, truth, loss, unit = chunk.predicted.values, chunk.truth, self._loss, self._unit
        is_known = ~np.isnan(truth)
        firsts = truth[is_known.argmax(axis=0), np.arange(truth.shape[1])]
        self._origin = np.where(np.isnan(self._origin), firsts, self._origin)
        central = values[:, :, middle_quantile(values.shape[2] > 1 and loss.quantiles)]
        errors, offsets = truth - central, (truth - self._origin) / unit
        terms = {"squared": (errors / unit) ** 2, "mae": np.abs(errors)}
        terms |= {"offset": offsets, "square": offsets**2}
        if loss.metric and values.shape[2] == loss.outputs_per_target:
            # A deviance is that of the rate, weighted by the exposure.
            size = np.ones(len(truth)) if chunk.exposures is None else chunk.exposures
            terms["exposure"] = size = size[:, None]
            rates = values / size[:, None], (truth / size)[:, :, None]
            terms[loss.metric] = size * loss.error(*rates).mean(axis=2)
        return {name: where_known(term, truth) for name, term in terms.items()} | {
            "known": is_known
        }

    def from_means(self, means: dict[str, Floats]) -> Replicates:
        has_gaps = means["known"][0][means["known"][0] > 0] < 1
        means = over_known_targets(means)
        variances = means["square"] - means["offset"] ** 2
        means["r2"] = np.where(variances[0] > 0, 1 - means["squared"] / variances, np.nan)
        if (is_scored := ~has_gaps | (variances[0] > 1e-14 * means["square"][0])).any():
            means["r2"] = means["r2"][:, is_scored]
        means["rmse"] = np.sqrt(means["squared"].mean(axis=1, keepdims=True)) * self._unit
        if "deviance" in means:
            means["deviance"] /= means["exposure"]
        return super().from_means(means)
