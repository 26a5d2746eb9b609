"""Parsing of dates by a `strptime` pattern, such as %Y%m%d:%H%M."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.runtime.caching import cached_property
from tightknit.tables.notation.dates import parse_dates, parse_zones

_EXAMPLE = dt.datetime(2001, 11, 23, 14, 15, 16, tzinfo=dt.UTC)
_DIGITS = re.compile(r"\d+")
# The ways to write a date as digits alone, apart from 20240131, which its size gives away.
_DAY_FIRST, _MONTH_FIRST = ("%d%m%Y", "%d%m%y"), ("%m%d%Y", "%m%d%y")
_YEAR_FIRST = "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%j", "%Y%m", "%y%m%d"
_YEAR_1900, _YEAR_2100 = -2.21e9, 4.11e9  # in seconds


class Pattern:
    """A date's spelling, in the codes of `strptime`.

    A text that is laid out like the pattern must fit it. Any other text is read as usual, so that
    one pattern for all the columns does no harm to those that are spelled another way.
    """

    def __init__(self, text: str) -> None:
        self.text = text = re.sub("%[-#](?=[a-zA-Z])", "%", text)  # Padding is always optional.
        # Left to itself, strptime ignores a week with no weekday, and has no 29 February in 1900.
        lacks_weekday = re.search("%[UVW]", text) and not re.search("%[aAuw]", text)
        weekday = ("|%w", "|0") if "%U" in text else ("|%u", "|1")
        added = [weekday] * bool(lacks_weekday) + [("|%Y", "|2000")] * (
            not re.search("%[yYGcx]", text)
        )
        self._completed = text + "".join(code for code, _ in added)
        self._ending = "".join(value for _, value in added)

    @cached_property
    def example(self) -> str:
        return _EXAMPLE.strftime(self.text)

    @property
    def is_valid(self) -> bool:
        """Whether the pattern holds part of a date, and can read what it writes."""
        with suppress(ValueError, re.error):
            return bool(re.search("%[a-zA-Z]", self.text) and self._moment(self.example))
        return False

    @property
    def looks_like_iso(self) -> bool:
        return self.text.startswith("%Y-%d")

    def fits(self, texts: Sequence[str]) -> bool:
        """Return whether nine in ten of the texts are dates in this spelling."""
        if self.example.isdecimal():  # strptime would find a date in almost any number.
            seconds = self.seconds([text.zfill(len(self.example)) for text in texts], "")
            is_long = max(map(len, texts), default=0) >= len(self.example) - 1
            fit = (seconds > _YEAR_1900) & (seconds < _YEAR_2100) & is_long
            return bool(len(texts) and (fit & list(map(str.isdecimal, texts))).mean() >= 0.9)
        return 10 * sum(self._moment(text) is not None for text in texts) >= 9 * len(texts) > 0

    def seconds(self, texts: Sequence[str], order: str) -> Floats:
        """Parse texts as `parse_dates` does, but try the pattern first."""
        moments, layout = list(map(self._moment, texts)), _DIGITS.sub("0", self.example)
        utc = (m and m.replace(tzinfo=m.tzinfo or dt.UTC) for m in moments)
        seconds = np.array([moment.timestamp() if moment else math.nan for moment in utc])
        others = [
            i for i, m in enumerate(moments) if not m and _DIGITS.sub("0", texts[i]) != layout
        ]
        seconds[others] = parse_dates([texts[i] for i in others], order)
        return seconds

    def zones(self, texts: Sequence[str]) -> Floats:
        """Return each date's UTC offset in seconds, or NaN where the text gives no time zone."""
        zones = parse_zones(texts)
        for i, moment in enumerate(map(self._moment, texts if "%z" in self.text else ())):
            if moment and (offset := moment.utcoffset()) is not None:
                zones[i] = offset.total_seconds()
        return zones

    def _moment(self, text: str) -> dt.datetime | None:
        # As a number, 01012018 has lost its first zero, and would be read as 10 January.
        padded = text.zfill(len(self.example)) if text.isdecimal() else text
        for spelling in dict.fromkeys([padded, text]):
            with suppress(ValueError):
                return dt.datetime.strptime(spelling + self._ending, self._completed)
        midnight = re.sub(r"(?<![\d:])24(?=:00)|24(?=(00)?$)", "00", text, count=1)  # a day's end
        moment = self._moment(midnight) if midnight != text and "%H" in self.text else None
        is_midnight = moment and moment.time() == dt.time() and moment.year < dt.MAXYEAR
        return moment + dt.timedelta(1) if moment and is_midnight else None


def digit_patterns(texts: Sequence[str], order: str | None) -> list[str]:
    """Return the patterns under which texts such as 1012018 or 201801010930 are dates.

    Patterns that give the same dates count as one. `order` is "dmy", "mdy" or None.
    """
    texts = [text for text in texts if text.isdecimal() and 5 <= len(text) <= 14]
    longest, found = max(map(len, texts), default=0), dict[bytes, str]()
    in_order = {"dmy": _DAY_FIRST, "mdy": _MONTH_FIRST}.get(order or "", _DAY_FIRST + _MONTH_FIRST)
    for pattern in map(Pattern, in_order + _YEAR_FIRST):
        width = len(pattern.example)
        if (longest == width or (longest, width) == (7, 8)) and pattern.fits(texts):
            found.setdefault(pattern.seconds(texts, "").tobytes(), pattern.text)
    ordered = [text for text in found.values() if order and text in in_order]
    return ordered or list(found.values())
