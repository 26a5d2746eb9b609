"""Parsing of dates and times in the formats that people commonly write."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

ISO_DATE = r"[12]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?"
ISO_ZONE = r"(Z|[-+]\d\d:\d\d)$"

_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, None)
}
_YEAR = r"(?P<year>\d{4}|\d\d)"
_RECENT_YEAR = r"(?P<year>(?:19|20)\d\d)"  # Restricted, since 4711-05 is a code and not a month.
_NAME = r"(?P<month>[a-z]{3,9})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_ZONE = r"(?P<utc>z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?"
_TIME = (
    r"(?:(?:[t_:-]|,? +)(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:[.,]\d+)?))?"
    rf" ?(?P<half>[ap]m)? ?{_ZONE})?"
)
_COMPACT = re.compile(
    r"(?P<year>\d{4})-?(?P<month>\d\d)-?(?P<day>\d\d)[t_ :-](?P<hour>\d\d)(?P<half>):?"
    rf"(?P<minute>\d\d):?(?P<second>\d\d(?:[.,]\d+)?)?{_ZONE}"
)
_MAY_HAVE_ZONE = re.compile(r"(?im)(?:z|utc|gmt|[:t]\d[\d.,: apm]*[-+]\d\d(?::?\d\d)?)$")
_SERIAL_DAY_OF_1970 = 25569  # spreadsheets count from the last days of 1899
_ISO = re.compile(r"[12]\d{3}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?", re.ASCII)
_SPELLINGS = [
    re.compile(day + _TIME)
    for day in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
        rf"(?P<year>\d{{4}})[- /]{_NAME}[- /]{_DAY}",
        rf"(?P<first>\d\d?)([-/])(?P<next>\d\d?)\2{_YEAR}",
        # With dots, the day comes first. 1.2.10 is a version number, so it does not match.
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"{_WEEKDAY}{_DAY}[- /]?{_NAME},?[- /]?{_YEAR}",
        rf"{_WEEKDAY}{_NAME} {_DAY},? {_YEAR}",
        rf"{_NAME}-{_DAY}-{_YEAR}",
        # A month or a quarter stands for its first day.
        rf"{_RECENT_YEAR}[-/](?P<month>\d\d)",
        rf"(?P<month>\d\d?)/{_RECENT_YEAR}",
        rf"{_NAME}[- ]{_RECENT_YEAR}",
        rf"{_RECENT_YEAR}[- ]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[- ]{_RECENT_YEAR}",
    )
] + [_COMPACT]


def parse_dates(texts: Sequence[str], order: str) -> NDArray[np.float64]:
    """Parse texts as dates, in seconds since 1970, with NaN for those that are not dates.

    `order` is "dmy" or "mdy", and decides ambiguous dates such as 01/02/2024. A time with no time
    zone is taken as UTC.
    """
    if all(map(_ISO.fullmatch, texts)):  # a shortcut, for speed
        with suppress(ValueError):
            return np.array(texts, "datetime64[us]").astype(np.int64) / 1e6
    return np.array([_parse(text.lower(), order) for text in texts])


def parse_zones(texts: Sequence[str]) -> NDArray[np.float64]:
    """Return each date's UTC offset in seconds, or NaN where the text gives no time zone."""
    if not _MAY_HAVE_ZONE.search("\n".join(texts)):
        return np.full(len(texts), math.nan)
    found = (_match(text.lower()) for text in texts)
    offsets = [_offset(m["zone"]) if m and (m["zone"] or m["utc"]) else math.nan for m in found]
    return np.array(offsets)


def dates_of_numbers(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Convert numbers that stand for dates to seconds since 1970.

    Their magnitude tells whether they are years, spreadsheet serial dates, digits such as 20240131,
    or Unix timestamps in seconds to nanoseconds.
    """
    seconds = np.full(len(numbers), math.nan)
    is_day = (numbers >= 3000) & (numbers < 100_000)
    seconds[is_day] = np.round((numbers[is_day] - _SERIAL_DAY_OF_1970) * 86400, 3)
    largest = np.abs(numbers[~np.isnan(numbers)]).max(initial=0)
    for ticks_a_second in (1, 1e3, 1e6, 1e9):
        if 1e8 <= largest < (4e9 if ticks_a_second == 1 else 1e10) * ticks_a_second:
            return numbers / ticks_a_second
    for least, scale, start in ((1e3, 1e4, 101), (1e7, 1, 0)):  # a year, or a year, month and day
        fits = (numbers >= least) & (numbers < 3 * least) & (numbers == np.round(numbers))
        digits = (numbers[fits] * scale + start).astype(int).tolist()
        texts = [f"{n // 10000}-{n // 100 % 100}-{n % 100}" for n in digits]
        seconds[fits] = parse_dates(texts, "")
    return seconds


def _match(text: str) -> re.Match[str] | None:
    return next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)


def _parse(text: str, order: str) -> float:
    match = _match(text)
    if not match:
        return math.nan
    parts = {"day": "1"} | match.groupdict("")
    if "quarter" in parts:
        parts["month"] = str(3 * int(parts["quarter"]) - 2)
    if "first" in parts:
        pair = parts["first"], parts["next"]
        parts["day"], parts["month"] = pair if order == "dmy" else pair[::-1]
    year, hour = int(parts["year"]), int(parts["hour"] or 0)
    if len(parts["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # As in POSIX.
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    try:
        month = _MONTHS.get(parts["month"]) or int(parts["month"])
        moment = dt.datetime(year, month, int(parts["day"]), hour, int(parts["minute"] or 0))
    except ValueError:
        return math.nan
    whole = int(moment.replace(tzinfo=dt.UTC).timestamp()) - _offset(parts["zone"])
    second = float(parts["second"].replace(",", ".") or 0)
    return (whole * 10**6 + int(second * 1e6 + 1e-3)) / 1e6 if second < 61 else math.nan


def _offset(zone: str) -> int:
    """Parse a UTC offset such as +01, +0130 or +01:30, and return it in seconds."""
    if not zone:
        return 0
    hours, minutes = int(zone[1:3]), int(zone[3:].lstrip(":") or 0)
    return (3600 * hours + 60 * minutes) * (-1 if zone[0] == "-" else 1)
