"""Parsing of numbers that have a unit or a magnitude suffix: 74 bhp, 19M, 2h 50m, 1,000+."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.tables.notation.numbers import currency_of, parse_numbers

_QUANTITY = re.compile(
    r"(?P<number>\D{0,4}\d(?:[\d.,' ]*\d)?\.?)(?P<space>\s*)"
    r"""(?P<unit>(?:(?:sq|cu|fl)\.? |[°º] )?"""
    r"""(?:[^\W\d_]|[°'"/‰])(?:[^\W\d_]|[°/.·*-]){0,15}[23]?|)"""
    r"(?P<plus>\+?)"
)
_MAGNITUDES = {"k": 1e3, "m": 1e6, "mn": 1e6, "b": 1e9, "bn": 1e9}
_MAGNITUDES |= {"thousand": 1e3, "lakh": 1e5, "million": 1e6, "crore": 1e7, "billion": 1e9}
_SECONDS = dict.fromkeys(("s", "sec", "second"), 1) | dict.fromkeys(("m", "min", "minute"), 60)
_SECONDS |= dict.fromkeys(("h", "hr", "hour"), 3600) | dict.fromkeys(("d", "day"), 86400)
_SECONDS |= dict.fromkeys(("w", "wk", "week"), 604800)
_PART = r"(\d+(?:\.\d+)?) ?([a-z]+)"
_DURATION = re.compile(rf"([-+]?)((?:{_PART},? ?)+)\+?(\d\d?:\d\d:\d\d(?:\.\d+)?)?")
_ISO_DURATION = re.compile(r"-?P(\d+D)?(T[\d.HMS]+)?")
# Common units. Other letters right after a number are often part of a code: 4A, 2WD, 3rd.
_COMMON = re.compile(
    r"""[kcmµn]?m[23²³]?|[kmµ]?g|[mcd]?l|[kmgt]i?b|[kmg]?(hz|wh?|bp|pa)|[°º].?|ms|mi|yd|ft|in|["']"""
    r"|lb|oz|cc|b?hp|[mk]ph|km/h|rpm|v|mah|px|k?cal|sq.*|yr|year|mo|month"
)
_CASED = re.compile(r"^[mM](?=[WVJ]|Hz|Pa)|(?<=^[kKMGT])[bB](?=ps|/s)")  # mW is not MW
_ORDINALS = ("st", "nd", "rd", "th", "am", "pm")
_FEW = 12  # codes such as 4A usually have fewer distinct values than this


class Unit(NamedTuple):
    """A column's unit, and whether its numbers have magnitude suffixes, as in 1.2k and 19M."""

    name: str = ""
    has_magnitudes: bool = False


NO_UNIT = Unit()


def find_unit(texts: Sequence[str]) -> Unit:
    """Return the unit that most of these distinct texts share, or `NO_UNIT`."""
    found = [match for match in map(_QUANTITY.fullmatch, texts) if match]
    names = Counter(_name(match["unit"]) for match in found)
    n_bare, n_plus = names.pop("", 0), sum(bool(match["plus"]) for match in found)
    durations = [text for text in texts if not math.isnan(_duration(text))]
    is_mixed = len(durations) > max(names.values(), default=0)
    written = {unit for text in durations for _, unit in re.findall(_PART, text.lower())}
    parts = {_SECONDS.get(_name(unit)) for unit in written - {"m"}}
    are_months = "m" in names and parts.isdisjoint((1, 60, 3600))  # as in 2w and 3m
    if is_mixed and 2 * len(durations) > len(texts) and not are_months:
        return Unit("s")
    n_scaled = sum(count for name, count in names.items() if name in _MAGNITUDES)
    are_metres = set(names) == {"m"} and 2 * sum(match["unit"] == "M" for match in found) < n_scaled
    are_scaled = n_scaled > 2 and n_scaled >= 0.9 * names.total()
    if are_scaled and (not are_metres or currency_of(texts)):
        return Unit("+" * bool(n_plus), has_magnitudes=True)
    if not names:
        return Unit("+") if n_plus > max(2, n_bare / 2) else NO_UNIT
    [(name, count)] = names.most_common(1)
    spellings = {match["unit"] for match in found if _name(match["unit"]) == name}
    recased = {unit: _CASED.sub(lambda m: m[0].swapcase(), unit, count=1) for unit in spellings}
    if any(other != unit and other in spellings for unit, other in recased.items()):
        return NO_UNIT
    is_spaced = any(match["space"] for match in found if _name(match["unit"]) == name)
    least = 2 if is_spaced else 3 if name in _SECONDS or _COMMON.fullmatch(name) else _FEW
    is_agreed = count >= max(least, n_bare, 0.8 * names.total()) and name not in _ORDINALS
    return Unit(name) if is_agreed and name != currency_of(texts).casefold() else NO_UNIT


def parse_quantities(texts: Sequence[str], decimal: str, unit: Unit) -> Floats:
    """Parse texts such as "74 bhp" as numbers, measured in `unit`.

    A text may omit the unit, but one with a different unit gives NaN. The exception is a duration,
    such as 2h 50m, which is converted if `unit` is a unit of time. `decimal` names the decimal
    mark, and is "point" or "comma".
    """
    numbers, factors = list(texts), np.ones(len(texts))
    for i, match in enumerate(map(_QUANTITY.fullmatch, texts)):
        name = _name(match["unit"]) if match else None
        if match and (name in ("", unit.name) or (unit.has_magnitudes and name in _MAGNITUDES)):
            numbers[i] = match["number"]
            factors[i] = _MAGNITUDES.get(name or "", 1) if unit.has_magnitudes else 1
    values = parse_numbers(numbers, decimal) * factors
    if unit.name in _SECONDS:
        values[np.array([":" in text for text in numbers], bool)] /= _SECONDS[unit.name]
        others = np.flatnonzero(np.isnan(values)).tolist()
        values[others] = [_duration(texts[i]) / _SECONDS[unit.name] for i in others]
    return values


def units_in(texts: Sequence[str]) -> list[str]:
    """Return the units that follow the numbers in these texts, the most common first.

    The list is empty unless over 80% of the texts are a number with a unit.
    """
    found = [match for match in map(_QUANTITY.fullmatch, texts) if match and match["unit"]]
    units = Counter(match["unit"] for match in found if match["number"][0].isdigit())
    return [unit for unit, _ in units.most_common()] if units.total() > 0.8 * len(texts) else []


def _name(unit: str) -> str:
    """Normalise a unit's name, so that letter case and plurals make no difference."""
    name = unit.casefold().rstrip(".").replace(" ", "")
    return name.removesuffix("s") if len(name) > 2 and not name.endswith("/s") else name


def _duration(text: str) -> float:
    """Parse a duration such as 2h 50m, 1 days 02:50:00 or PT2H50M as seconds, or return NaN."""
    if _ISO_DURATION.fullmatch(text):
        text = text.replace("P", "").replace("T", "")
    if not (match := _DURATION.fullmatch(text.lower())):
        return math.nan
    parts = re.findall(_PART, match[2])
    seconds = sum(float(count) * _SECONDS.get(_name(unit), math.nan) for count, unit in parts)
    clock = parse_numbers([match[5]], "point")[0] if match[5] else 0
    return float((-seconds if match[1] == "-" else seconds) + clock)
