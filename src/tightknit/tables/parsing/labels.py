"""From a column's text to labels: as they stand in training, and as the known ones later."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from functools import cached_property

import numpy as np

from tightknit.tables.kinds import label_of, without_zeros
from tightknit.tables.notation.numbers import MISSING
from tightknit.tables.sources.sheet import TextColumn, tidy, unwrapped

_NUMBER = re.compile(r"[-+]?\d{1,15}(\.\d*)?(e[-+]?\d\d?)?")
_PADDED = re.compile(r"0\d")
_TYPED = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


def first_labels(
    column: TextColumn, missing: Collection[str], keeps_words: bool
) -> list[str | None]:
    """A label for each text. With `keeps_words`, NA and its like are labels too."""
    labels = [
        None if not text or text in missing or (text in MISSING and not keeps_words) else spelling
        for text, spelling in zip(column.texts, _spellings(column), strict=True)
    ]
    # 7.0 is 7, which a gap in the column turned into a float, unless the column has both.
    shorter = [label and without_zeros(label) for label in labels]
    return shorter if len(set(shorter)) == len(set(labels)) else labels


def _spellings(column: TextColumn) -> list[str]:
    """Tidied, but for stored texts that are common enough to mean something of their own."""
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


def literal_labels(column: TextColumn, missing: Collection[str]) -> list[str | None]:
    """As format 1 read them: a file's text was tidied, and a data frame's was not."""
    sheet, texts = column.sheet, column.raw
    if sheet.is_in_memory and column.name in sheet.nominal:  # a float32 had all its digits
        texts = [
            t if math.isnan(x) or x % 1 == 0 else str(x)
            for t, x in zip(texts, column.stored, strict=True)
        ]
    elif not sheet.is_in_memory:
        texts = list(map(tidy, texts))
        missing = missing if column.name in sheet.nominal else MISSING.union(missing)
    return [None if not text or text in missing else without_zeros(text) for text in texts]


def folded(label: str) -> str:
    """What the spellings of one label have in common."""
    text = " ".join(unicodedata.normalize("NFKC", unwrapped(label.strip())).casefold().split())
    text = text.translate(_TYPED).rstrip(".")
    if _NUMBER.fullmatch(text) and not _PADDED.match(text):
        number = float(text)
        is_fraction = number % 1 and abs(number) < 1e38
        return str(np.float32(number)) if is_fraction else label_of(number)
    return text


class KnownLabels:
    """A column's labels in training."""

    def __init__(self, labels: Collection[str | None], is_literal: bool = False) -> None:
        self._labels, self._is_literal = labels, is_literal

    def __contains__(self, label: object) -> bool:
        return label in self._labels

    def match(self, column: TextColumn, missing: Collection[str]) -> list[str | None]:
        """For each text, the known label that it spells. Any other text stays as it is."""
        if self._is_literal:  # A float32 may be known in all its digits, or in its few.
            spellings = literal_labels(column, missing), column.raw, column.stored
            return [
                next((t for t in (raw, str(number)) if t in self), label)
                if label and number == number
                else label
                for label, raw, number in zip(*spellings, strict=True)
            ]
        if not missing and all(map(self._labels.__contains__, column.raw)):
            return list(column.raw)
        cells = zip(column.raw, column.texts, column.stored.tolist(), strict=True)
        return [
            None if cell[0] in missing or cell[1] in missing else self._one(*cell) for cell in cells
        ]

    def _one(self, raw: str, text: str, number: float) -> str | None:
        if raw in self._labels or text in self._labels:
            return raw if raw in self._labels else text
        if text in MISSING:
            return None
        keys = [folded(text)]
        if not math.isnan(number):  # as a number, 007 has lost its zeros
            keys.append("0" + keys[0])
        elif (
            _PADDED.match(text) and text.isdecimal() and self._is_unpadded
        ):  # or it had in training
            keys.append(text.lstrip("0") or "0")
        fits = next(filter(None, map(self._by_key.get, keys)), [])
        return fits[0] if len(fits) == 1 else without_zeros(text)

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        """A code with leading zeros is also found under a single one."""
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
