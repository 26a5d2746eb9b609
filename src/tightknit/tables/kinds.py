"""The kinds of column. To add one, add a row to `KINDS`."""

import math
import re
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import option
from tightknit.tables.notation.dates import dates_of_numbers, parse_dates
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.rules import WAYS

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0}
_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.0+")


class Notations(NamedTuple):
    """Two ways of writing one kind of value, and the option that chooses between them."""

    option: str
    telltales: str  # text with none of these characters reads the same both ways
    doubt: str  # about a text that fits both

    @property
    def ways(self) -> tuple[str, str]:
        return WAYS[self.option][1]

    @property
    def question(self) -> str:
        return self.doubt + " or ".join(option(self.option, way) for way in self.ways) + "."


class Conversion(NamedTuple):
    """How a kind's values become floats. Both functions give NaN where they fail."""

    noun: str
    from_texts: Callable[[Sequence[str], str], Floats]  # under one notation
    from_numbers: Callable[[Floats], Floats]  # that were stored as numbers
    notations: Notations | None = None


class Kind(NamedTuple):
    plural: str
    conversion: Conversion | None = None  # with none, the column holds labels


def label_of(value: object) -> str:
    """A value's text. One missing value turns a column's 1 into 1.0, so the two are one."""
    is_real = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    if is_real and abs(value) < math.inf and value % 1 == 0:  # type: ignore[arg-type, operator]
        return str(int(value))  # type: ignore[call-overload]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def without_zeros(text: str) -> str:
    """250 for 250.0, and any other text as it is."""
    return text.partition(".")[0] if _WHOLE_WITH_POINT.fullmatch(text) else text


def as_floats(values: Any) -> Any:
    """Numbers in the narrower float that holds them exactly."""
    fits_float32 = np.can_cast(values.dtype, np.float32)
    return values.astype(np.float32 if fits_float32 else np.float64, copy=False)


def _truths(texts: Sequence[str], way: str) -> Floats:
    return np.array([_TRUTH.get(without_zeros(text).lower(), math.nan) for text in texts])


def _truths_of_numbers(numbers: Floats) -> Floats:
    return np.where((numbers == 0) | (numbers == 1), numbers, math.nan)


_ORDERS = Notations("date_order", "/-", "which may start with the day or the month. Give ")
_MARK_DOUBT = "whose mark may separate decimals or thousands. Give the decimal mark: "
_MARKS = Notations("decimal", ".,\uff0e\uff0c", _MARK_DOUBT)
KINDS = {
    "boolean": Kind("booleans", Conversion("true or false", _truths, _truths_of_numbers)),
    "date": Kind("dates", Conversion("a date", parse_dates, dates_of_numbers, _ORDERS)),
    "number": Kind("numbers", Conversion("a number", parse_numbers, np.asarray, _MARKS)),
    "category": Kind("categories"),
    "text": Kind("text"),
}
