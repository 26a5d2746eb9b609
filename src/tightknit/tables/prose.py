"""Telling text, whose words say something, from labels that are only the same or not."""

import re

import numpy as np

from tightknit.tables.table import Categories
from tightknit.tables.words import is_unspaced

_MANY_LABELS = 20
_RARE = 10  # rows. A label with more is learned well enough as a whole.
_LEAST_RARE_SHARE = 0.03  # of the rows
_SAMPLE = 500
_SEPARATOR = re.compile(r"[\s|;,/]+")
_NAME = re.compile(r"[^\W\d_]+(['-][^\W\d_]+)*")


def is_text(column: Categories) -> bool:
    """Whether many rows have rare labels, and those are made of words that others share."""
    counts = np.bincount(column.codes + 1, minlength=len(column.labels) + 1)[1:]
    rare = np.flatnonzero(counts < _RARE)
    if len(counts) <= _MANY_LABELS or counts[rare].sum() < _LEAST_RARE_SHARE * counts.sum():
        return False
    labels = [column.labels[i][:200] for i in rare[:: 1 + len(rare) // _SAMPLE]]
    words = list(map(_words, labels))
    if np.mean([len(some) > 1 for some in words]) < 0.3:
        # Names of one word share their endings. Codes have digits, or one length.
        are_names = np.mean([bool(_NAME.fullmatch(label)) for label in labels]) > 0.9
        is_cased = not all(label.isupper() and len(label) < 6 for label in labels)
        is_single = np.sum(counts == 1) > counts.sum() / 2
        return bool(are_names and is_cased and is_single and len(set(map(len, labels))) > 3)
    # "Customer 17" is a code with a word in front.
    stems = {re.sub(r"\d+", "", label) for label in labels}
    is_list = np.mean([len(some) > 2 for some in words]) > 0.2 and len(set(map(len, words))) > 2
    return len(stems) > min(5, len(labels) / 3) or bool(is_list)


def _words(label: str) -> list[str]:
    """Two characters of a script without spaces count as a word."""
    unspaced = [] if label.isascii() else list(filter(is_unspaced, label))
    return [*filter(None, _SEPARATOR.split(label)), *unspaced[2::2]]
