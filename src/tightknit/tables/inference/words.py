"""Text as a bag of hashed terms: words, word bigrams, and character 3-grams and 4-grams.

Saved models hold these hashes, so every step here is part of the model file format.
"""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.runtime.threads import in_parallel
from tightknit.tables.hashing import Hashes, mixed

MOST_CHARACTERS = 8000  # per text. Of a longer text, only the start and the end are read.
WORDS, PAIRS, RUNS = range(3)  # A term's kind is its two highest bits.

_MOST_RUNS = 1000  # Character n-grams come from only this many characters at a text's start.
_CHARACTERS_AT_A_TIME, _BATCHES_AT_A_TIME = 100_000, 8
# A symbol is a word by itself, as is each character of a script that is written without spaces.
_SPACE, _BREAK, _LETTER, _SIGN = range(4)
_BREAKS = "\0|;,"  # no bigram spans one of these, so the order of a list does not matter
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN")


_Found = tuple[int, Hashes, NDArray[np.intp]]  # a kind of term, the hashes and their positions


class Bag(NamedTuple):
    """A sparse document-term matrix, with a column for each term that its texts have."""

    terms: NDArray[np.uint32]  # sorted
    matrix: Any  # in CSC form: 1 + log(count), L2-normalised per text and kind of term


def bags(texts: Sequence[str]) -> Iterator[Bag]:
    """Yield the bag-of-words matrix of the texts, one batch at a time to bound the memory used."""
    batches = _batches(texts)
    while some := list(islice(batches, _BATCHES_AT_A_TIME)):
        yield from in_parallel(_bag, some, _CHARACTERS_AT_A_TIME)


def _batches(texts: Sequence[str]) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for text in texts:
        batch.append(_normalised(text))
        if (size := size + len(batch[-1]) + 1) >= _CHARACTERS_AT_A_TIME:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def kinds_of(terms: NDArray[np.uint32]) -> NDArray[np.intp]:
    return (terms >> 30).astype(np.intp)


def n_terms_about(texts: Sequence[str]) -> NDArray[np.float64]:
    """Return a rough estimate of the number of terms in each text, from its length."""
    lengths = np.minimum(np.fromiter(map(len, texts), float, len(texts)), MOST_CHARACTERS)
    return np.asarray(1 + lengths / 3 + 1.2 * np.minimum(lengths, _MOST_RUNS))


def is_unspaced(character: str) -> bool:
    """Return whether a character belongs to a script that is written without spaces."""
    return unicodedata.name(character, "").startswith(_UNSPACED)


def _normalised(text: str) -> str:
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS * 3 // 4]} {text[-MOST_CHARACTERS // 4 :]}"
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")
    return f" {' '.join(folded.split())} "


def _bag(texts: list[str]) -> Bag:
    points = np.frombuffer("\0".join(texts).encode("utf-32-le", "surrogatepass"), "<u4")
    lengths = np.array([len(text) + 1 for text in texts])
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), lengths)[:-1]
    places = np.arange(len(points)) - np.repeat(lengths.cumsum() - lengths, lengths)[:-1]
    found = [*_words(points), *_runs(points, places < _MOST_RUNS)]
    keys = np.concatenate(
        [np.uint64(kind << 62) | hashes >> 34 << 32 | owners[at] for kind, hashes, at in found]
    )
    keys, counts = np.unique(keys, return_counts=True)
    terms, holders = (keys >> np.uint64(32)).astype(np.uint32), keys.astype(np.int32)
    values, parts = 1 + np.log(counts), 3 * holders + kinds_of(terms)
    values /= np.sqrt(np.bincount(parts, values * values))[parts]
    starts = np.flatnonzero(np.diff(terms, prepend=-1, append=-1)).astype(np.int32)
    starts = starts if len(terms) else np.zeros(1, np.int32)
    entries, shape = (values.astype(np.float32), holders, starts), (len(texts), len(starts) - 1)
    return Bag(terms[starts[:-1]], scipy.sparse.csc_array(entries, shape))


def _words(points: NDArray[np.uint32]) -> Iterator[_Found]:
    """Yield the hashes of a text's words, and then of its word bigrams, with their positions.

    `points` is the text as Unicode code points.
    """
    present = np.flatnonzero(np.bincount(points))
    table = np.zeros(present[-1] + 1, np.int8)
    table[present] = list(map(_role, present.tolist()))
    roles = table[points]
    begins = (roles == _SIGN) | ((roles == _LETTER) & (np.roll(roles, 1) != _LETTER))
    starts, inside = np.flatnonzero(begins), np.flatnonzero(roles >= _LETTER)
    if not len(starts):
        return
    depths = inside - starts[np.cumsum(begins[inside]) - 1]
    letters = mixed(depths << 21 | points[inside])
    words = mixed(np.add.reduceat(letters, np.flatnonzero(depths == 0)))
    yield WORDS, words, starts
    is_pair = np.diff(np.cumsum(roles == _BREAK)[starts]) == 0
    yield PAIRS, mixed(mixed(words[:-1], 1) + words[1:])[is_pair], starts[1:][is_pair]


def _runs(points: NDArray[np.uint32], is_read: NDArray[np.bool_]) -> Iterator[_Found]:
    """Yield the hashes of a text's character 3-grams, then of its 4-grams, with their positions.

    `points` is the text as Unicode code points, and the mask `is_read` marks where an n-gram may
    start. Each n-gram lies within one word and the spaces around it.
    """
    wide, is_inner = points.astype(np.uint64), (points != ord(" ")) & (points != 0)
    at = np.flatnonzero(is_inner[1:-1] & is_read[:-2])
    threes = mixed(wide[at] << np.uint64(42) | wide[at + 1] << np.uint64(21) | wide[at + 2])
    yield RUNS, threes, at
    goes_on = is_inner[at + 2]
    yield RUNS, mixed(threes[goes_on] + wide[at[goes_on] + 3]), at[goes_on]


@cache
def _role(point: int) -> int:
    character = chr(point)
    if character in _BREAKS:
        return _BREAK
    group = unicodedata.category(character)[0]
    if group in "LMN":
        return _SIGN if is_unspaced(character) else _LETTER
    return _SIGN if group == "S" or character in "!?%#&" else _SPACE
