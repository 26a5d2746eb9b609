"""A fitted forecaster, which forecasts, scores and plots any history that it is given."""

import os
from typing import Any, NoReturn, cast

import numpy as np

from tightknit.prediction.fitted import FittedModel
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import InputError
from tightknit.runtime.threads import resolve_threads, thread_limit
from tightknit.tables.rows import Rows
from tightknit.tasks.forecasting.forecasts import Forecasts
from tightknit.tasks.forecasting.frames import Outlook, Schedule, forecast_frame
from tightknit.tasks.forecasting.metrics import actual_values, forecast_scores, naive_errors
from tightknit.tasks.forecasting.panel import Cells, Panel
from tightknit.tasks.forecasting.reading import (
    continued,
    history_panel,
    read_rows,
    with_future,
    with_plain_keys,
)
from tightknit.tasks.forecasting.settings import ForecasterSettings
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import WindowMaker


class SeriesPredictor(ForecasterSettings, FittedModel):
    """The methods and attributes of a fitted `Forecaster`."""

    _settings_type = ForecasterSettings
    _task_type = Forecasting

    def predict(self, history: Any, future: Any = None) -> Any:
        """Return the forecasts for the `horizon` times after each series' last value.

        Parameters
        ----------
        history : data frame or Files
            A table with the training table's columns. It may have later rows, and other series.
        future : data frame or Files, optional
            The series, the time and the `known` columns, for each row to be forecast. Those may
            instead be rows of `history` that have no target.

        Returns
        -------
        data frame
            Of the history's library, or an Arrow table for `Files`. It has the series, the time
            and the target under their own names, and a column such as `sales_q0.9` for each of
            `quantiles`.
        """
        task, outlook = self._task, self._outlook(self._rows(history), future)
        values = outlook.forecasts.values, *outlook.forecasts.quantiles(task, task.quantiles)
        columns = dict(zip(task.forecast_names, map(outlook.at_times, values), strict=True))
        return forecast_frame(task, history, outlook.maker.panel, outlook.schedule, columns)

    def evaluate(self, history: Any, future: Any = None) -> dict[str, Any]:
        """Return the scores of forecasts against values that should be new to the model.

        Parameters
        ----------
        history : data frame or Files
        future : data frame or Files, optional
            The rows that followed, with their targets and known columns. Without it, the last
            `horizon` times of each series in `history` are forecast from those before.

        Returns
        -------
        dict
            The keys of `scores_`; the shares of values within the bands, `coverage_80` and
            `coverage_95`; and the same scores of the `seasonal_naive` forecast.
        """
        task, rows = self._task, self._rows(history)
        if future is None:
            panel = history_panel(task, rows)
            origins = panel.latest_values(np.maximum(panel.lengths - task.horizon, 0))
        else:
            later = self._rows(future, (task.time, task.series, *task.names, *task.known))
            rows, n_earlier = continued(task, rows, later)
            panel = history_panel(task, rows)
            earlier = np.flatnonzero((panel.rows < n_earlier) & ~np.isnan(panel.values))
            origins = earlier[np.diff(panel.owners[earlier], append=-1) != 0]
        if np.isnan(truth := actual_values(panel, origins, task.horizon)).all():
            raise InputError(
                f"There is nothing to score: no series has values within {task.horizon:,} steps "
                "after its history."
            )
        forecasts = self._forecasts(self._maker(rows, panel), origins)
        scales, steps = naive_errors(panel, origins, (*task.seasons, 1)[0]), slice(task.horizon)
        scores = forecast_scores(panel, origins, forecasts.values[:, steps], scales)
        for percent in 80, 95:
            low, high = forecasts.quantiles(task, (0.5 - percent / 200, 0.5 + percent / 200))
            is_inside = (low[:, steps] <= truth) & (truth <= high[:, steps])
            scores[f"coverage_{percent}"] = float(is_inside[~np.isnan(truth)].mean())
        naive = forecast_scores(panel, origins, forecasts.naive[:, steps], scales)
        return scores | {"seasonal_naive": naive}

    def plot(self, history: Any, future: Any = None, *, series: Any = None, ax: Any = None) -> Any:
        """Plot one series' history and forecast, with 80% and 95% bands. It needs matplotlib.

        Parameters
        ----------
        history, future : data frame or Files
            As in `predict`.
        series : str or int, optional
            The series' label. By default, it is the largest.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        require("report")
        from tightknit.tasks.forecasting.plots import plot_series

        return plot_series(self._task, self._outlook(self._rows(history), future), series, ax)

    def report(self, path: str | os.PathLike[str], history: Any, future: Any = None) -> None:
        """Write an HTML report: the backtest, and plots of the largest and the worst series.

        It needs the optional extra `report`.

        Parameters
        ----------
        path : path
        history, future : data frame or Files
            As in `predict`. If known columns have no future, only the past horizon is plotted.
        """
        require("report")
        from tightknit.tasks.forecasting.report import write_report

        task, rows = self._task, self._rows(history)
        panel = history_panel(task, rows)
        has_future = future is not None or not task.known or panel.rows[panel.lasts + 1].max() >= 0
        outlook = self._outlook(rows, future) if has_future else None
        maker = outlook.maker if outlook else self._maker(rows, panel)
        origins = panel.latest_values(np.maximum(panel.lengths - task.horizon, 1))
        past = origins, self._forecasts(maker, origins)
        write_report(path, self._fitted, self.describe(), panel, past, outlook)

    def check(
        self, X: Any, *, report: str | os.PathLike[str] | None = None
    ) -> dict[str, dict[str, Any]]:
        """Return how far each column of a history has drifted, as `Regressor.check` does.

        Parameters
        ----------
        X : data frame or Files
        report : path, optional
        """
        return super().check(with_plain_keys(X, self._task.time, self._task.series), report=report)

    def to_onnx(self, path: str | os.PathLike[str]) -> NoReturn:
        """Raise an error, since an exported model could not read a history.

        Parameters
        ----------
        path : path
        """
        raise self._task.refuse_export("ONNX")

    def to_c(self, path: str | os.PathLike[str]) -> NoReturn:
        """Raise an error, since an exported model could not read a history.

        Parameters
        ----------
        path : path
        """
        raise self._task.refuse_export("C")

    @property
    def frequency_(self) -> str:
        """How far apart the values are, in words."""
        return str(self._task.frequency)

    @property
    def seasons_(self) -> tuple[int, ...]:
        """The seasons' lengths, in steps. How strong each one is, is learned for each series."""
        return self._task.seasons

    @property
    def blend_(self) -> dict[str, float]:
        """The weight of the networks in the forecast, and of each method that needs none."""
        shares = dict(zip(self._task.classical_names, self._task.classical_shares, strict=True))
        shares = {"networks": self._fitted.total_share} | shares
        return {name: share / sum(shares.values()) for name, share in shares.items()}

    @property
    def _task(self) -> Forecasting:
        return cast(Forecasting, self._fitted.task)

    def _rows(self, table: Any, names: Any = None) -> Rows:
        return read_rows(self._fitted, self._reader, table, names)

    def _maker(self, rows: Rows, panel: Panel) -> WindowMaker:
        with thread_limit(resolve_threads(self.n_jobs)):
            return self._task.window_maker(rows, panel)

    def _forecasts(self, maker: WindowMaker, origins: Cells) -> Forecasts:
        return Forecasts.of(self._fitted, maker, origins, self._hardware)

    def _outlook(self, history: Rows, future: Any) -> Outlook:
        task = self._task
        schedule = Schedule.after(task, panel := history_panel(task, history), history)
        ahead = (
            None if future is None else self._rows(future, (task.time, task.series, *task.known))
        )
        maker = self._maker(history, panel)
        maker = with_future(task, maker, history, ahead, schedule.steps, schedule.local)
        return Outlook(maker, schedule, self._forecasts(maker, panel.lasts))
