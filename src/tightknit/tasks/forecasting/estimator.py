"""The estimator that forecasts series."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import narwhals as nw
import numpy as np

from tightknit.estimators.trainable import Trainable
from tightknit.files.options import Files
from tightknit.inputs.training_rows import FitArguments, TrainingReader
from tightknit.model.settings import shared_settings
from tightknit.runtime.diagnostics import InputError, option
from tightknit.runtime.settings import checked_settings, documented
from tightknit.tables.roles import ColumnRoles
from tightknit.tables.rules import Rules
from tightknit.tables.targets import read_targets, target_names, warn_of_another_order
from tightknit.tasks.forecasting.plan import forecasting_plan, new_task
from tightknit.tasks.forecasting.predictor import SeriesPredictor
from tightknit.tasks.forecasting.reading import with_plain_keys
from tightknit.tasks.forecasting.settings import ForecasterSettings
from tightknit.training.fit import Fit
from tightknit.training.job import Job
from tightknit.training.task_hooks import TaskHooks


@documented
class Forecaster(SeriesPredictor, Trainable):
    """Forecasts the next values of one series or of thousands, with one model for them all.

    The table has a row for each series and time, in any order. The frequency and the seasons are
    found, and series may start late, end early or have gaps.

    Parameters
    ----------
    {settings}

    Attributes
    ----------
    scores_ : dict or None
        The backtest's `mase`, `mae` and `rmse`, each with a 95% interval, and each as a list over
        the horizon, as in `mase_by_step`.
    baseline_scores_ : dict
        The same for the `seasonal_naive` forecast.
    frequency_ : str
    seasons_ : tuple of int
        In steps.
    blend_ : dict
        The weights of the networks and of the classical methods.
    columns_ : dict
        Each column's kind, or "ignore" if it was left out.
    settings_ : dict
        The settings that were used, with the preset's choices.
    history_ : list of dict
        For each run and epoch, the loss and the seconds. Each member has two runs.
    stop_reason_ : str
    target_names_ : tuple of str
    feature_names_in_ : ndarray of str
    n_features_in_ : int

    Notes
    -----
    - A column that is not `known` is read only up to the origin of a forecast.
    - Forecasts are medians, unless `loss="squared"` makes them means, which can be added up.
    - The model holds no rows, so `predict` is given the history.

    Examples
    --------
    >>> import pandas as pd
    >>> from tightknit import Forecaster
    >>> days = pd.date_range("2024-01-01", periods=70)
    >>> sales = pd.DataFrame({"day": days, "units": 20 + 5 * (days.day_of_week == 5)})
    >>> model = Forecaster(7, time_column="day", random_state=0).fit(sales, "units")
    >>> model.predict(sales)["units"].round().tolist()
    [20.0, 20.0, 20.0, 20.0, 20.0, 25.0, 20.0]
    """

    def fit(self, table: Any, y: Any) -> Self:
        """Train on the history of every series, and backtest the result.

        Parameters
        ----------
        table : data frame or Files
            A row for each series and time.
        y : str or array-like of shape (rows,)
            The name of the column to forecast, or its values. A history then needs them as a
            column, under the name that they have or else "y". A missing value is a gap.

        Returns
        -------
        self
        """
        given, options = ForecasterSettings(**checked_settings(self)), self._options()
        table = with_plain_keys(table, given.time_column, given.series_column)
        if isinstance(table, Files) and (table.weight or table.group):
            role = option("weight" if table.weight else "group")
            raise InputError(f"{role} does not apply to forecasting.")
        table, target = (table, y) if isinstance(y, str) else _with_target(table, y)
        with ExitStack() as stack:
            checkpoint, options, noted = self._begin_run(stack, options)
            reader = self._reader._replace(read_y=read_targets)
            reader = reader._replace(rules=reader.rules + _rules_of_roles(given, target))
            rows, origin, *_ = TrainingReader(reader).read(FitArguments(table, None))
            if rows.unsampled:
                raise InputError(
                    f"A forecaster needs whole series, which {option('max_memory')} cannot hold."
                )
            task, settings = new_task(rows, origin, target, given), shared_settings(given)
            job = Job(rows, task, TaskHooks(settings), settings, ColumnRoles(), origin, options)
            model = Fit(forecasting_plan(replace(job, checkpoint=checkpoint), given)).run()
            self._keep(model, len(rows), noted)
        return self


def _with_target(table: Any, y: Any) -> tuple[Any, str]:
    """Return a frame with the values `y` as a column, and that column's name."""
    frame, names = nw.from_native(table, eager_only=True, pass_through=True), target_names(y)
    if isinstance(table, Files) or not isinstance(frame, nw.DataFrame):
        raise InputError(f"{option('y')} must name a column, unless the table is a data frame.")
    if np.shape(y) not in ((len(frame),), (len(frame), 1)):
        raise ValueError(
            f"y must have one value for each of {len(frame):,} rows; got {np.shape(y)}."
        )
    if names[0] in frame.columns and frame[names[0]].to_numpy().tobytes() != np.ravel(y).tobytes():
        raise InputError(
            f"The table has a column {names[0]!r} that differs from y, and a history would be read "
            "from that. Put the values in the table, and give their column's name."
        )
    warn_of_another_order(table, y)
    column = nw.new_series(names[0], np.ravel(y), backend=frame.implementation)
    return nw.maybe_reset_index(frame).with_columns(column).to_native(), names[0]


def _rules_of_roles(given: ForecasterSettings, target: str) -> Rules:
    """Return the rules under which no column that has a role is left out, or misjudged."""
    kinds = [(target, "number")]
    kinds += [] if given.series_column is None else [(str(given.series_column), "category")]
    roles = given.time_column, given.series_column, *given.known
    needed = tuple((str(name), "") for name in roles if name is not None)
    return Rules(tuple(kinds), needed=needed)
