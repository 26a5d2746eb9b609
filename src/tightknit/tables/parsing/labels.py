"""Conversion of text to categories: defining them in training, and matching them afterwards."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np

from tightknit.runtime.caching import cached_property
from tightknit.tables.kinds import label_of, without_zeros
from tightknit.tables.notation.numbers import MISSING
from tightknit.tables.notation.texts import tidy, unwrapped

if TYPE_CHECKING:  # A few rows are matched without Arrow.
    from tightknit.tables.sources.sheet import TextColumn

_NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d*)?(e[-+]?\d\d?)?")
_PADDED = re.compile(r"0\d")
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def first_labels(
    column: "TextColumn", missing: Collection[str], keeps_words: bool
) -> list[str | None]:
    """Return the category for each distinct text of a training column, or None if it is missing.

    `missing` holds the user's own missing-value markers. With `keeps_words`, the standard
    missing-value markers, such as NA, are categories too.
    """
    labels = [
        None if not text or text in missing or (text in MISSING and not keeps_words) else spelling
        for text, spelling in zip(column.texts, _spellings(column), strict=True)
    ]
    # A missing value turns 7 into the float 7.0, so undo that, unless the column has both.
    shorter = [label and without_zeros(label) for label in labels]
    return shorter if len(set(shorter)) == len(set(labels)) else labels


def _spellings(column: "TextColumn") -> list[str]:
    """Return a column's distinct texts with whitespace and quotes cleaned up, where that is safe.

    Cleaning could merge categories that are meant to differ, such as " a" and "a". In a typed
    source (one that can store nulls), these stay apart if both are common, or if the column is
    declared as categorical.
    """
    texts, sheet = column.texts, column.sheet
    if not sheet.has_nulls or len(set(texts)) == len(texts):
        return texts
    if column.name in sheet.nominal:
        return column.raw
    totals, commonest = Counter[str](), Counter[str]()
    for text, count in zip(texts, column.counts.tolist(), strict=True):
        totals[text] += count
        commonest[text] = max(commonest[text], count)
    n_others = {text: totals[text] - commonest[text] for text in totals}
    are_apart = {text for text, n in n_others.items() if n >= max(10, totals[text] / 3)}
    return [raw if text in are_apart else text for raw, text in zip(column.raw, texts, strict=True)]


def verbatim_labels(column: "TextColumn", missing: Collection[str]) -> list[str | None]:
    """Return the category for each distinct text, without merging variant spellings.

    A missing value gives None. Whitespace is cleaned up only in text that comes from a file. A
    whole number loses its decimal zeros, so 7.0 becomes 7.
    """
    sheet, texts = column.sheet, column.raw
    if sheet.is_in_memory and column.name in sheet.nominal:  # keep all the digits of a float32
        pairs = zip(texts, column.stored, strict=True)
        texts = [text if math.isnan(x) or x % 1 == 0 else str(x) for text, x in pairs]
    elif not sheet.is_in_memory:
        texts = list(map(tidy, texts))
        missing = missing if column.name in sheet.nominal else MISSING.union(missing)
    return [None if not text or text in missing else without_zeros(text) for text in texts]


def folded(label: str) -> str:
    """Return a category's text in a normal form, for matching its variant spellings.

    Letter case, spacing, quotes and the way that a number is written make no difference to it,
    except that a zero-padded code such as 007 keeps its zeros.
    """
    text = " ".join(unicodedata.normalize("NFKC", unwrapped(label.strip())).casefold().split())
    text = text.translate(_TYPED).rstrip(".")
    if _NUMBER.fullmatch(text) and not _PADDED.match(text):
        number = float(text)
        is_fraction = number % 1 and abs(number) < 1e38
        return str(np.float32(number)) if is_fraction else label_of(number)
    return text


class KnownLabels:
    """The categories that a column had in training, for matching later text against."""

    def __init__(self, labels: Collection[str | None], is_verbatim: bool = False) -> None:
        self._labels, self._is_verbatim = labels, is_verbatim

    def __contains__(self, label: object) -> bool:
        return label in self._labels

    def match(self, column: "TextColumn", missing: Collection[str]) -> list[str | None]:
        """Return the training category that each of a column's distinct texts matches.

        A text that matches none becomes a new category, and a missing value gives None.
        """
        if self._is_verbatim:  # A float32 may have been recorded with all its digits, or rounded.
            spellings = verbatim_labels(column, missing), column.raw, column.stored
            return [
                next((t for t in (raw, str(number)) if t in self), label)
                if label and number == number
                else label
                for label, raw, number in zip(*spellings, strict=True)
            ]
        if not missing and all(map(self._labels.__contains__, column.raw)):
            return list(column.raw)
        cells = zip(column.raw, column.texts, column.stored.tolist(), strict=True)
        return [self.match_one(raw, text, number, missing) for raw, text, number in cells]

    def match_one(self, raw: str, text: str, number: float, missing: Collection[str]) -> str | None:
        """Return one cell's category, from its raw text, its clean text and any stored number."""
        if raw in missing or text in missing:
            return None
        if raw in self._labels or text in self._labels:
            return raw if raw in self._labels else text
        if text in MISSING:
            return None
        keys = [folded(text)]
        if not math.isnan(number):  # stored as a number, 007 has lost its leading zeros
            keys.append("0" + keys[0])
        elif _PADDED.match(text) and text.isdecimal() and self._is_unpadded:
            keys.append(text.lstrip("0") or "0")  # or it lost them in training
        fits = next(filter(None, map(self._by_key.get, keys)), [])
        return fits[0] if len(fits) == 1 else without_zeros(text)

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        """The training categories, grouped by their normalised spelling.

        A zero-padded code such as 007 is also listed with a single leading zero, as 07.
        """
        labels: dict[str, list[str]] = {}
        for label in filter(None, self._labels):
            keys = {key := folded(label)}
            keys |= {"0" + (key.lstrip("0") or "0")} if _PADDED.match(key) else set()
            for key in keys:
                labels.setdefault(key, []).append(label)
        return labels

    @cached_property
    def _is_unpadded(self) -> bool:
        return not any(map(_PADDED.match, self._by_key))
