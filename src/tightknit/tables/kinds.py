"""The kinds of column, such as number, date and category. To add one, add it to `KINDS`."""

import math
import re
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.tables.notation.dates import dates_of_numbers, parse_dates
from tightknit.tables.notation.numbers import parse_numbers
from tightknit.tables.rules import FORMAT_OPTIONS

_TRUTH = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "1": 1.0, "0": 0.0}
_WHOLE_WITH_POINT = re.compile(r"-?[0-9]+\.0+")


class Notations(NamedTuple):
    """The two rival formats of numbers or of dates, and the user's option for choosing one.

    Numbers have a decimal point or a decimal comma. Dates start with the day or with the month.
    """

    option: str
    telltales: str  # text with none of these characters parses the same in both formats
    doubt: str  # the part of the error message that explains why a text is ambiguous
    request: str  # the words that ask for the option

    @property
    def formats(self) -> tuple[str, str]:
        return FORMAT_OPTIONS[self.option][1]


class Conversion(NamedTuple):
    """The functions that convert a column of numbers, dates or booleans to floats.

    One parses text, and the other converts cells that were stored as numbers. Both give NaN for a
    value that they cannot convert.
    """

    noun: str
    from_texts: Callable[[Sequence[str], str], Floats]  # parses texts in the given format
    from_numbers: Callable[[Floats], Floats]  # converts cells that were stored as numbers
    notations: Notations | None = None


class Kind(NamedTuple):
    """A column type, such as number or date: its name in messages, and its conversion to floats."""

    plural: str
    conversion: Conversion | None = None  # None if the column holds categories or text


def conversion_of(kind: str) -> Conversion:
    return cast(Conversion, KINDS[kind].conversion)


def notations_of(kind: str) -> Notations:
    return cast(Notations, conversion_of(kind).notations)


def label_of(value: object) -> str:
    """Return a value as the text of a category or a class label.

    Whole floats are written as integers, because one missing value turns a column's 1 into 1.0.
    """
    is_real = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    if is_real and abs(value) < math.inf and value % 1 == 0:  # type: ignore[arg-type, operator]
        return str(int(value))  # type: ignore[call-overload]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def without_zeros(text: str) -> str:
    """Strip the decimal zeros from a whole number, as in "250.0". Other text is unchanged."""
    return text.partition(".")[0] if _WHOLE_WITH_POINT.fullmatch(text) else text


def as_floats(values: Any) -> Any:
    """Return numbers as float32 if their dtype fits in it exactly, and otherwise as float64."""
    fits_float32 = np.can_cast(values.dtype, np.float32)
    return values.astype(np.float32 if fits_float32 else np.float64, copy=False)


def _truths(texts: Sequence[str], column_format: str) -> Floats:
    """Parse texts as booleans, giving 1, 0 or NaN."""
    return np.array([_TRUTH.get(without_zeros(text).lower(), math.nan) for text in texts])


def _truths_of_numbers(numbers: Floats) -> Floats:
    return np.where((numbers == 0) | (numbers == 1), numbers, math.nan)


_ORDERS = Notations("date_order", "/-", "which may start with the day or the month.", "Give")
_MARK_DOUBT = "whose mark may separate decimals or thousands."
_MARKS = Notations("decimal", ".,\uff0e\uff0c", _MARK_DOUBT, "Give the decimal mark:")
KINDS = {
    "boolean": Kind("booleans", Conversion("true or false", _truths, _truths_of_numbers)),
    "date": Kind("dates", Conversion("a date", parse_dates, dates_of_numbers, _ORDERS)),
    "number": Kind("numbers", Conversion("a number", parse_numbers, np.asarray, _MARKS)),
    "category": Kind("categories"),
    "text": Kind("text"),
}
