"""The times that a forecast is for, and the forecast as a frame of the history's library."""

from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from tightknit.core.arrays import Floats
from tightknit.tables.rows import Rows
from tightknit.tasks.forecasting.forecasts import Forecasts
from tightknit.tasks.forecasting.frequency import latest_days_of_month
from tightknit.tasks.forecasting.panel import Cells, Panel
from tightknit.tasks.forecasting.reading import is_period, with_plain_keys
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import WindowMaker


class Schedule(NamedTuple):
    """The times that follow each series. Each array is (series, horizon)."""

    steps: Cells  # the slots after the last value: 1, 2, 3, ... unless the clocks change
    local: Floats
    times: Floats  # as a table holds them, which is in UTC if they have a zone
    is_zoned: bool

    @classmethod
    def after(cls, task: Forecasting, panel: Panel, history: Rows) -> "Schedule":
        frequency, keys, rows = task.frequency, panel.keys, panel.rows[panel.lasts]
        position = list(history.table.schema.by_name()).index(task.time)
        given, last = history.table.number_column(position), keys.times[rows]
        steps = np.tile(np.arange(1, task.horizon + 1), (len(panel), 1))
        days = steps[:, 0]
        if frequency.unit == "month":
            days = latest_days_of_month(keys.times, keys.series)[panel.series]
        times = local = frequency.later(last, steps, days)
        if zone := frequency.zone:
            # A table of several zones has rows whose offsets are not the usual one.
            own = (last - zone.local(given[rows], None))[:, None]
            times = local - own - zone.offsets_at(local)
            if frequency.follows_clock_changes:
                times = given[rows, None] + steps * frequency.step / 1000
                local = zone.local(times.ravel(), None).reshape(times.shape) + own
                steps = np.maximum(frequency.slots(local)[0] - panel.last_slots[:, None], 1)
        return cls(steps, local, times, bool(zone) or position in history.table.clocks)


class Outlook(NamedTuple):
    """The forecasts that follow every series of a history."""

    maker: WindowMaker
    schedule: Schedule
    forecasts: Forecasts

    def at_times(self, values: Any) -> Any:
        """Return (series, steps) values at the schedule's times, as (series, horizon)."""
        return np.take_along_axis(values, self.schedule.steps - 1, axis=1)


def forecast_frame(
    task: Forecasting, history: Any, panel: Panel, schedule: Schedule, columns: dict[str, Floats]
) -> Any:
    """Return a row for each series and step, with the (series, horizon) arrays in `columns`.

    The series and the times keep the types that they have in a frame, but times that were text
    become datetimes. Any other history gives an Arrow table.
    """
    history = with_plain_keys(history, task.time, task.series, keeps_periods=True)
    frame = nw.from_native(history, pass_through=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if not isinstance(frame, nw.DataFrame):
        frame = nw.from_dict({}, backend="pyarrow")
    backend, order, found = frame.implementation, _in_order(panel.keys.labels), dict[str, Any]()
    if task.series is not None and task.series in frame.columns:
        rows = np.repeat(panel.rows[panel.lasts[order]], task.horizon).astype(np.int64)
        found[task.series] = nw.maybe_reset_index(frame[task.series][rows]).to_native()
    elif task.series is not None:
        found[task.series] = np.repeat(np.array(panel.keys.labels, object)[order], task.horizon)
    kind = frame[task.time].dtype if task.time in frame.columns else None
    found[task.time] = _times(
        schedule.times[order].ravel(), schedule, panel, kind, backend
    ).to_native()
    if backend.is_pandas() and is_period(history.get(task.time)):
        found[task.time] = found[task.time].dt.to_period(history[task.time].dt.freq)
    found |= {name: values[order].ravel() for name, values in columns.items()}
    return nw.from_dict(found, backend=backend).to_native()


def _in_order(labels: tuple[str, ...]) -> Cells:
    """Return the order of the sorted labels in which, if all are numbers, 10 comes after 9."""
    if labels and all(label.isdecimal() for label in labels):
        return np.argsort(list(map(float, labels)), kind="stable")
    return np.arange(len(labels) or 1)


def _times(times: Floats, schedule: Schedule, panel: Panel, kind: Any, backend: Any) -> Any:
    """Return a column of times, of the type `kind` if that can hold them."""
    if not panel.keys.is_date:
        column = nw.new_series("", times.astype(np.int64), backend=backend)
        return column.cast(kind) if kind and kind.is_float() else column
    column = nw.new_series("", np.rint(1000 * times).astype("M8[ms]"), backend=backend)
    if schedule.is_zoned or getattr(kind, "time_zone", None):
        column = column.dt.replace_time_zone("UTC")
        column = column.dt.convert_time_zone(getattr(kind, "time_zone", None) or "UTC")
    elif kind in (nw.Date, None) and not (times % 86400).any() and not backend.is_pandas():
        return column.cast(nw.Date)
    return column.cast(kind) if kind == nw.Datetime else column
