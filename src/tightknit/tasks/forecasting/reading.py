"""Reading a forecaster's tables: the history, and the future with its known columns."""

from dataclasses import replace
from typing import Any, cast

import narwhals as nw
import numpy as np

from tightknit.data_checks.drift import DriftWatch
from tightknit.files.options import Files
from tightknit.inputs.reader import InputReader
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import InputError, counted, listing, option, warn
from tightknit.tables.rows import Places, Rows
from tightknit.tables.rules import Rules
from tightknit.tables.table import Categories, Schema, Table, is_missing
from tightknit.tables.targets import no_targets
from tightknit.tasks.forecasting.covariates import encoded
from tightknit.tasks.forecasting.panel import Cells, Panel, are_near_clock_change, rows_of_cells
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import WindowMaker

_MANY_GAPS, _FEW_INTERVALS = 0.2, 3
_SPRING_WEEKS = {3: (7, 24), 9: 23, 10: 0}


def with_plain_keys(table: Any, time: Any, series: Any, keeps_periods: bool = False) -> Any:
    """Return a pandas frame with its series and times as columns, and periods as their starts."""
    if not nw.dependencies.is_pandas_dataframe(table):
        return table
    names = [name for name in (time, series) if name is not None and name not in table]
    if levels := [name for name in table.index.names if name in names]:
        table = table.reset_index(levels)
    if time in table and is_period(table[time]) and not keeps_periods:
        table = table.copy(deep=False)
        table[time] = table[time].dt.start_time
    return table


def is_period(column: Any) -> bool:
    return str(getattr(column, "dtype", "")).startswith("period[")


def read_rows(model: Model, reader: InputReader, table: Any, names: Any = None) -> Rows:
    """Return a table's rows as the model's columns, or as those of them that are in `names`."""
    task, watch, columns = cast(Forecasting, model.task), DriftWatch(model), model.reader
    kinds = {k: kind for k, kind in columns.features.items() if names is None or k in names}
    # A new series is never taken for another spelling of a known one.
    labels = {name: known for name, known in columns.labels.items() if name != task.series}
    columns = replace(columns, schema=Schema(tuple(kinds.values()), tuple(kinds)), labels=labels)
    needed = Rules(needed=tuple((name, "") for name in (task.series, *task.known) if name))
    reader = reader._replace(rules=reader.rules + needed)
    if isinstance(table, Files):
        source = reader.source(table)
        parsers = columns.parsers(source, watch.notes)
        pieces = [(columns.read_features(parser), parser.sheet.places) for parser in parsers]
        read = Table.concatenated([piece for piece, _ in pieces])
        places = Places.concatenated([each for _, each in pieces], source.name)
    else:
        table = with_plain_keys(table, task.time, task.series)
        read = columns.read(table, reader.rules, watch.notes, reader.owner)
        places = Places(np.arange(len(read)))
    if not len(read):
        raise InputError("The table has no rows.")
    if names is None:  # New series, later times and other levels are expected, and are no drift.
        own = [i for i in read.categories_at if list(kinds)[i] in task.covariates.roles]
        watch.add_labels(read, own)
    watch.warn()
    return Rows.of(read, no_targets(len(read)), places=places)


def history_panel(task: Forecasting, history: Rows) -> Panel:
    """Return the panel of a history in which every series has a value."""
    panel = task.panel(history)
    if len(empty := np.setdiff1d(np.arange(panel.keys.n_series), panel.series)):
        raise InputError(
            f"There is too little history: {panel.keys.name(empty[0])} has no value of "
            f"{task.names[0]!r}."
        )
    cells = np.flatnonzero(panel.are_within(panel.lengths) & (panel.rows >= 0))
    intervals = np.diff(cells)[np.diff(panel.owners[cells]) == 0]
    if len(intervals) >= _FEW_INTERVALS and 1 < intervals.max() <= 1.25 * intervals.min():
        raise InputError(
            f"The model's series come {task.frequency}, but the history's rows are "
            f"{intervals.min():,} such steps apart."
        )
    warn_of_absent_rows(task, panel)
    return panel


def warn_of_absent_rows(task: Forecasting, panel: Panel) -> None:
    """Warn if many times have no row, and the table may have left its zeros out."""
    share = np.mean(panel.rows[panel.are_within(panel.lengths)] < 0)
    if share > _MANY_GAPS and np.nanmin(panel.values) > 0:
        warn(
            f"The series come {task.frequency}, but {share:.0%} of those times have no row. They "
            f"are taken as unknown. If {task.names[0]!r} was 0 then, add those rows, or the "
            "forecasts will be too high."
        )


def continued(task: Forecasting, history: Rows, later: Rows) -> tuple[Rows, int]:
    """Return the history up to its last values, followed by `later`, and how many rows came first.

    The columns that `later` lacks are missing in its rows.
    """
    panel, table = task.panel(history), history.table
    lasts = np.full(panel.keys.n_series, -np.inf)
    lasts[panel.series] = panel.keys.times[panel.rows[panel.lasts]]
    history = history.take(panel.keys.times <= lasts[panel.keys.series])
    given = dict(zip(later.table.schema.by_name(), later.table.columns(), strict=True))
    blanks = np.full(len(later), np.nan), Categories(np.full(len(later), -1, np.int32), ())
    typed = [
        given.get(name, (kind, blanks[i in table.categories_at]))
        for i, (name, kind) in enumerate(table.schema.by_name().items())
    ]
    clocks = {list(given)[i]: clock for i, clock in later.table.clocks.items()}
    later = replace(later, table=Table.of(typed, table.schema.names, clocks))
    return Rows.concatenated([history, later]), len(history)


def with_future(
    task: Forecasting,
    maker: WindowMaker,
    history: Rows,
    future: Rows | None,
    steps: Cells,
    times: Any,
) -> WindowMaker:
    """Return the maker with the known columns of the cells that are `steps` after each series.

    They come from `future`, or else from the rows of the history that follow its last values.
    `times` has those cells' local times.
    """
    panel, cells = maker.panel, maker.panel.lasts[:, None] + steps
    if future is None and not task.known:
        return maker
    rows = panel.rows if future is None else _rows_of_future(task, panel, future)
    found = rows[cells]
    # Local times with no zone lack the hour that the clocks skip, so an earlier row stands in.
    for series, step in np.argwhere(
        (found < 0) & are_near_clock_change(times, task.frequency, _SPRING_WEEKS)
    ):
        found[series, step] = found[series, step - 1] if step else found[series].max()
    if (is_lacking := found < 0).any():
        if future is None and is_lacking.all():
            raise InputError(
                f"The model needs the future values of {listing(task.known)}. Give them in "
                f"{option('future', ...)}, with a row for each series and time."
            )
        series, step = np.argwhere(is_lacking)[0]
        raise InputError(
            f"The future lacks {counted(int(is_lacking.sum()), 'row')}, the first for "
            f"{panel.keys.name(panel.series[series])} at {panel.keys.when(times[series, step])}."
        )
    table = (future or history).table.take(found.ravel())
    for name, (_, column) in zip(table.schema.by_name(), table.columns(), strict=True):
        if name in task.known and (n_gaps := int(is_missing(column).sum())):
            warn(f"The future has no value of {name!r} in {counted(n_gaps, 'row')}.")
    inputs = encoded(task.covariates.known, table, np.arange(len(table)))
    return maker._replace(known=maker.known.replaced(cells.ravel(), inputs))


def _rows_of_future(task: Forecasting, panel: Panel, future: Rows) -> Any:
    """Return each cell's row of `future`, or -1. Rows for other series and times are left out."""
    keys = task.keys(future)
    place = {label: i for i, label in enumerate(panel.keys.labels)}
    owners = np.array([place.get(label, -1) for label in keys.labels] or [0])[keys.series]
    slots, offsets = task.frequency.slots(keys.times)
    usual = task.frequency.slots(panel.keys.times[panel.rows[panel.lasts]])[1]
    steps, is_on_time = slots - panel.last_slots[owners], offsets == usual[owners]
    used = np.flatnonzero((owners >= 0) & is_on_time & (steps > 0) & (steps <= task.n_steps))
    cells = panel.lasts[owners[used]] + steps[used]
    return rows_of_cells(keys, task.frequency, used, cells, len(panel.values))
