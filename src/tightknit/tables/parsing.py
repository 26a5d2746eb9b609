"""Parsing a sheet's columns as the kinds that are asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.diagnostics import InputError, option, warn
from tightknit.tables.kinds import KINDS, Conversion, Notations, as_floats, label_of
from tightknit.tables.sheet import TEXT, Sheet, TextColumn, matches
from tightknit.tables.table import Categories, Column
from tightknit.tables.text_numbers import MISSING, NO_VALUE, parse_numbers

_PLAIN = "-+.0123456789eE"
_FRACTION = r"\.(\d{0,2}(\D|$)|\d{4})|(^|\D)0\."  # a point that cannot mark thousands
_SAMPLE = 20  # texts on which a notation is tried before the whole column is
_REMEDY = f"Correct it, or give it to {option('missing', ...)}"


@dataclass(frozen=True)
class Attempt:
    """A column's texts as values of one kind: NaN where a text is missing or does not parse."""

    column: TextColumn
    kind: str
    present: NDArray[np.bool_]
    values: Floats
    way: str | None = None  # The way of writing that fits better than the other, if one does.
    rival: Floats | None = None  # Different values, under a second way that fits as well.

    @property
    def stray(self) -> NDArray[np.bool_]:
        return self.present & np.isnan(self.values)


@dataclass
class Parser:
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

    def read(self, name: str, kind: str) -> Column:
        if not KINDS[kind].conversion:
            return self.categories(self.sheet.column(name))
        found, values = self.at_once(name) or (None, None)
        if values is not None and found == kind:
            return values
        return self.finish(self.attempt(self.sheet.column(name), kind))

    def at_once(self, name: str) -> tuple[str, Floats] | None:
        """The kind and values of a column that has a type, or numbers as programs write them."""
        cells = self.sheet.columns[name]
        if (numbers := self.sheet.numbers(name)) is not None:
            return "number", self._typed_numbers(name, numbers)
        if self.missing:
            return None
        if pa.types.is_boolean(cells.type):
            return "boolean", cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
            return "date", as_floats(cells.to_numpy(zero_copy_only=False))
        if cells.type != TEXT or matches(cells[:100], f"[^{_PLAIN}]"):
            return None
        if pc.any(pc.not_equal(pc.ascii_trim(cells, _PLAIN), "")).as_py():
            return None
        pointed = pc.any(pc.match_substring(cells, ".")).as_py()
        if pointed and (self.given.get("number") == "comma" or not matches(cells, _FRACTION)):
            return None
        try:
            numbers = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        values = numbers.to_numpy(zero_copy_only=False)
        if np.isinf(values).any() or np.isnan(values).all():
            return None
        if pointed:
            self._follow(name, "number", "point")
        return "number", values

    def _typed_numbers(self, name: str, stored: NDArray[Any]) -> Floats:
        numbers, marks = stored.astype(np.float64), parse_numbers(list(self.missing), "point")
        numbers[np.isin(stored, marks.astype(np.result_type(stored, np.float32)))] = np.nan
        if np.isinf(numbers).any():
            cell = self.sheet.column(name).cite_row(int(np.isinf(numbers).argmax()))
            raise InputError(f"{cell}, which is infinite. {_REMEDY}.")
        return numbers

    def categories(self, column: TextColumn) -> Categories:
        missing = self.missing | ({""} if column.name in self.sheet.nominal else MISSING)
        labels = [None if text in missing else label_of(text) for text in column.texts]
        return Categories.of(column.codes, labels)

    def attempt(self, column: TextColumn, kind: str) -> Attempt:
        wanted = [not (t.lower() in NO_VALUE or t in self.missing) for t in column.texts]
        present, texts = np.array(wanted), list(compress(column.texts, wanted))

        def spread(parsed: Sequence[float] | Floats) -> Floats:
            values = np.full(len(present), math.nan)
            values[present] = parsed
            return values

        way, values, rival = _best_reading(texts, _conversion(kind), self.given.get(kind))
        return Attempt(
            column, kind, present, spread(values), way, None if rival is None else spread(rival)
        )

    def finish(self, attempt: Attempt, advice: str = "") -> Floats:
        """Each row's value. `advice` ends the message about a text that does not parse."""
        column, kind, values = attempt.column, attempt.kind, attempt.values
        if count := column.count(attempt.stray):
            finding = f"{column.cite(attempt.stray)}, which is not {_conversion(kind).noun}"
            finding += f" (the first of {count} such cells)" * (count > 1)
            raise InputError(f"{finding}. {_REMEDY} if it stands for no value.{advice}")
        if np.isinf(values).any():
            raise InputError(f"{column.cite(np.isinf(values))}, which is infinite. {_REMEDY}.")
        way = attempt.way
        if attempt.rival is not None:
            way = self._settle(attempt)
            values = values if way == _notations(kind).ways[0] else attempt.rival
        if way:
            self._follow(column.name, kind, way)
        return values[column.codes]

    def _follow(self, name: str, kind: str, way: str) -> None:
        if self.earlier.setdefault(name, way) != way:
            raise InputError(
                f"{self.sheet.source}: the {kind}s in column {name!r} were read as "
                f"{self.earlier[name]!r}, but those from {self.sheet.places.describe(0)} on fit "
                f"{way!r}. Give {option(_notations(kind).option, ...)}."
            )
        if self.followed.setdefault(kind, way) != way:
            warn(
                f"{self.sheet.source}: the {kind}s in column {name!r} are read as {way!r}, "
                f"and those in an earlier column as {self.followed[kind]!r}.",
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
            written = [name for name in self.sheet.names if self.sheet.columns[name].type == TEXT]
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
        raise InputError(f"{column.cite(differing)}, {_notations(kind).question}")


def _conversion(kind: str) -> Conversion:
    return cast(Conversion, KINDS[kind].conversion)


def _notations(kind: str) -> Notations:
    return cast(Notations, _conversion(kind).notations)


def _best_reading(
    texts: list[str], conversion: Conversion, given: str | None
) -> tuple[str | None, Floats, Floats | None]:
    """The way of writing that parses more of the texts, their values, and any rival values."""
    if not conversion.notations:
        return None, conversion.from_texts(texts, ""), None
    first, second = conversion.notations.ways
    values = conversion.from_texts(texts, given or first)
    whole = "".join(texts)
    if given or not any(character in whole for character in conversion.notations.telltales):
        return given, values, None
    failures = np.isnan(values).sum()
    if not failures and np.isnan(conversion.from_texts(texts[:_SAMPLE], second)).any():
        return first, values, None
    rival = conversion.from_texts(texts, second)
    if (lead := np.isnan(rival).sum() - failures) != 0:
        return (first, values, None) if lead > 0 else (second, rival, None)
    return None, values, None if np.array_equal(values, rival, equal_nan=True) else rival
