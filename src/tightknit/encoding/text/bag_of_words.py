"""Bag-of-words features for text: latent topics, and ridge regression scores from TF-IDF.

A whole text that repeats is also a category, which the categorical blocks encode.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import (
    Block,
    BlockInputs,
    EncoderConfig,
    Learned,
    Learner,
    Shares,
    Sources,
    TrainingTable,
)
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.text.corpus import Corpus, Terms, bags_of, known_terms
from tightknit.encoding.text.stacking import N_STACKING_FOLDS, SCORE_GAIN, cross_fitted
from tightknit.runtime.stored_names import stored
from tightknit.runtime.threads import in_parallel
from tightknit.tables.inference.words import PAIRS, RUNS, WORDS, Bag, kinds_of
from tightknit.tables.table import Categories, Schema, Table

_N_TOPICS, _TOPICS_IN_ALL = 48, 192
TOPIC_DEVIATION = 0.3
_MOST_TOPIC_TERMS, _MOST_SCORED_TERMS = 1 << 13, 1 << 17
# Limits on the TF-IDF matrix. Entries bound the memory, and entries x outputs x folds the time.
_MOST_TOPIC_ENTRIES, _MOST_SCORED_ENTRIES, _MOST_WORK = 3e6, 2e7, 8e8
_WORK_A_SECOND = 1.5e7  # allowed per second of the time limit, most of which is for the networks


@stored("projection", "terms vectors shifts")
@dataclass(frozen=True)
class Projection:
    """An affine map from a bag of words to network inputs. Unknown terms are ignored."""

    terms: Terms  # sorted
    vectors: NDArray[np.float32]  # (terms, width)
    shifts: Floats

    def __call__(self, bag: Bag) -> NDArray[np.float32]:
        vectors = np.zeros((len(bag.terms), len(self.shifts)), self.vectors.dtype)
        known, places = known_terms(bag, self.terms)
        vectors[known] = self.vectors[places]
        return np.asarray(bag.matrix @ vectors + self.shifts, np.float32)

    def blended(self, other: "Projection", share: float) -> "Projection":
        """Return the weighted mean in which `other` has `share`, with a limited number of terms."""
        terms = np.union1d(self.terms, other.terms)
        vectors = np.zeros((len(terms), len(self.shifts)), np.float32)
        vectors[np.searchsorted(terms, self.terms)] = (1 - share) * self.vectors
        vectors[np.searchsorted(terms, other.terms)] += share * other.vectors
        kept = np.sort(np.argsort(-np.abs(vectors).sum(axis=1))[: 2 * _MOST_SCORED_TERMS])
        shifts = self.shifts + share * (other.shifts - self.shifts)
        return Projection(terms[kept], vectors[kept], shifts)

    def is_sound(self) -> bool:
        shape = *self.terms.shape, *self.shifts.shape
        return self.terms.ndim == self.shifts.ndim == 1 and self.vectors.shape == shape


@dataclass(frozen=True)
class TextBlock(Block):
    """A base class for the blocks that apply projections to each text column's bag of words."""

    projections: dict[int, tuple[Projection, ...]]  # by the column's position

    def sources(self, schema: Schema) -> Sources:
        return Sources([i for i, maps in self.projections.items() for p in maps for _ in p.shifts])

    def transform(self, table: Table, out: BlockInputs) -> None:
        out.fill(_projected(maps, table.categories_at[i]) for i, maps in self.projections.items())

    def is_sound(self, schema: Schema) -> bool:
        groups = self.projections.values()
        are_sound = (maps and all(map(Projection.is_sound, maps)) for maps in groups)
        return set(self.projections) <= set(schema.labelled) and all(are_sound)


@stored("topics", "projections")
class Topics(TextBlock):
    """A block that projects TF-IDF onto its top singular vectors (latent semantic analysis)."""

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        if not (columns := text_columns(table)):
            return None
        n_topics = max(8, min(_N_TOPICS, _TOPICS_IN_ALL // len(columns)))
        found = in_parallel(partial(_topics, n_topics), columns.values(), _size(table))
        return cls({i: (topics,) for i, topics in zip(columns, found, strict=True)})


@stored("text_scores", "projections")
class TextScores(TextBlock):
    """A block of predictions from three ridge regressions on each text column's TF-IDF.

    Two predict the targets: one from words and word pairs, and one from character n-grams. The
    third uses words alone, and predicts the residuals of a linear model of the other inputs.
    """

    learns_from_targets = True

    @classmethod
    def learner(cls, training: TrainingTable) -> Learner | None:
        columns, size = text_columns(training.table), _size(training.table)
        scorers = in_parallel(partial(_Scorer, training), columns.values(), size)

        def learn(rows: Supervision) -> Learned:
            projections, inputs = zip(*(scorer.fit(rows) for scorer in scorers), strict=True)
            return Learned(cls(dict(zip(columns, projections, strict=True))), np.hstack(inputs))

        return learn if columns else None

    def merged(self, earlier: Self, shares: Shares) -> Self:
        projections = dict(self.projections)
        for i, maps in earlier.projections.items():
            if maps[0].shifts.shape == projections[i][0].shifts.shape:
                pairs = zip(projections[i], maps, strict=True)
                projections[i] = tuple(new.blended(old, shares.of_earlier) for new, old in pairs)
        return type(self)(projections)


def text_columns(table: Table) -> dict[int, Categories]:
    return {i: c for i, c in table.categories_at.items() if table.schema.kinds[i] == "text"}


def _size(table: Table) -> int:
    """Return the least number of entries that a text column's matrix is likely to have."""
    return 20 * len(table)


def _topics(n_topics: int, column: Categories) -> Projection:
    from sklearn.utils.extmath import randomized_svd

    corpus = Corpus(column, _MOST_TOPIC_ENTRIES, _MOST_TOPIC_TERMS)
    # With about as many topics as filled cells, the topics would span each cell's words.
    n_filled = np.count_nonzero(column.codes[corpus.rows] >= 0)
    n_topics = min(n_topics, *corpus.matrix.shape, 1 + int(n_filled) // 20)
    if not n_topics:
        return Projection(corpus.terms, np.zeros((0, 1), np.float32), np.zeros(1))
    vectors = randomized_svd(corpus.matrix, n_topics, n_iter=2, random_state=0)[2].T
    values = (corpus.matrix @ vectors)[corpus.codes].astype(np.float64)
    factor = TOPIC_DEVIATION / max(float(np.sqrt(values.var(axis=0).mean())), 0.01)
    slopes = factor * vectors * corpus.factors[:, None]
    return Projection(corpus.terms, slopes, -factor * values.mean(axis=0))


class _Scorer:
    """One text column's TF-IDF matrices, on which its three ridge regressions are fitted."""

    def __init__(self, training: TrainingTable, column: Categories) -> None:
        n_outputs = training.n_targets
        most_work = float(
            np.clip(_WORK_A_SECOND * training.time_limit, _MOST_WORK / 50, _MOST_WORK)
        )
        most_entries = min(_MOST_SCORED_ENTRIES, most_work / n_outputs / N_STACKING_FOLDS)
        most_terms = _MOST_SCORED_TERMS // max(1, n_outputs // 4)
        corpus = Corpus(column, min(most_entries, training.most_cells), most_terms)
        self._column, self._rows, self._codes = column, corpus.rows, corpus.codes
        self._folds = training.folds[corpus.rows]
        kinds = (np.isin(kinds_of(corpus.terms), some) for some in ([WORDS, PAIRS], RUNS, WORDS))
        self._parts = [
            (corpus.terms[k], corpus.factors[k, None], corpus.matrix[:, k]) for k in kinds
        ]

    def fit(self, rows: Supervision) -> tuple[tuple[Projection, ...], Floats]:
        """Return the regressions, and their predictions for the table's rows.

        Those are out-of-fold for the rows that the regressions are fitted on.
        """
        weights, wanted = rows.weights[self._rows], (rows.targets, rows.targets, rows.residuals)

        def fit_part(part: int) -> tuple[Projection, Floats]:
            (terms, factors, matrix), targets = self._parts[part], wanted[part][self._rows]
            ridge = cross_fitted(matrix, self._codes, SCORE_GAIN * targets, weights, self._folds)
            return Projection(terms, ridge.slopes * factors, ridge.shifts), ridge.out_of_fold

        fitted = in_parallel(fit_part, range(len(wanted)), self._parts[0][2].nnz)
        projections, scores = zip(*fitted, strict=True)
        if len(self._rows) == len(rows.targets):
            return projections, np.hstack(scores)
        inputs = _projected(projections, self._column).astype(np.float64)
        inputs[self._rows] = np.hstack(scores)
        return projections, inputs


def _projected(projections: tuple[Projection, ...], column: Categories) -> NDArray[np.float32]:
    pieces = [np.hstack([project(bag) for project in projections]) for bag in bags_of(column)]
    return np.vstack(pieces)[column.codes]
