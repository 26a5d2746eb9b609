"""Plots of a series' history, its forecasts and their bands."""

from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from tightknit.core.arrays import Floats
from tightknit.report.plots import BLUE, INK
from tightknit.runtime.diagnostics import InputError, suggestion
from tightknit.tables.kinds import label_of
from tightknit.tasks.forecasting.frames import Outlook
from tightknit.tasks.forecasting.frequency import latest_days_of_month
from tightknit.tasks.forecasting.panel import Cells, Panel
from tightknit.tasks.forecasting.task import Forecasting

LEVELS = 0.025, 0.1, 0.9, 0.975

_HORIZONS_SHOWN, _MOST_SHOWN = 5, 500


def plot_series(task: Forecasting, outlook: Outlook, label: Any, axes: Any) -> Any:
    """Plot the series with this label, or else the largest, on `axes` or else on a new figure."""
    panel, labels = outlook.maker.panel, outlook.maker.panel.keys.labels
    if label is not None and label_of(label) not in labels:
        raise InputError(f"The history has no series {label!r}.{suggestion(label, labels)}")
    series = int(by_size(task, panel)[0]) if label is None else labels.index(label_of(label))
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")[1]
    draw_history(axes, task, panel, series)
    bands = outlook.forecasts.quantiles(task, LEVELS)[:, series]
    draw_forecast(axes, task, panel, panel.lasts[series], outlook.forecasts.values[series], bands)
    axes.set_title(labels[series] if labels else "", parse_math=False)
    axes.set_ylabel(task.names[0], parse_math=False)
    axes.legend(frameon=False, ncols=4, loc="upper left")
    return axes


def by_size(task: Forecasting, panel: Panel) -> Cells:
    """Return the series in order of their latest values' total size, from the largest."""
    is_late = ~panel.are_within(np.maximum(panel.lengths - _n_shown(task), 0))
    sizes = np.bincount(panel.owners, np.abs(np.nan_to_num(panel.values)) * is_late)
    return np.argsort(-sizes, kind="stable")


def draw_history(axes: Any, task: Forecasting, panel: Panel, series: int) -> None:
    cells = np.arange(panel.starts[series], panel.lasts[series] + 1)[-_n_shown(task) :]
    style = {"color": INK, "lw": 1, "marker": ".", "ms": 2}  # A value between gaps is only a dot.
    axes.plot(_times(task, panel, cells), panel.values[cells], label="history", **style)
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(0.01, 0.15)
    if panel.keys.is_date:
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))


def draw_forecast(
    axes: Any,
    task: Forecasting,
    panel: Panel,
    origin: Any,
    values: Floats,
    bands: Floats,
    color: str = BLUE,
) -> None:
    """Draw one origin's forecast, with its quantiles at `LEVELS` as (levels, steps)."""
    times = _times(task, panel, origin + np.arange(1, len(values) + 1))
    axes.plot(times, values, color=color, lw=1.5, marker=".", ms=3, label="forecast")
    for name, low, high, alpha in ("80%", *bands[1:3], 0.25), ("95%", *bands[::3], 0.12):
        axes.fill_between(times, low, high, color=color, alpha=alpha, lw=0, label=name)


def _n_shown(task: Forecasting) -> int:
    usual = max(_HORIZONS_SHOWN * task.horizon, 2 * max(task.seasons, default=15))
    return max(min(usual, _MOST_SHOWN), 2 * task.horizon)


def _times(task: Forecasting, panel: Panel, cells: Cells) -> Any:
    """Return the local times of some cells of one series."""
    last = panel.lasts[panel.owners[cells[0]]]
    time = panel.keys.times[panel.rows[[last]]]
    day = latest_days_of_month(time, np.zeros(1, np.intp))
    times = task.frequency.later(time, cells - last, day)[0]
    return (1000 * times).astype("M8[ms]") if panel.keys.is_date else times
