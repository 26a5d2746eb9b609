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
from tightknit.tables.table import Schema, Table, is_missing
from tightknit.tables.targets import no_targets
from tightknit.tasks.forecasting.covariates import encoded
from tightknit.tasks.forecasting.panel import Cells, Panel, checked_slots, rows_of_cells
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import WindowMaker


def with_index_as_columns(table: Any, names: list[Any]) -> Any:
    """Return a pandas frame with those of the named levels of its index that are no columns."""
    if not nw.dependencies.is_pandas_dataframe(table):
        return table
    levels = [n for n in table.index.names if n is not None and n in names and n not in table]
    return table.reset_index(levels) if levels else table


def read_rows(model: Model, reader: InputReader, table: Any, names: Any = None) -> Rows:
    """Return a table's rows as the model's columns, or as those of them that are in `names`."""
    task, watch, columns = cast(Forecasting, model.task), DriftWatch(model), model.reader
    kinds = {k: kind for k, kind in columns.features.items() if names is None or k in names}
    columns = replace(columns, schema=Schema(tuple(kinds.values()), tuple(kinds)))
    if isinstance(table, Files):
        source = reader.source(table)
        parsers = columns.parsers(source, watch.notes)
        pieces = [(columns.read_features(parser), parser.sheet.places) for parser in parsers]
        read = Table.concatenated([piece for piece, _ in pieces])
        places = Places.concatenated([each for _, each in pieces], source.name)
    else:
        table = with_index_as_columns(table, [task.time, task.series])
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
    return panel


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
    if (is_lacking := rows[cells] < 0).any():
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
    table = (future or history).table.take(rows[cells].ravel())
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
    steps = checked_slots(keys, task.frequency) - panel.last_slots[owners]
    used = np.flatnonzero((owners >= 0) & (steps > 0) & (steps <= task.n_steps))
    cells = panel.lasts[owners[used]] + steps[used]
    return rows_of_cells(keys, task.frequency, used, cells, len(panel.values))
