"""Checks on settings, with messages that name the setting and what it may be."""

import math
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any


def suggestion(name: object, known: Iterable[str]) -> str:
    """' Did you mean ...?' if a known name is close, and otherwise nothing."""
    by_case = {candidate.casefold(): candidate for candidate in known}
    close = get_close_matches(str(name).casefold(), by_case, n=1)
    return f" Did you mean {by_case[close[0]]!r}?" if close else ""


def check_choice(setting: str, value: Any, choices: Iterable[str]) -> str:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(
            f"{setting} must be one of {', '.join(choices)}; got {value!r}."
            + suggestion(value, choices)
        )
    return value


def check_count(setting: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{setting} must be a whole number of at least {least}; got {value!r}.")
    return int(value)


def check_number(setting: str, value: Any, *, zero: bool = False, below: float = math.inf) -> float:
    """A number above 0 (or 0 itself, if `zero`) and under `below`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < below or (zero and number == 0)):
        lower = "of at least 0" if zero else "above 0"
        upper = "" if below == math.inf else f" and below {below:g}"
        raise ValueError(f"{setting} must be a finite number {lower}{upper}; got {value!r}.")
    return number


def check_flag(setting: str, value: Any) -> bool:
    if isinstance(value, str) or value not in (True, False):
        raise ValueError(f"{setting} must be True or False; got {value!r}.")
    return bool(value)
