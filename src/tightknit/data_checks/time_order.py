"""Detecting a table whose rows are sorted by date."""

import numpy as np

from tightknit.runtime.diagnostics import option, warn
from tightknit.tables.rows import Rows

_LEAST_DATES = 20
_MOST_STEPS_BACK = 0.05  # the most out-of-order steps in a sorted table, per step in order


def warn_of_order_in_time(rows: Rows) -> None:
    """Warn if the rows are sorted by a date column, and suggest setting `time_column`.

    The model may be meant to predict later rows, and a random validation split would then be
    optimistic.
    """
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
