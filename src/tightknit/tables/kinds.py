"""The kinds of column. To add one, add a row to `KINDS`."""

import datetime as dt
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import option
from tightknit.tables.text_dates import parse_dates, seconds_of
from tightknit.tables.text_numbers import parse_numbers

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0}
_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.0+")


class Notations(NamedTuple):
    """Two ways of writing one kind of value, and the option that chooses between them."""

    option: str
    ways: tuple[str, str]
    telltales: str  # text with none of these characters reads the same both ways
    doubt: str  # about a text that fits both

    @property
    def question(self) -> str:
        return self.doubt + " or ".join(option(self.option, way) for way in self.ways) + "."


class Conversion(NamedTuple):
    """How a kind's values become floats."""

    noun: str
    from_cell: Callable[[Any], float]  # raises an error for a cell of another kind
    from_texts: Callable[[Sequence[str], str], Floats]  # under one notation; NaN where it fails
    notations: Notations | None = None


class Kind(NamedTuple):
    plural: str
    conversion: Conversion | None = None  # with none, the column holds labels
    cell_types: tuple[type, ...] = ()  # Python's, which show a column to be of this kind
    dtype_kinds: str = ""  # and NumPy's


def label_of(value: object) -> str:
    """A category's text. One missing value turns a column's 1 into 1.0, so the two are one."""
    if isinstance(value, Real) and not isinstance(value, bool | np.timedelta64) and value % 1 == 0:
        return str(int(value))  # type: ignore[call-overload]
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text.partition(".")[0] if _WHOLE_WITH_POINT.fullmatch(text) else text


def as_floats(values: Any) -> Any:
    """Numbers in the narrower float that holds them exactly; dates and durations in seconds."""
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]") - np.datetime64(0, "us")
    if values.dtype.kind == "m":
        return values.astype("timedelta64[us]") / np.timedelta64(1, "s")
    fits_float32 = np.can_cast(values.dtype, np.float32)
    return values.astype(np.float32 if fits_float32 else np.float64, copy=False)


def _truth(cell: Any) -> float:
    return _TRUTH[label_of(cell).strip().lower()]


def _truths(texts: Sequence[str], way: str) -> Floats:
    return np.array([_TRUTH.get(label_of(text).lower(), math.nan) for text in texts])


def _moment(cell: Any) -> float:
    if isinstance(cell, np.datetime64):
        return float(as_floats(cell))
    if isinstance(cell, str):
        cell = dt.datetime.fromisoformat(cell.strip())
    if not isinstance(cell, dt.date):
        raise TypeError
    return seconds_of(cell)


def _number(cell: Any) -> float:
    if isinstance(cell, np.datetime64):
        raise TypeError
    if isinstance(cell, np.timedelta64):
        return float(as_floats(cell))
    if isinstance(cell, dt.time):
        return seconds_of(dt.datetime.combine(dt.date(1970, 1, 1), cell))
    return cell.total_seconds() if isinstance(cell, dt.timedelta) else float(cell)


_ORDER_DOUBT = "which may start with the day or the month. Give "
_ORDERS = Notations("date_order", ("dmy", "mdy"), "/-", _ORDER_DOUBT)
_MARK_DOUBT = "whose mark may separate decimals or thousands. Give the decimal mark: "
_MARKS = Notations("decimal", ("point", "comma"), ".,", _MARK_DOUBT)
_BOOLEANS, _DATES = (bool, np.bool_), (dt.date, np.datetime64)
_REALS = Real, Decimal, dt.timedelta, dt.time
# A cell is of the first kind that lists its type.
KINDS = {
    "boolean": Kind("booleans", Conversion("true or false", _truth, _truths), _BOOLEANS, "b"),
    "date": Kind("dates", Conversion("a date", _moment, parse_dates, _ORDERS), _DATES, "M"),
    "number": Kind(
        "numbers", Conversion("a number", _number, parse_numbers, _MARKS), _REALS, "iufm"
    ),
    "category": Kind("categories", cell_types=(object,)),
}
