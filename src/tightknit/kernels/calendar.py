"""The inputs for one column of dates. `encoding/dates/calendar.py` has them in NumPy."""

import numpy as np

from tightknit.kernels import vector_math as xp
from tightknit.kernels.emitter import Emitter, Matrix, Record, Variable
from tightknit.kernels.encoding import softly_clipped
from tightknit.kernels.values import FLOATS, Value

_DAY = 86_400.0

TIMELINE = np.dtype(
    [
        ("column", "i8"),  # of the numbers
        ("shift", "i8"),  # the compact column that holds the seconds ahead of UTC, or -1
        ("hours", "i8"),  # the input that is a position on the curve of the day, or -1
        ("start", "i8"),  # its first direct input
        *[(name, "f8") for name in ("first", "last", "centre", "factor", "knee", "reach")],
        ("wave_height", "f8"),
        ("last_knot", "f8"),
    ]
)


def timeline(
    e: Emitter,
    numbers: Matrix,
    compact: Matrix,
    facts: Matrix,
    periods: Matrix,
    weekdays: Matrix,
    out: Matrix,
    *,
    bits: int,
) -> None:
    """`facts` holds a `TIMELINE`. The periods and the weekdays are in float64."""
    numbers, data_row = numbers.holding(FLOATS[bits]), e.data_rows()
    periods, weekdays = periods.holding(FLOATS[64]), weekdays.holding(FLOATS[64])
    line = Record(facts.start.address, TIMELINE)
    for row in e.range(0, out.rows):
        seconds = numbers.row(data_row(row)).scalar(line["column"]).to(FLOATS[64])
        inputs, is_known = out.row(row) + line["start"], seconds.equals(seconds)
        with e.when(is_known):  # The inputs of a missing date stay 0.
            held = xp.minimum(xp.maximum(seconds, line["first"]), line["last"])
            trend = (held - line["centre"]) * line["factor"]
            inputs.store(0, softly_clipped(trend, line["knee"], 1 / line["reach"]))
            local = Variable(seconds)
            with e.when(line["shift"] >= 0):
                local.value += compact.row(data_row(row)).scalar(line["shift"])
            for j in e.range(0, periods.columns):
                turns = _fraction(local.value / periods.start.scalar(j))
                for place, phase in ((1 + j, 0.0), (1 + j + periods.columns, 0.25)):
                    inputs.store(place, line["wave_height"] * xp.sin_of_turns(turns + phase))
            day = xp.floor(local.value / _DAY)
            for j in e.range(0, weekdays.columns):
                is_that = (day - 7 * xp.floor(day / 7)).equals(weekdays.start.scalar(j))
                inputs.store(1 + 2 * periods.columns + j, xp.where(is_that, day.like(1), 0.0))
            with e.when(line["hours"] >= 0):
                out.row(row).store(line["hours"], _fraction(local.value / _DAY) * line["last_knot"])


def _fraction(x: Value) -> Value:
    return x - xp.floor(x)
