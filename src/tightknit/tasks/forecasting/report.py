"""A forecaster's HTML report: its backtest, and its largest and worst series."""

import os
from typing import Any, cast

import numpy as np

from tightknit.model.model import Model
from tightknit.report import description
from tightknit.report.page import write_page
from tightknit.report.plots import BLUE, GRAY, ORANGE, Plot, finished, new_axes
from tightknit.runtime.wording import shown
from tightknit.tasks.forecasting.forecasts import Forecasts
from tightknit.tasks.forecasting.frames import Outlook
from tightknit.tasks.forecasting.metrics import METRICS, actual_values, naive_errors
from tightknit.tasks.forecasting.panel import Cells, Panel
from tightknit.tasks.forecasting.plots import LEVELS, by_size, draw_forecast, draw_history
from tightknit.tasks.forecasting.task import Forecasting

_N_SHOWN = 4


def write_report(
    path: str | os.PathLike[str],
    model: Model,
    facts: dict[str, Any],
    panel: Panel,
    past: tuple[Cells, Forecasts],
    outlook: Outlook | None,
) -> None:
    """Write the page. `past` has each series' origin a horizon back, and the forecasts from it."""
    task, (origins, earlier) = cast(Forecasting, model.task), past
    errors = np.abs(earlier.values[:, : task.horizon] - actual_values(panel, origins, task.horizon))
    scales = naive_errors(panel, origins, (*task.seasons, 1)[0])
    with np.errstate(all="ignore"):
        mases = np.nansum(errors, axis=1) / np.sum(~np.isnan(errors), axis=1) / scales
    drawn = [(origins, earlier, earlier.quantiles(task, LEVELS), ORANGE)]
    if outlook:
        drawn += [(panel.lasts, outlook.forecasts, outlook.forecasts.quantiles(task, LEVELS), BLUE)]

    def plot(series: int) -> Plot:
        draw_history(axes := new_axes("", ""), task, panel, series)
        for cells, forecasts, bands, color in drawn:
            values = forecasts.values[series]
            draw_forecast(axes, task, panel, cells[series], values, bands[:, series], color)
        title = panel.keys.labels[series] if panel.keys.labels else task.names[0]
        mase = f"The MASE of the last horizon is {shown(float(mases[series]))}."
        return finished(axes, title, mase if np.isfinite(mases[series]) else "")

    largest = by_size(task, panel)[:_N_SHOWN].tolist()
    worst = [i for i in np.argsort(-mases).tolist() if np.isfinite(mases[i])][:_N_SHOWN]
    values = facts | {"targets": task.names, "has_outlook": bool(outlook), "horizon": task.horizon}
    values |= {"largest": list(map(plot, largest)), "n_series": len(panel)}
    values["worst"] = list(map(plot, worst)) if len(panel) > _N_SHOWN else []
    if scores := model.held_out_scores:
        values |= _backtest(scores)
    write_page(path, __package__, "forecast.html", values)


def _backtest(scores: dict[str, Any]) -> dict[str, Any]:
    ours, naive = scores["network"], scores["seasonal_naive"]
    name = "mase" if np.isfinite(ours["mase"]) else "mae"
    axes = new_axes("steps ahead", name.upper())
    for each, color, label in (ours, BLUE, "the model"), (naive, GRAY, "seasonal naive"):
        by_step = each[f"{name}_by_step"]
        axes.plot(np.arange(1, len(by_step) + 1), by_step, ".-", color=color, label=label)
    axes.set_ylim(bottom=0)
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False)
    headline = (
        f"In the backtest, the model's {METRICS[name].words} is {shown(ours[name])}, against "
        f"{shown(naive[name])} for the seasonal-naive forecast."
    )
    plot = finished(axes, "Error by step", "The far steps rest on fewer origins.")
    return {"headline": headline, "by_step": plot, "table": description.table_of(scores, METRICS)}
