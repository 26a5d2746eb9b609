"""Trial parsing of a column's text as numbers, dates or booleans, in each possible format."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.tables.kinds import Conversion, conversion_of
from tightknit.tables.notation.dates import ISO_DATE, ISO_ZONE
from tightknit.tables.notation.numbers import MISSING, NO_VALUE, parse_numbers
from tightknit.tables.notation.patterns import Pattern
from tightknit.tables.notation.units import NO_UNIT, Unit, parse_quantities
from tightknit.tables.sources.cells import TEXT, Cells, matches, seconds_of
from tightknit.tables.sources.sheet import TextColumn

MARKS = {"point": ".", "comma": ","}

_SAMPLE = 20  # the number of texts that a format is tried on before the whole column
_MISSING = pa.array(sorted(MISSING), TEXT)


@dataclass(frozen=True)
class Attempt:
    """The result of trying to parse a column's distinct texts as numbers, dates or booleans.

    `values` is NaN where a text is missing or does not parse.
    """

    column: TextColumn
    kind: str
    unit: Unit
    present: NDArray[np.bool_]
    values: Floats
    format: str | None = None  # the format that was given, or that fits better than the other
    pattern: Pattern | None = None
    rival: Floats | None = None  # the values in the second format, if it fits equally and differs

    @classmethod
    def of(
        cls,
        column: TextColumn,
        kind: str,
        missing: frozenset[str],
        column_format: str | None,
        unit: Unit,
        pattern: Pattern | None = None,
    ) -> "Attempt":
        """Try to parse a column's texts as `kind`, and return the result.

        `column_format` is the decimal mark or the date order. If it is None, the format that parses
        more of the texts is used. `missing` holds extra missing-value markers. `unit` is the unit
        that may follow each number, or `NO_UNIT`. `pattern` is a spelling to try first on dates.
        """
        conversion, texts = conversion_of(kind), column.texts
        present = np.array([not (t.lower() in NO_VALUE or t in missing) for t in texts], bool)
        is_text = present & (np.isnan(column.stored) | _takes_numbers(pattern))
        values = conversion.from_numbers(np.where(present & ~is_text, column.stored, math.nan))
        if pattern:
            conversion = conversion._replace(from_texts=pattern.seconds)
        if unit != NO_UNIT:
            conversion = conversion._replace(from_texts=partial(parse_quantities, unit=unit))

        def beside_stored(parsed: Floats) -> Floats:
            every = values.copy()
            every[is_text] = parsed
            return every

        unparsed = list(compress(texts, is_text))
        column_format, parsed, rival = _best_reading(unparsed, conversion, column_format)
        rival = None if rival is None else beside_stored(rival)
        return cls(
            column, kind, unit, present, beside_stored(parsed), column_format, pattern, rival
        )

    @property
    def stray(self) -> NDArray[np.bool_]:
        """A mask of the texts that are not missing, but failed to parse."""
        return self.present & np.isnan(self.values)

    def with_numbers(self) -> "Attempt":
        """Fill in the texts that failed to parse but are plain numbers, and return this attempt.

        They are converted as if they had been stored as numbers, so in a date column "45000" is a
        spreadsheet's serial date. The attempt is updated in place.
        """
        stray = self.stray & (not _takes_numbers(self.pattern))
        numbers = parse_numbers(list(compress(self.column.texts, stray)), "point")
        for values in (self.values, self.rival):
            if values is not None:
                values[stray] = conversion_of(self.kind).from_numbers(numbers)
        return self


def _takes_numbers(pattern: Pattern | None) -> bool:
    """Return whether dates in this pattern look like numbers, which then have no other meaning."""
    return pattern is not None and pattern.example.replace(".", "", 1).isdecimal()


def shows_decimals(cells: Cells, decimal: str) -> bool:
    """Return whether some cell proves that `decimal`, "point" or "comma", is the decimal mark.

    A cell proves it by having that character where a thousands separator cannot be, as in 1,5.
    """
    mark = f"[{MARKS[decimal]}]"
    return matches(cells, rf"{mark}(\d{{0,2}}(\D|$)|\d{{4}})|(^|\D)(0|\d{{4}})?{mark}")


def plain_numbers(cells: Cells) -> tuple[str | None, Floats] | None:
    """Parse a column of plain numbers quickly with Arrow, or return None if it has other text.

    The result is the decimal mark, which is None if no cell has one, and the values. A plain number
    has no unit, currency or thousands separator. The standard missing-value markers give NaN.
    """
    head = _without_gaps(cells[:100])
    if head.null_count == len(head) or matches(head, "[^-+0-9.,eE]"):
        return None
    decimal = next((name for name, mark in MARKS.items() if matches(head, f"[{mark}]")), "point")
    present = _without_gaps(cells)
    if decimal == "comma" and matches(present, r"\."):
        return None
    with suppress(pa.ArrowInvalid):
        pointed = pc.replace_substring(present, ",", ".") if decimal == "comma" else present
        values = pointed.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if np.count_nonzero(~np.isfinite(values)) == present.null_count:  # no inf or nan(1)
            return decimal if matches(present, f"[{MARKS[decimal]}]") else None, values
    return None


def iso_dates(cells: Cells) -> tuple[Floats, Floats | float] | None:
    """Parse ISO 8601 dates quickly with Arrow, or return None if they need the full parser.

    The result is the seconds since 1970, and the UTC offsets, which are NaN if there are none.
    Every cell must be such a date or a standard missing-value marker, and either all the dates have
    an offset or none has.
    """
    head = _without_gaps(cells[:100])
    has_zones = matches(head, ISO_ZONE)
    pattern = f"^{ISO_DATE}{ISO_ZONE if has_zones else '$'}"
    if not (all_match(head, pattern) and all_match(present := _without_gaps(cells), pattern)):
        return None
    with suppress(pa.ArrowInvalid):
        seconds = seconds_of(present.cast(pa.timestamp("us", "UTC" if has_zones else None)))
        if not has_zones:
            return seconds, math.nan
        local = pc.replace_substring_regex(present, ISO_ZONE, "").cast(pa.timestamp("us"))
        return seconds, np.round(seconds_of(local) - seconds)
    return None


def all_match(cells: Cells, pattern: str) -> bool:
    """Return whether every non-null cell contains a match of the regular expression.

    The result is False if all the cells are null.
    """
    return bool(pc.all(pc.match_substring_regex(cells, pattern)).as_py())


def _without_gaps(cells: Cells) -> Cells:
    """Return the cells with nulls in place of the missing-value markers."""
    is_gap = pc.is_in(cells, _MISSING)
    return pc.if_else(is_gap, None, cells) if is_gap.true_count else cells


def _best_reading(
    texts: list[str], conversion: Conversion, given: str | None
) -> tuple[str | None, Floats, Floats | None]:
    """Parse texts in whichever of two formats fits more of them, unless a format is `given`.

    Return (format, values, alternative values). If the formats tie, the format is None and the
    values are those of the first. The alternative values are those of the second format, and are
    None unless the formats tie and give different values.
    """
    if not conversion.notations:
        return None, conversion.from_texts(texts, ""), None
    first, second = conversion.notations.formats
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
