"""Detection of free-text columns, whose words carry meaning, among the categorical columns."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np

from tightknit.tables.inference.words import is_unspaced
from tightknit.tables.table import Categories

_MANY_LABELS = 20
_RARE = 10  # rows. A more frequent category can be learned as a whole, without its words.
_LEAST_RARE_SHARE = 0.03  # of the rows
_SAMPLE = 500
_SEPARATOR = re.compile(r"[\s|;,/]+|(?<=[^\W\d])_(?=[^\W\d])")
_DIGIT = re.compile(r"\d")


def is_text(column: Categories) -> bool:
    """Return whether a column holds free text, and not just categories.

    It does if many rows have rare values that are made of informative parts, such as words or
    names.
    """
    counts = np.bincount(column.codes + 1, minlength=len(column.labels) + 1)[1:]
    rare = np.flatnonzero(counts < _RARE)
    if len(counts) <= _MANY_LABELS or counts[rare].sum() < _LEAST_RARE_SHARE * counts.sum():
        return False
    labels = [column.labels[i][:200] for i in rare[:: 1 + len(rare) // _SAMPLE]]
    words = list(map(_words, labels))
    if not _are_most(len(some) > 1 for some in words):
        return bool(np.sum(counts == 1) > counts.sum() / 2) and _are_names(labels)
    return not _are_most(map(_DIGIT.search, labels)) or _share_words(labels, words)


def _are_most(truths: Iterable[object]) -> bool:
    return bool(np.mean(list(map(bool, truths))) >= 0.5)


def _are_names(labels: list[str]) -> bool:
    """Return whether single-word values are names, and not codes.

    Codes have digits, or are ASCII strings that are short or nearly all of one length.
    """
    groups = ({unicodedata.category(c)[0] for c in label if c not in "'-"} for label in labels)
    is_latin = all(map(str.isascii, labels))
    is_code = is_latin and (len(set(map(len, labels))) <= 3 or max(map(len, labels)) < 6)
    return not is_code and bool(np.mean([found <= {"L", "M"} for found in groups]) > 0.9)


def _share_words(labels: list[str], words: list[list[str]]) -> bool:
    """Return whether most of the values share a word with another value.

    A word that is in nearly all of them, such as "Customer" in "Customer 17", does not count.
    """
    are_lists = _are_most(set(label) & set("|;,") for label in labels)
    counts = Counter(word for some in words for word in set(some))
    shared = {
        word
        for word, count in counts.items()
        if 1 < count < 0.9 * len(labels)
        and (are_lists or not (word.isdecimal() or (word.isupper() and len(word) < 3)))
    }
    return _are_most(shared.intersection(some) for some in words)


def _words(label: str) -> list[str]:
    """Split a value into words. In a script without spaces, two characters count as a word."""
    unspaced = [] if label.isascii() else list(filter(is_unspaced, label))
    return [*filter(None, _SEPARATOR.split(label)), *unspaced[2::2]]
