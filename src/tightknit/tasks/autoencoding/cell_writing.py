"""Turning expected values back into cells, of the type and spelling that their column has."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import product
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.clocks import DAY
from tightknit.tables.origin import Origin, Spelling
from tightknit.tables.table import Categories, Column, is_missing

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_AFFIXES = re.compile(r"([^\d(+-]*)[-+]?[\d.,' ]*\d([^\d)+-]*)")  # as in "$1,200" or "74 bhp"
_CLOCK = re.compile(r"-?\d+(:\d\d){1,2}(\.\d+)?")
_DAYS: tuple[str, ...] = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y%m%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%b %d, %Y",
    "%d-%b-%Y",
)
_DAYS += "%B %d, %Y", "%d %B %Y", "%d-%b-%y", "%d.%m.%y", "%Y-%m", "%b %Y"
_DAYS_BY_ORDER = {
    "dmy": ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"),
    "mdy": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"),
}
_TIMES = "", " %H:%M", " %H:%M:%S", "T%H:%M:%S", "T%H:%M:%SZ"


class Gaps(NamedTuple):
    """The gaps of one column, and the values that are to fill them."""

    name: str
    kind: str
    column: Column  # as it was read, with its gaps
    rows: NDArray[np.intp]
    values: NDArray[Any]  # labels, or numbers. A date is in seconds since 1970.
    is_zoned: bool

    def cells(self, cell_at: Callable[[int], Any], origin: Origin, blank: Any = None) -> list[Any]:
        """Return the values as cells like those that `cell_at` gives for the column's other rows.

        If it has only gaps, they are like `blank`, or else of the most natural type.
        """
        known, values = np.flatnonzero(~is_missing(self.column)), self.values.tolist()
        example = cell_at(int(known[0])) if len(known) else blank
        if self.kind in ("number", "date"):
            spelling = origin.spelling(self.name)
            notation = spelling.format or origin.notations.get(self.kind)
            if self.kind == "number":
                return [_number_like(example, value, spelling, notation) for value in values]
            moments = [_EPOCH + timedelta(seconds=value) for value in values]
            if not isinstance(example, str | Real):
                return [_date_like(example, moment, self.is_zoned) for moment in moments]
            seconds = float(np.asarray(self.column)[known[0]]) if len(known) else 0.0
            return _spelled_dates(example, seconds, moments, spelling, notation, self.is_zoned)
        # A label is best copied from another row that has it.
        held = self.column.cells() if isinstance(self.column, Categories) else self.column
        donors = dict(zip(held[known].tolist(), known.tolist(), strict=True))
        cells = {
            value: cell_at(donors[value]) if value in donors else _label_like(example, value)
            for value in set(values)
        }
        return [cells[value] for value in values]


def _number_like(example: Any, value: float, spelling: Spelling, decimal: str | None) -> Any:
    if isinstance(example, str):
        return _spelled_number(example.strip(), value, spelling, decimal)
    if isinstance(example, timedelta | np.timedelta64):
        return timedelta(seconds=value)
    if isinstance(example, time):
        return (_EPOCH + timedelta(seconds=min(value, DAY - 1))).time()
    if isinstance(example, Decimal):
        return Decimal(_digits(value))
    if isinstance(example, bool | np.bool_):
        return value > 0.5
    return round(value) if isinstance(example, Integral) and value % 1 == 0 else value


def _spelled_number(example: str, value: float, spelling: Spelling, decimal: str | None) -> str:
    """Return a number with the example's currency or unit, or else with that of training."""
    sign, unit, currency = "-" * (value < 0), spelling.unit.strip("+"), spelling.currency or ""
    if _CLOCK.fullmatch(example) or (unit == "s" and value >= 60):
        hours, (minutes, seconds) = round(abs(value)) // 3600, divmod(round(abs(value)) % 3600, 60)
        if ":" in example:
            return f"{sign}{hours:02}:{minutes:02}" + f":{seconds:02}" * (example.count(":") > 1)
        return f"{sign}{hours}h {minutes}m {seconds}s"
    if not (unit == "s" or spelling.has_magnitudes) and (match := _AFFIXES.fullmatch(example)):
        before, after = match.groups()
    else:
        before, after = ("", "%") if currency == "%" else (currency, f" {unit}".rstrip())
    digits = _digits(abs(value) * (100 if "%" in after else 1))
    return sign + before + digits.replace(".", ".,"[decimal == "comma"]) + after


def _digits(value: float) -> str:
    return np.format_float_positional(value, _decimals(value), trim="-")


def _decimals(value: float) -> int:
    """Return enough decimals for six digits. Never three, which may be read as thousands."""
    n_decimals = max(0, 5 - int(np.floor(np.log10(abs(value) or 1))))
    return n_decimals + (n_decimals == 3)


def _label_like(example: Any, value: str | float) -> Any:
    if not isinstance(value, str):  # a boolean
        if isinstance(example, str):
            words = {"y": ("no", "yes"), "n": ("no", "yes"), "0": "01", "1": "01"}
            return words.get(example.strip()[:1].lower(), ("false", "true"))[value > 0.5]
        is_number = isinstance(example, Real) and not isinstance(example, bool)
        return int(value > 0.5) if is_number else value > 0.5
    if isinstance(example, bool | np.bool_):
        return value.lower() == "true"
    if isinstance(example, Real):
        with suppress(ValueError):
            return int(value) if value.lstrip("-").isdecimal() else float(value)
    return value


def _date_like(example: Any, moment: datetime, is_zoned: bool) -> Any:
    if isinstance(example, date) and not isinstance(example, datetime):
        return moment.date()
    if zone := getattr(example, "tzinfo", None):
        return moment.astimezone(zone)
    return moment if is_zoned else moment.replace(tzinfo=None)


def _spelled_dates(
    example: Any,
    seconds: float,
    moments: list[datetime],
    spelling: Spelling,
    order: str | None,
    is_zoned: bool,
) -> list[Any]:
    """Return dates in a pattern that writes the date `seconds` as `example`, or in ISO form."""
    known, is_text = _EPOCH + timedelta(seconds=seconds), isinstance(example, str)
    days = *_DAYS_BY_ORDER.get(order or "mdy", ()), *_DAYS, "%Y"
    patterns = [*filter(None, [spelling.pattern]), *map("".join, product(days, _TIMES))]
    wanted = _unpadded(example.strip() if is_text else f"{example:.0f}")
    if pattern := next((p for p in patterns if _unpadded(known.strftime(p)) == wanted), None):
        return [(str if is_text else int)(moment.strftime(pattern)) for moment in moments]
    if not is_text:  # a spreadsheet's serial day, or a Unix time in some unit
        if abs(example) < 1e5:
            return [example + (moment - known) / timedelta(days=1) for moment in moments]
        return [round(moment.timestamp() * round(example / seconds)) for moment in moments]
    naive = (moment if is_zoned else moment.replace(tzinfo=None) for moment in moments)
    return [moment.isoformat(" ").removesuffix(" 00:00:00") for moment in naive]


def _unpadded(text: str) -> str:
    return re.sub(r"\b0(?=\d)", "", text).lower()
