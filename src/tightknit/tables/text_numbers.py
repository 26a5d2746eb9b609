"""Numbers and missing values as people write them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

# Missing in any column. Matched exactly: "Na" is sodium, and "None" is often a real category.
MISSING = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"]
)
# Missing where a number, date or boolean is due, in any letter case.
NO_VALUE = frozenset(
    [text.lower() for text in MISSING]
    + ["none", "nat", "n.a.", ".", "-", "--", "\u2013", "\u2014"]
    + ["#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"]
)

_NOT_PLAIN = re.compile(r"[^-+0-9.eE]")
_CURRENCY = re.compile("[$€£¥₹]")
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    group = rf"[{thousands}\s'\u2019]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return re.compile(
        rf"([-+]?)(?=[{decimal}]?\d)({grouped}|\d*)(?:[{decimal}](\d*))?([eE][-+]?\d+)?\s*(%?)"
    )


_GRAMMARS = {"point": _grammar(".", ","), "comma": _grammar(",", ".")}


def parse_numbers(texts: Sequence[str], decimal: str) -> NDArray[np.float64]:
    """Each text's number under a decimal point or comma, or NaN where it is not one."""
    whole = "".join(texts)
    if not _NOT_PLAIN.search(whole) and (decimal == "point" or "." not in whole):
        with suppress(ValueError):
            return np.fromiter(map(float, texts), float, len(texts))
    if currency := _CURRENCY.search(whole):
        # Only the first currency: amounts in two of them cannot be compared.
        sign = re.compile(rf"\s*{re.escape(currency[0])}\s*")
        texts = [sign.sub("", text, count=1) for text in texts]
    return np.array([_parse(text, _GRAMMARS[decimal]) for text in texts])


def _parse(text: str, grammar: re.Pattern[str]) -> float:
    text = text.replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if match := grammar.fullmatch(text):
        sign, whole, fraction, exponent, percent = match.groups("")
        digits = whole if whole.isdecimal() else "".join(filter(str.isdecimal, whole))
        return float(f"{sign}{digits}.{fraction}{exponent}") / (100 if percent else 1)
    if match := _CLOCK.fullmatch(text):
        hours, minutes, seconds = map(float, match.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    return math.inf if text.lower().lstrip("+-") in ("inf", "infinity", "∞") else math.nan
