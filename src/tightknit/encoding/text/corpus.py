"""The sparse TF-IDF matrix of a text column."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.inference.words import Bag, bags, kinds_of, n_terms_about
from tightknit.tables.table import Categories

Terms = NDArray[np.uint32]

_MOST_KEPT_ENTRIES = 4e6
_LENGTHS = np.array([1, 0.7, 1])  # a typical row's norm in words, word pairs and character n-grams


class Corpus:
    """The TF-IDF matrix of a column's distinct texts, or of a sample if there are too many.

    `rows` holds the indices of the table rows whose text is included, and `codes` holds each one's
    row in `matrix`. `factors` has each term's normalised IDF weight, which turns a bag of words
    into a row of the matrix.
    """

    def __init__(self, column: Categories, most_entries: float, most_terms: int) -> None:
        is_read, found = _bags_within(column, most_entries)
        self.rows = np.flatnonzero(is_read[column.codes])
        self.codes = (np.cumsum(is_read) - 1)[column.codes[self.rows]]
        n_rows = np.bincount(self.codes, minlength=is_read.sum())  # how many rows have each text
        starts = np.cumsum([0, *(bag.matrix.shape[0] for bag in found)])[:-1]
        terms, places = np.unique(np.concatenate([bag.terms for bag in found]), return_inverse=True)
        counts = np.bincount(
            places, np.concatenate(list(map(_n_holders, found, np.split(n_rows, starts[1:]))))
        )
        kept = np.sort(np.argsort(-counts, kind="stable")[:most_terms])
        kept = kept[counts[kept] >= LEAST_HOLDERS]
        self.terms, idf = terms[kept], 1 + np.log((1 + len(self.rows)) / (1 + counts[kept]))
        pieces = [_matrix_of(found.pop(0), self.terms) for _ in starts]
        self.matrix = scipy.sparse.vstack(pieces, "csr")
        kinds = kinds_of(self.terms)
        squares = n_rows.astype(np.float32) @ self.matrix.power(2) * idf * idf / len(self.rows)
        lengths = np.sqrt(np.bincount(kinds, squares))[kinds]
        self.factors = (idf * _LENGTHS[kinds] / lengths).astype(np.float32)
        self.matrix.data *= self.factors[self.matrix.indices]


def _bags_within(column: Categories, most_entries: float) -> tuple[NDArray[np.bool_], list[Bag]]:
    """Sample a column's distinct texts, up to a total of about `most_entries` terms.

    Return a mask of the sampled texts, and their bags of words. A text that appears in more rows is
    more likely to be sampled.
    """
    sizes = n_terms_about(texts := [*column.labels, ""])
    if sizes.sum() <= most_entries:
        return np.ones(len(texts), bool), list(bags_of(column))
    n_rows = np.bincount(column.codes % len(texts), minlength=len(texts))
    order = np.argsort(np.random.default_rng(0).random(len(texts)) / (n_rows + 1e-9))
    is_read = (np.cumsum(sizes[order]) <= most_entries)[np.argsort(order)]
    return is_read, list(bags(list(compress(texts, is_read))))


def bags_of(column: Categories) -> Iterable[Bag]:
    """Return the bags of words of a column's distinct texts, in batches.

    An empty text is added at the end, to stand for a missing value. Several blocks need the result,
    so it is cached on the column unless it is large.
    """
    if "bags" not in column.memo:
        if n_terms_about(texts := [*column.labels, ""]).sum() > _MOST_KEPT_ENTRIES:
            return bags(texts)
        column.memo["bags"] = list(bags(texts))
    kept: list[Bag] = column.memo["bags"]
    return kept


def known_terms(bag: Bag, terms: Terms) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the indices of the bag's terms that are among `terms`, and their indices there."""
    places = np.searchsorted(terms, bag.terms)
    known = np.flatnonzero(places < len(terms))
    known = known[terms[places[known]] == bag.terms[known]]
    return known, places[known]


def _matrix_of(bag: Bag, terms: Terms) -> Any:
    """Return a bag of words as a sparse (texts, terms) matrix, dropping terms not in `terms`."""
    known, places = known_terms(bag, terms)
    own = bag.matrix[:, known].tocsr()
    entries = own.data, places.astype(own.indices.dtype)[own.indices], own.indptr
    return scipy.sparse.csr_array(entries, (own.shape[0], len(terms)))


def _n_holders(bag: Bag, n_rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return how many rows hold each of a bag's terms, given how many hold each of its texts."""
    totals = np.r_[0, np.cumsum(n_rows[bag.matrix.indices])]
    return np.diff(totals[bag.matrix.indptr])
