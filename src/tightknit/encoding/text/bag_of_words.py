"""Bag-of-words features for text: latent topics, and ridge regression scores from TF-IDF.

A whole text that repeats is also a category, which the categorical blocks encode.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import Block, BlockInputs, EncoderConfig, Sources, Supervision
from tightknit.encoding.target_encoding.blurring import FOR_TEXT, blurred
from tightknit.encoding.target_encoding.categories import linear_part
from tightknit.encoding.text.corpus import Corpus, Terms, bags_of, matrix_of
from tightknit.encoding.text.stacking import SCORE_GAIN, cross_fitted, n_folds_for
from tightknit.runtime.stored_names import stored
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
        return np.asarray(matrix_of(bag, self.terms) @ self.vectors + self.shifts, np.float32)

    def plus(self, other: "Projection", share: float) -> "Projection":
        """Return `self + share * other`, dropping the lowest-weight terms if there are too many."""
        terms = np.union1d(self.terms, other.terms)
        vectors = np.zeros((len(terms), len(self.shifts)), np.float32)
        vectors[np.searchsorted(terms, self.terms)] = self.vectors
        vectors[np.searchsorted(terms, other.terms)] += share * other.vectors
        kept = np.sort(np.argsort(-np.abs(vectors).sum(axis=1))[: 2 * _MOST_SCORED_TERMS])
        return Projection(terms[kept], vectors[kept], self.shifts + share * other.shifts)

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
        return cls({i: (_topics(column, n_topics),) for i, column in columns.items()})


@stored("text_scores", "projections")
class TextScores(TextBlock):
    """A block of predictions from three ridge regressions on each text column's TF-IDF.

    Two predict the targets: one from words and word pairs, and one from character n-grams. The
    third uses words alone, and predicts the residuals of a linear model of the other inputs.
    """

    learns_from_targets = True

    @classmethod
    def fit_to_targets(
        cls, table: Table, config: EncoderConfig, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        if not (columns := text_columns(table)):
            return None
        rows = supervision()
        residuals = rows.targets - linear_part(rows)(rows.direct)
        fitted = {
            i: _scores(column, rows, residuals, _earlier(rows, i)) for i, column in columns.items()
        }
        block = cls({i: projections for i, (projections, _) in fitted.items()})
        return block, np.hstack([inputs for _, inputs in fitted.values()])


def text_columns(table: Table) -> dict[int, Categories]:
    return {i: c for i, c in table.categories_at.items() if table.schema.kinds[i] == "text"}


def _topics(column: Categories, n_topics: int) -> Projection:
    from sklearn.utils.extmath import randomized_svd

    corpus = Corpus(column, _MOST_TOPIC_ENTRIES, _MOST_TOPIC_TERMS)
    n_topics = min(n_topics, *corpus.matrix.shape, 1 + len(corpus.rows) // 20)
    if not n_topics:
        return Projection(corpus.terms, np.zeros((0, 1), np.float32), np.zeros(1))
    vectors = randomized_svd(corpus.matrix, n_topics, n_iter=2, random_state=0)[2].T
    values = (corpus.matrix @ vectors)[corpus.codes].astype(np.float64)
    factor = TOPIC_DEVIATION / max(float(np.sqrt(values.var(axis=0).mean())), 0.01)
    slopes = factor * vectors * corpus.factors[:, None]
    return Projection(corpus.terms, slopes, -factor * values.mean(axis=0))


def _earlier(rows: Supervision, i: int) -> tuple[Projection, ...]:
    """Return the text regressions that the previous model fitted to column `i`, in a warm start.

    The result is empty if there are none, or if they have a different number of outputs.
    """
    block = rows.earlier.get(TextScores)
    found: tuple[Projection, ...] = block.projections.get(i, ()) if block else ()
    return tuple(p for p in found if len(p.shifts) == rows.targets.shape[1])


def _scores(
    column: Categories, rows: Supervision, residuals: Floats, earlier: tuple[Projection, ...]
) -> tuple[tuple[Projection, ...], Floats]:
    """Fit one text column's ridge regressions, and return them with their training predictions.

    In a warm start, each regression fits the residuals of its counterpart in `earlier`. The
    predictions are out-of-fold, except for rows that were not sampled for the fit, whose targets
    cannot leak.
    """
    n_outputs = rows.targets.shape[1]
    most_work = float(np.clip(_WORK_A_SECOND * rows.time_limit, _MOST_WORK / 50, _MOST_WORK))
    most_entries = min(_MOST_SCORED_ENTRIES, most_work / n_outputs / n_folds_for(n_outputs))
    most_entries = min(most_entries, rows.others.most_cells if rows.others else np.inf)
    corpus = Corpus(column, most_entries, _MOST_SCORED_TERMS // max(1, n_outputs // 4))
    known, projections, scores = corpus.rows, [], []
    regressions = ([WORDS, PAIRS], rows.targets), ([RUNS], rows.targets), ([WORDS], residuals)
    for j, (kinds, wanted) in enumerate(regressions):
        chosen = np.flatnonzero(np.isin(kinds_of(corpus.terms), kinds))
        before = rows.trust * _projected((earlier[j],), column)[known] if earlier else 0.0
        targets = SCORE_GAIN * wanted[known] - before
        slopes, shifts, out_of_fold = cross_fitted(
            corpus.matrix[:, chosen], corpus.codes, targets, rows.weights[known], rows.folds[known]
        )
        fitted = Projection(corpus.terms[chosen], slopes * corpus.factors[chosen, None], shifts)
        projections.append(fitted.plus(earlier[j], rows.trust) if earlier else fitted)
        scores.append(out_of_fold + before)
    out_of_fold = blurred(np.hstack(scores), corpus.codes, len(corpus.terms), FOR_TEXT)
    if len(known) == len(rows.targets):
        return tuple(projections), out_of_fold
    inputs = _projected(tuple(projections), column).astype(np.float64)
    inputs[known] = out_of_fold
    return tuple(projections), inputs


def _projected(projections: tuple[Projection, ...], column: Categories) -> NDArray[np.float32]:
    pieces = [np.hstack([project(bag) for project in projections]) for bag in bags_of(column)]
    return np.vstack(pieces)[column.codes]
