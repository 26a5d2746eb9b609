"""Reading a sheet's text as numbers, booleans, dates and categories."""

import math
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.tables.cells import EXPECTED, TRUTH
from tightknit.tables.columns import Categories, Column, categories_of, label_of
from tightknit.tables.sheet import JOINT, Sheet, TextColumn
from tightknit.tables.table import Kind
from tightknit.tables.text_dates import parse_dates
from tightknit.tables.text_numbers import MISSING, NO_VALUE, parse_numbers

_PLAIN = f"0123456789+-.eE{JOINT}".encode()
_FRACTION = re.compile(r"\.(?!\d{3}(?!\d))|(?<!\d)0\.")  # A point that cannot mark thousands.
_SAMPLE = 20  # Texts on which a way of writing is tried before the whole column is.


@dataclass(frozen=True)
class _Convention:
    """Two ways of writing one kind of value, and what to ask where both fit."""

    ways: tuple[str, str]
    parse: Callable[[Sequence[str], str], Floats]
    telltales: str  # Text with none of these characters reads the same both ways.
    question: str
    flag: str


_CONVENTIONS = {
    "number": _Convention(
        ("point", "comma"),
        parse_numbers,
        ".,",
        "whose mark may separate decimals or thousands. "
        "Give the decimal mark: --decimal point or --decimal comma.",
        "--decimal",
    ),
    "date": _Convention(
        ("dmy", "mdy"),
        parse_dates,
        "/-",
        "which may start with the day or the month. Give --date-order dmy or --date-order mdy.",
        "--date-order",
    ),
}


@dataclass(frozen=True)
class Attempt:
    """A column's texts as values of one kind: NaN where a text is missing or does not parse."""

    column: TextColumn
    kind: Kind
    present: NDArray[np.bool_]
    values: Floats
    way: str | None = None  # The way of writing that fits better than the other, if one does.
    rival: Floats | None = None  # Different values, under a second way that fits as well.

    @property
    def stray(self) -> NDArray[np.bool_]:
        return self.present & np.isnan(self.values)


@dataclass
class Reader:
    """Reads the columns of one sheet. `missing` holds the user's own words for no value.

    The dictionaries map "number" to a decimal mark and "date" to an order. Text such as 1,234 or
    01/02/2024 is read the way that is `given`; else the way that the rest of its column shows,
    or the other columns; else the `usual` way. With none of these it is refused.

    `earlier` is shared by the sheets of one table. It holds each column to one way throughout.
    """

    sheet: Sheet
    missing: frozenset[str] = frozenset()
    given: dict[str, str] = field(default_factory=dict)
    usual: dict[str, str] = field(default_factory=dict)
    earlier: dict[str, str] = field(default_factory=dict)
    followed: dict[str, str] = field(default_factory=dict, init=False)
    _shown: dict[str, set[str]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.missing |= {f"{text}.0" for text in self.missing if text.lstrip("-").isdecimal()}

    def read(self, name: str, kind: Kind) -> Column:
        if kind == "number" and (numbers := self.plain_numbers(name)) is not None:
            return numbers
        column = self.sheet.column(name)
        if kind == "category":
            return self.categories(column)
        return self.finish(self.attempt(column, kind))

    def plain_numbers(self, name: str) -> Floats | None:
        """The column, if it holds only numbers as programs write them. A shortcut, for speed."""
        joined = self.sheet.joined[name]
        if not isinstance(joined, str):
            return self._typed_numbers(name, joined)
        if self.missing or not joined.isascii() or joined.encode().translate(None, _PLAIN):
            return None
        pointed = "." in joined
        if pointed and (self.given.get("number") == "comma" or not _FRACTION.search(joined)):
            return None
        try:
            numbers = np.array([float(cell or "nan") for cell in joined.split(JOINT)])
        except ValueError:
            return None
        if np.isinf(numbers).any() or np.isnan(numbers).all():
            return None
        if pointed:
            self._follow(name, "number", "point")
        return numbers

    def _typed_numbers(self, name: str, stored: NDArray[Any]) -> Floats:
        numbers, marks = stored.astype(np.float64), parse_numbers(list(self.missing), "point")
        numbers[np.isin(stored, marks.astype(np.result_type(stored, np.float32)))] = np.nan
        if np.isinf(numbers).any():
            raise ValueError(
                f"{self.sheet.column(name).cite_row(int(np.isinf(numbers).argmax()))}, which is "
                "infinite. Correct it, or give it to --missing."
            )
        return numbers

    def categories(self, column: TextColumn) -> Categories:
        missing = self.missing | ({""} if column.name in self.sheet.nominal else MISSING)
        labels = [None if text in missing else label_of(text) for text in column.texts]
        return categories_of(column.codes, labels)

    def attempt(self, column: TextColumn, kind: Kind) -> Attempt:
        wanted = [not (t.lower() in NO_VALUE or t in self.missing) for t in column.texts]
        present, texts = np.array(wanted), list(compress(column.texts, wanted))

        def spread(parsed: Sequence[float] | Floats) -> Floats:
            values = np.full(len(present), math.nan)
            values[present] = parsed
            return values

        if kind == "boolean":
            truths = [TRUTH.get(label_of(text).lower(), math.nan) for text in texts]
            return Attempt(column, kind, present, spread(truths))
        way, values, rival = _best_reading(texts, _CONVENTIONS[kind], self.given.get(kind))
        return Attempt(
            column, kind, present, spread(values), way, None if rival is None else spread(rival)
        )

    def finish(self, attempt: Attempt, advice: str = "") -> Floats:
        """Each row's value. `advice` ends the message about a text that does not parse."""
        column, kind, values = attempt.column, attempt.kind, attempt.values
        if count := column.count(attempt.stray):
            raise ValueError(
                f"{column.cite(attempt.stray)}, which is not {EXPECTED[kind]}"
                + (f" (the first of {count} such cells)" if count > 1 else "")
                + f". Correct it, or give it to --missing if it stands for no value.{advice}"
            )
        if np.isinf(values).any():
            raise ValueError(
                f"{column.cite(np.isinf(values))}, which is infinite. "
                "Correct it, or give it to --missing."
            )
        way = attempt.way
        if attempt.rival is not None:
            way = self._settle(attempt)
            values = values if way == _CONVENTIONS[kind].ways[0] else attempt.rival
        if way:
            self._follow(column.name, kind, way)
        return values[column.codes]

    def _follow(self, name: str, kind: Kind, way: str) -> None:
        if self.earlier.setdefault(name, way) != way:
            raise ValueError(
                f"{self.sheet.source}: the {kind}s in column {name!r} were read as "
                f"{self.earlier[name]!r}, but those from {self.sheet.place(0)} on fit {way!r}. "
                f"Give {_CONVENTIONS[kind].flag}."
            )
        if self.followed.setdefault(kind, way) != way:
            warnings.warn(
                f"{self.sheet.source}: the {kind}s in column {name!r} are read as {way!r}, "
                f"and those in an earlier column as {self.followed[kind]!r}.",
                stacklevel=2,
            )

    def _settle(self, attempt: Attempt) -> str:
        """The way to read a column that fits both."""
        column, kind = attempt.column, attempt.kind
        if column.name in self.earlier:
            return self.earlier[column.name]
        only_points = kind == "number" and "," not in "".join(column.texts)
        if only_points and not self.sheet.delimiter:  # The file held them as numbers.
            return "point"
        if kind not in self._shown:
            written = [name for name in self.sheet.names if self.sheet.numbers(name) is None]
            others = (self.attempt(self.sheet.column(name), kind) for name in written)
            self._shown[kind] = {
                other.way for other in others if other.way and not other.stray.any()
            }
        if len(self._shown[kind]) == 1:
            return next(iter(self._shown[kind]))
        if kind in self.usual:
            return self.usual[kind]
        # Those who write 1.234 for a thousand and more also separate cells with semicolons.
        if only_points and self.sheet.delimiter != ";":
            return "point"
        differing = attempt.present & (attempt.values != attempt.rival)
        raise ValueError(f"{column.cite(differing)}, {_CONVENTIONS[kind].question}")


def _best_reading(
    texts: list[str], convention: _Convention, given: str | None
) -> tuple[str | None, Floats, Floats | None]:
    """The way of writing that parses more of the texts, their values, and any rival values."""
    first, second = convention.ways
    values = convention.parse(texts, given or first)
    whole = "".join(texts)
    if given or not any(character in whole for character in convention.telltales):
        return given, values, None
    failures = np.isnan(values).sum()
    if not failures and np.isnan(convention.parse(texts[:_SAMPLE], second)).any():
        return first, values, None
    rival = convention.parse(texts, second)
    if (lead := np.isnan(rival).sum() - failures) != 0:
        return (first, values, None) if lead > 0 else (second, rival, None)
    return None, values, None if np.array_equal(values, rival, equal_nan=True) else rival
