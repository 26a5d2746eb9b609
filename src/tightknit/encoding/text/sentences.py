"""Text features from the embeddings of a pretrained sentence encoder."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import (
    Block,
    BlockInputs,
    Learned,
    Learner,
    Shares,
    Sources,
    TrainingTable,
)
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.text.bag_of_words import TOPIC_DEVIATION, text_columns
from tightknit.encoding.text.pretrained import SentenceEncoder
from tightknit.encoding.text.stacking import SCORE_GAIN, cross_fitted
from tightknit.runtime.diagnostics import InputError, advice, option
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.table import Categories, Schema, Table

_N_DIRECTIONS = 32
_MANY_TEXTS = 50
_TEXTS_AT_A_TIME = 10_000


@stored("sentences", "encoder maps n_scores")
@dataclass(frozen=True)
class Sentences(Block):
    """A block that encodes text columns with a pretrained sentence encoder.

    Its inputs are the leading principal components of each text's embedding, and a ridge
    regression's predictions of the targets from that embedding.
    """

    encoder: SentenceEncoder
    maps: dict[int, Floats]  # by column, (embedding size + 1, inputs); the last row is the bias
    n_scores: int  # how many of each column's inputs, at the end, are ridge predictions of y

    learns_from_targets = True

    @classmethod
    def learner(cls, training: TrainingTable) -> Learner | None:
        if not (name := training.config.text_model):
            return None
        if not (columns := text_columns(training.table)):
            schema, sizes = training.table.schema, training.table.categories_at
            i = max(sizes, key=lambda i: len(sizes[i].labels), default=None)
            key = i if i is None or not schema.names else schema.names[i]
            cure = f", or name one, as in {advice('kinds', {key: 'text'})}" * (i is not None)
            raise InputError(
                f"{option('text_model')} is given, but no column is text. Leave it out{cure}."
            )
        earlier, embedded = training.earlier.get(cls), {}
        encoder = earlier.encoder if earlier else SentenceEncoder.fetch(name)
        for i, column in columns.items():
            vectors = encoder([*column.labels, ""])
            codes = column.codes % len(vectors)
            if len(vectors) < _MANY_TEXTS:  # The stored maps would disclose a unique row's text.
                vectors[np.bincount(codes, minlength=len(vectors)) < LEAST_HOLDERS] = vectors[-1]
            axes = earlier.maps[i][:, : -earlier.n_scores] if earlier else _directions(vectors)
            embedded[i] = vectors, codes, axes

        def learn(rows: Supervision) -> Learned:
            maps, inputs, targets = {}, [], SCORE_GAIN * rows.targets
            for i, (vectors, codes, axes) in embedded.items():
                ridge = cross_fitted(vectors, codes, targets, rows.weights, training.folds)
                maps[i] = np.hstack([axes, np.vstack([ridge.slopes, ridge.shifts])])
                inputs += [_mapped(vectors, axes)[codes], ridge.out_of_fold]
            return Learned(cls(encoder, maps, training.n_targets), np.hstack(inputs))

        return learn

    def merged(self, earlier: Self, shares: Shares) -> Self:
        if earlier.n_scores != self.n_scores:
            return self
        maps = {i: m + shares.of_earlier * (earlier.maps[i] - m) for i, m in self.maps.items()}
        return replace(self, maps=maps)

    def sources(self, schema: Schema) -> Sources:
        return Sources([i for i, matrix in self.maps.items() for _ in matrix.T])

    def transform(self, table: Table, out: BlockInputs) -> None:
        out.fill(self._inputs(table.categories_at[i], matrix) for i, matrix in self.maps.items())

    def _inputs(self, column: Categories, matrix: Floats) -> Floats:
        texts, size = [*column.labels, ""], _TEXTS_AT_A_TIME
        batches = (texts[first : first + size] for first in range(0, len(texts), size))
        return np.vstack([_mapped(self.encoder(batch), matrix) for batch in batches])[column.codes]

    def is_sound(self, schema: Schema) -> bool:
        are_matrices = all(matrix.ndim == 2 for matrix in self.maps.values())
        return are_matrices and set(self.maps) <= set(schema.labelled)


def _mapped(vectors: NDArray[np.float32], matrix: Floats) -> Floats:
    return vectors @ matrix[:-1] + matrix[-1]


def _directions(vectors: NDArray[np.float32]) -> Floats:
    """Return the affine map from embeddings to their leading principal components."""
    some = vectors[:: 1 + len(vectors) // 20_000].astype(np.float64)
    variances, axes = np.linalg.eigh(np.cov(some.T, bias=True))
    kept = slice(-min(_N_DIRECTIONS, 1 + len(some) // 20), None)
    axes = axes[:, kept] * TOPIC_DEVIATION / np.sqrt(max(variances[kept].mean(), 1e-6))
    return np.vstack([axes, -some.mean(axis=0) @ axes])
