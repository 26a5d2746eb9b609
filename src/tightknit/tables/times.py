"""The column that says when each row happened."""

from dataclasses import replace

import numpy as np

from tightknit.core.array_checks import refuse_cells
from tightknit.runtime.diagnostics import InputError, option, warn
from tightknit.tables.clocks import DAY
from tightknit.tables.origin import Origin
from tightknit.tables.roles import find_feature
from tightknit.tables.rows import Rows

_N_BLOCKS, _LEAST_BLOCKS = 20, 5
_LEAST_DATES = 20
_MOST_STEPS_BACK = 0.05  # of the changes from row to row, in a table that is in order


def find_time_column(given: str | int, rows: Rows, origin: Origin) -> int:
    """Its position among the features."""
    schema, setting = rows.table.schema, option("time_column", given)
    i, name = find_feature(setting, given, rows.table, origin)
    if schema.kinds[i] not in ("date", "number"):
        raise InputError(
            f"{setting} needs dates or numbers, but that column's kind is {schema.kinds[i]}. If "
            f"they are dates, give {option('kinds', {name: 'date'})}."
        )
    times = rows.table.number_column(i)
    with rows.places.cited():
        refuse_cells(repr(name), times, np.isnan(times), "every row needs a time")
    return i


def in_blocks_of_time(rows: Rows, column: int) -> Rows:
    """As their groups. Rows of one day share its luck, so random folds would reward learning it."""
    times = rows.table.number_column(column)
    edges = np.unique(np.quantile(times, np.arange(1, _N_BLOCKS) / _N_BLOCKS, method="lower"))

    def grouped(piece: Rows) -> Rows:
        return replace(piece, groups=np.searchsorted(edges, piece.table.number_column(column)))

    n_blocks = len(np.unique(np.searchsorted(edges, times)))
    return rows.changed(grouped) if n_blocks >= _LEAST_BLOCKS else rows


def in_days(rows: Rows) -> Rows:
    """With a group for each day, if the table has dates whose days are many, and are shared."""
    dates = [i for i, kind in enumerate(rows.table.schema.kinds) if kind == "date"]
    counts = {i: len(np.unique(rows.table.number_column(i) // DAY)) for i in dates}
    shared = [i for i in dates if _LEAST_DATES <= counts[i] <= len(rows) / 2]
    if not shared:
        return rows

    def grouped(piece: Rows) -> Rows:
        days = piece.table.number_column(min(shared, key=counts.__getitem__)) // DAY
        alone = -(2**40) - piece.places.numbers
        return replace(piece, groups=np.where(np.isnan(days), alone, days).astype(np.int64))

    # A day that fills much of the table stands for no date, and could not be held out.
    largest = np.unique(np.asarray(grouped(rows).groups), return_counts=True)[1].max()
    return rows.changed(grouped) if largest < len(rows) / 8 else rows


def warn_of_order_in_time(rows: Rows) -> None:
    """A table that grows at its end is mostly used to predict its next rows."""
    schema = rows.table.schema
    for i in (i for i, kind in enumerate(schema.kinds) if kind == "date"):
        times = rows.table.number_column(i)
        steps = np.diff(times := times[~np.isnan(times)])
        n_back, n_forward = sorted([np.sum(steps < 0), np.sum(steps > 0)])
        if n_back <= _MOST_STEPS_BACK * n_forward and len(np.unique(times)) >= _LEAST_DATES:
            name = schema.names[i] if schema.names else i
            warn(
                f"The rows are in order of {schema.describe(i)}. If the model is for later rows, "
                f"give {option('time_column', name)}, or the held-out scores will flatter it."
            )
            return
