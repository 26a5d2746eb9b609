"""The scores of forecasts, over the whole horizon and for each step."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.metrics.accumulator import Chunk, MetricAccumulator, Predictions
from tightknit.metrics.intervals import Metric, Replicates
from tightknit.tasks.forecasting.panel import Cells, Panel

METRICS = {
    "mase": Metric("mean absolute scaled error"),
    "mae": Metric("mean absolute error"),
    "rmse": Metric("root mean squared error"),
}

_FEW_SERIES = 8


class _ErrorAccumulator(MetricAccumulator):
    """Accumulates metrics from errors and their scales, which take the predictions' places."""

    def __init__(self, unit: float) -> None:
        super().__init__(METRICS, 1)
        self._unit = unit  # so that no square overflows

    def terms(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        errors, scales = np.abs(chunk.predicted.values), chunk.truth
        terms = {"mae": errors, "rmse": np.square(errors / self._unit), "is_scaled": scales > 0}
        return terms | {"mase": np.where(scales > 0, errors / scales, 0)}

    def from_means(self, means: dict[str, Floats]) -> Replicates:
        means["mase"] = means["mase"] / means["is_scaled"]
        means["rmse"] = np.sqrt(means["rmse"]) * self._unit
        return super().from_means(means)


def actual_values(panel: Panel, origins: Cells, horizon: int) -> Floats:
    """Return the values after each origin, as (origins, steps), with NaN where there is none."""
    return panel.values[origins[:, None] + np.arange(1, horizon + 1)]


def naive_errors(panel: Panel, origins: Cells, season: int) -> Floats:
    """Return the mean absolute change across one season, in the history up to each origin."""
    found = np.zeros(len(origins))
    order = np.argsort(origins, kind="stable")
    owners, firsts = np.unique(panel.owners[origins[order]], return_index=True)
    for series, own in zip(owners, np.split(order, firsts[1:]), strict=True):
        values = panel.values[panel.starts[series] : panel.starts[series + 1]]
        changes = np.r_[np.full(season, np.nan), np.abs(values[season:] - values[:-season])]
        ages = origins[own] - panel.starts[series]
        counts = np.cumsum(~np.isnan(changes))[ages]
        found[own] = np.nancumsum(changes)[ages] / np.maximum(counts, 1)
    return found


def forecast_scores(
    panel: Panel, origins: Cells, forecasts: Floats, scales: Floats
) -> dict[str, Any]:
    """Return the scores of (origins, steps) forecasts. Every step that is scored counts equally.

    `scales` has each origin's `naive_errors`. MASE leaves out the origins where that is 0.
    """
    horizon = forecasts.shape[1]
    errors = forecasts - actual_values(panel, origins, horizon)
    rows, steps = np.nonzero(~np.isnan(errors))
    errors, scales, counts = errors[rows, steps], scales[rows], np.bincount(steps, None, horizon)
    # A series' errors are related. With few series, only those within one horizon are taken so.
    related = panel.owners[origins[rows]].astype(np.int64)
    if len(np.unique(related)) < _FEW_SERIES:
        related = (origins[rows] + steps) // horizon
    unit = float(np.abs(errors).max()) or 1.0
    parts = Predictions(errors), scales, 1 / counts[steps], None, related
    scores: dict[str, Any] = _ErrorAccumulator(unit).add(*parts).results()
    with np.errstate(all="ignore"):
        sums = (np.abs(errors), np.square(errors / unit), np.where(scales, abs(errors) / scales, 0))
        mae, squared, mase = (np.bincount(steps, values, horizon) for values in sums)
        n_scaled = np.bincount(steps, scales > 0, horizon)
        by_step = {
            "mase": mase / n_scaled,
            "mae": mae / counts,
            "rmse": np.sqrt(squared / counts) * unit,
        }
    return scores | {f"{name}_by_step": values.tolist() for name, values in by_step.items()}
