"""Trying a column's text as one kind of value, under each way of writing it."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.tables.kinds import KINDS, Conversion, Notations
from tightknit.tables.notation.dates import ISO_DATE, ISO_ZONE
from tightknit.tables.notation.numbers import MISSING, NO_VALUE, parse_numbers
from tightknit.tables.notation.units import NO_UNIT, Unit, parse_quantities
from tightknit.tables.sources.cells import TEXT, Cells, matches, stored_values
from tightknit.tables.sources.sheet import TextColumn

MARKS = {"point": ".", "comma": ","}

_SAMPLE = 20  # texts on which a notation is tried before the whole column is
_MISSING = pa.array(sorted(MISSING), TEXT)


@dataclass(frozen=True)
class Attempt:
    """A column's texts as values of one kind: NaN where a text is missing or does not parse."""

    column: TextColumn
    kind: str
    unit: Unit
    present: NDArray[np.bool_]
    values: Floats
    way: str | None = None  # The way of writing that fits better than the other, if one does.
    rival: Floats | None = None  # Different values, under a second way that fits as well.

    @classmethod
    def of(
        cls, column: TextColumn, kind: str, missing: frozenset[str], way: str | None, unit: Unit
    ) -> "Attempt":
        """Under `way`, or else under the one that fits better."""
        conversion, is_stored = conversion_of(kind), ~np.isnan(column.stored)
        present = np.array(
            [not (t.lower() in NO_VALUE or t in missing) for t in column.texts], bool
        )
        values = conversion.from_numbers(np.where(present, column.stored, math.nan))
        is_text = present & ~is_stored
        if unit != NO_UNIT:
            conversion = conversion._replace(from_texts=partial(parse_quantities, unit=unit))

        def beside_stored(parsed: Floats) -> Floats:
            every = values.copy()
            every[is_text] = parsed
            return every

        way, parsed, rival = _best_reading(list(compress(column.texts, is_text)), conversion, way)
        rival = None if rival is None else beside_stored(rival)
        return cls(column, kind, unit, present, beside_stored(parsed), way, rival)

    @property
    def stray(self) -> NDArray[np.bool_]:
        return self.present & np.isnan(self.values)

    def with_numbers(self) -> "Attempt":
        """With the stray texts that spell a number read as if they had been stored as one."""
        numbers = parse_numbers(list(compress(self.column.texts, stray := self.stray)), "point")
        for values in (self.values, self.rival):
            if values is not None:
                values[stray] = conversion_of(self.kind).from_numbers(numbers)
        return self


def conversion_of(kind: str) -> Conversion:
    return cast(Conversion, KINDS[kind].conversion)


def notations_of(kind: str) -> Notations:
    return cast(Notations, conversion_of(kind).notations)


def shows_decimals(cells: Cells, way: str) -> bool:
    """Whether some text has this mark where it cannot separate thousands."""
    mark = f"[{MARKS[way]}]"
    return matches(cells, rf"{mark}(\d{{0,2}}(\D|$)|\d{{4}})|(^|\D)(0|\d{{4}})?{mark}")


def plain_numbers(cells: Cells) -> tuple[str | None, Floats] | None:
    """The decimal mark, if any, and the values of numbers as programs write them. Arrow parses."""
    if (head := _without_gaps(cells[:100])) is None or matches(head, "[^-+0-9.,eE]"):
        return None
    way = next((way for way, mark in MARKS.items() if matches(head, f"[{mark}]")), "point")
    if (present := _without_gaps(cells)) is None or (way == "comma" and matches(present, r"\.")):
        return None
    with suppress(pa.ArrowInvalid):
        pointed = pc.replace_substring(present, ",", ".") if way == "comma" else present
        values = pointed.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not np.isinf(values).any():
            return way if matches(present, f"[{MARKS[way]}]") else None, values
    return None


def iso_dates(cells: Cells) -> tuple[Floats, Floats | float] | None:
    """The seconds since 1970 and the zones of dates as programs write them. Arrow parses."""
    head = _without_gaps(cells[:100])
    has_zones = head is not None and matches(head, ISO_ZONE)
    pattern = f"^{ISO_DATE}{ISO_ZONE if has_zones else '$'}"
    for part in (head, present := head and _without_gaps(cells)):
        if part is None or not pc.all(pc.match_substring_regex(part, pattern)).as_py():
            return None

    def seconds(texts: Cells, zone: str | None) -> Floats:
        return cast(tuple[str, Floats], stored_values(texts.cast(pa.timestamp("us", zone))))[1]

    with suppress(pa.ArrowInvalid):
        if not has_zones:
            return seconds(present, None), math.nan
        utc = seconds(present, "UTC")
        return utc, np.round(seconds(pc.replace_substring_regex(present, ISO_ZONE, ""), None) - utc)
    return None


def _without_gaps(cells: Cells) -> Cells | None:
    """With null for each word for no value, or None if nothing else is there."""
    is_gap = pc.is_in(cells, _MISSING)
    present = pc.if_else(is_gap, None, cells) if is_gap.true_count else cells
    return present if present.null_count < len(present) else None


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
