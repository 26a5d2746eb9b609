"""Cleaning the text of a cell: its whitespace, its accents and any quotes around it."""

import re
import unicodedata
from collections.abc import Collection, Sequence

# Text in quotes, in a Python bytes literal, or in the ="..." that stops Excel from parsing it.
_WRAPPED = re.compile(r"""(?s)[b=]?(['"`])(.*)\1|[\u2018\u201c\u201e](.*)[\u2019\u201d\u201c]""")


def tidy(text: str) -> str:
    """Strip NULs and surrounding whitespace, and normalise accents and non-breaking spaces."""
    text = text.replace("\0", "").strip()
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", text).replace("\u00a0", " ")


def unwrapped(text: str) -> str:
    """Return the text without any quotes around it."""
    match = _WRAPPED.fullmatch(text)
    return match[match.lastindex or 0].strip() if match else text


def tidied(texts: Sequence[str], blanks: Collection[str]) -> list[str]:
    """Return the texts with whitespace and accents normalised, and enclosing quotes removed.

    Quotes are removed only if every text has them, apart from the missing-value markers in
    `blanks`.
    """
    texts = list(map(tidy, texts))
    is_wrapped = all(text in blanks or _WRAPPED.fullmatch(text) for text in texts)
    return list(map(unwrapped, texts)) if is_wrapped else texts
