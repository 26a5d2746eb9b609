"""Parsing of numbers in the formats that people commonly write, and missing-value markers."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

# Markers for any column. They match case: "Na" is sodium, and "None" is often a real category.
MISSING = frozenset(
    ["", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", r"\N"]
)
# Markers for number, date and boolean columns, which match in any letter case.
NO_VALUE = frozenset(
    [text.lower() for text in MISSING]
    + ["-nan", "-nan(ind)", "none", "nat", "n.a.", ".", "-", "--", "\u2013", "\u2014"]
    + ["#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"]
)

_NOT_PLAIN = re.compile(r"[^-+0-9.eE]")
_CODES = "USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|NZD|SEK|NOK|DKK|PLN|CZK|BRL|MXN|ZAR|RUB|AED|SGD|HKD"
_CURRENCY = re.compile(
    rf"(?:US|[RAC])?\$|[€£¥₹₩₽₺₪₫₦₱฿]|(?<![A-Za-z])(?:{_CODES}|Rs\.?|kr\.?|zł|Kč)(?![A-Za-z])"
)
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2212: "-", 0xFFE5: "¥"}
_CLOCK = re.compile(r"(\d{1,3}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?")


def _grammar(decimal: str, thousands: str) -> re.Pattern[str]:
    group = rf"[{thousands}\s'\u2019]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return re.compile(
        rf"([-+]?)(?=[{decimal}]?\d)({grouped}|\d*)(?:[{decimal}](\d*))?([eE][-+]?\d+)?\s*(%?)"
    )


_GRAMMARS = {"point": _grammar(".", ","), "comma": _grammar(",", ".")}


def parse_numbers(texts: Sequence[str], decimal: str) -> NDArray[np.float64]:
    """Parse texts as numbers, with NaN for those that are not numbers.

    `decimal` names the decimal mark, and is "point" or "comma".
    """
    whole = "".join(texts)
    if not _NOT_PLAIN.search(whole) and (decimal == "point" or "." not in whole):
        with suppress(ValueError):
            return np.fromiter(map(float, texts), float, len(texts))
    if not whole.isascii():
        texts = [text.translate(_FULL_WIDTH) for text in texts]
    if currency := currency_of(texts):
        sign = re.compile(rf"\s*{re.escape(currency)}\s*")
        texts = [sign.sub("", text, count=1) for text in texts]
    return np.array([_parse(text, _GRAMMARS[decimal]) for text in texts])


def currency_of(texts: Sequence[str]) -> str:
    """Return the first currency symbol or code in the texts, or "" if there is none.

    Only the first counts, since amounts in two currencies cannot be compared.
    """
    found = _CURRENCY.search(" ".join(texts))
    return found[0] if found else ""


def _parse(text: str, grammar: re.Pattern[str]) -> float:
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
