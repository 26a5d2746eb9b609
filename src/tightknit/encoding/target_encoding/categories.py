"""Target encoding: each label's effect on the targets, shrunk to none by the lack of evidence."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.ridge import Ridge, is_affordable
from tightknit.encoding.block import BlockInputs, EncoderConfig, OtherRows, Sources, Supervision
from tightknit.encoding.categories import LabelBlock, Vocabulary, is_embedded
from tightknit.encoding.target_encoding.blurring import (
    FOR_LABELS,
    FOR_TEXT,
    blurred,
    noise,
    noise_sizes,
    sums_by,
)
from tightknit.runtime.diagnostics import option, warn
from tightknit.runtime.stored_names import stored
from tightknit.tables.hashing import mixed, text_hashes
from tightknit.tables.kinds import label_of
from tightknit.tables.table import Categories, Schema, Table

Indices = NDArray[np.intp]

N_STREAM_FOLDS = 10
MOST_OUTPUTS = 32  # that have effects of their own. More share as many random mixtures.

_STRENGTHS: Floats = np.exp2(np.arange(-7.0, 12))  # in rows that say "no effect"
_N_SWEEPS = 3  # over several columns, each of which blurs the others' effects
_LONGEST_LABEL = 200  # characters, of one that the sample lacks
_ENOUGH_ROWS = 50  # of a label in a sample, past which the rest of the table adds little


@stored("target_encoding", "vocabularies values by_fold")
@dataclass(frozen=True)
class TargetEncoding(LabelBlock):
    """The mean of each label's residuals, for the columns that are embedded.

    A training row gets the value that the other folds give, or a network would read its target.
    """

    values: dict[int, Floats]  # (labels + 1, outputs); the last row is for any other label
    # While a stream is trained on: the same without each fold, and then the size of its noise.
    by_fold: dict[int, Floats] = field(default_factory=dict)

    learns_from_targets = True

    @classmethod
    def fit_to_targets(
        cls, table: Table, config: EncoderConfig, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        least_labels, strengths = (100, _STRENGTHS[4:]) if config.is_format_1 else (0, _STRENGTHS)
        columns = [
            i
            for i, column in table.categories_at.items()
            if i in config.encoded
            or (is_embedded(column, config) and len(column.labels) >= least_labels)
        ]
        if not columns:
            return None
        rows = supervision()
        explain = linear_part(rows, may_sample=not config.is_format_1)
        residuals = rows.targets - explain(rows.direct)
        effects = {i: _Effects(table, rows, i, 1 if config.is_format_1 else 2) for i in columns}
        for _ in range(1 if config.is_format_1 or len(effects) == 1 else _N_SWEEPS):
            for effect in effects.values():
                residuals = effect.fit(residuals + effect.inputs, strengths)
        if rows.others and any(effect.has_rare_labels for effect in effects.values()):
            _add_other_rows(effects, rows.others, explain, residuals, table.schema)
        vocabularies = {i: effect.vocabulary for i, effect in effects.items()}
        by_fold = {i: effect.by_fold for i, effect in effects.items() if effect.by_fold is not None}
        block = cls(vocabularies, {i: effect.values for i, effect in effects.items()}, by_fold)
        inputs = [effect.inputs for effect in effects.values()]
        if not config.is_format_1:
            inputs = [blurred(e.inputs, e.places, i, e.ramp) for i, e in effects.items()]
        return block, np.hstack(inputs)

    def sources(self, schema: Schema) -> Sources:
        return Sources([i for i, values in self.values.items() for _ in values.T])

    def transform(self, table: Table, out: BlockInputs) -> None:
        places = {i: v.places(table.categories_at[i]) for i, v in self.vocabularies.items()}
        out.fill(values[places[i]] for i, values in self.values.items())

    def out_of_fold(self, table: Table, folds: Indices, keys: Indices) -> Floats:
        """The inputs of streamed training rows, each of which has its own key."""
        inputs = []
        for i, values in self.by_fold.items():
            places = self.vocabularies[i].places(table.categories_at[i])
            blur = values[-1, places] * noise(keys, values.shape[2], i)
            inputs.append(values[folds, places] + blur)
        return np.hstack(inputs)

    def is_sound(self, schema: Schema) -> bool:
        sizes = {i: len(vocabulary) + 1 for i, vocabulary in self.vocabularies.items()}
        return super().is_sound(schema) and sizes == {i: len(v) for i, v in self.values.items()}


class _Effects:
    """One column's, while they are fitted. A label's sums are its weight, then its residuals'."""

    def __init__(self, table: Table, rows: Supervision, i: int, least_rows: int) -> None:
        column = table.categories_at[i]
        self.ramp = FOR_TEXT if table.schema.kinds[i] == "text" else FOR_LABELS
        self._rows, self._least_rows, priors = rows, least_rows, rows.priors.get(i, {})
        labels = dict.fromkeys([*Vocabulary.fit(column, len(column.codes)).labels, *priors])
        self._index = {label: place for place, label in enumerate(labels)}
        self.places = Vocabulary(tuple(labels)).places(column)
        self._counts = np.bincount(self.places, minlength=len(labels))
        self._priors = np.zeros((len(labels), 1 + rows.targets.shape[1]))
        for label, (weight, values) in priors.items():
            self._priors[self._index[label]] = weight, *(weight * values)
            self._counts[self._index[label]] += least_rows
        self.inputs = np.zeros_like(rows.targets)
        self.by_fold: Floats | None = None

    @property
    def has_rare_labels(self) -> bool:
        return bool(np.mean(self._counts[self.places] < _ENOUGH_ROWS) > 0.01)

    def fit(self, residuals: Floats, strengths: Floats) -> Floats:
        """Returns what is left of them."""
        places, folds, weighted = self.places, self._rows.folds, _weighted(residuals, self._rows)
        cells = np.unique(places * (folds.max() + 1) + folds, return_inverse=True)[1]
        totals = sums_by(places, weighted, len(self._index)) + self._priors
        self._shrink(
            totals, totals[places] - sums_by(cells, weighted, 0)[cells], residuals, strengths
        )
        return residuals - self.inputs

    def of(self, column: Categories) -> Floats:
        return self.values[self.vocabulary.places(column)]

    @property
    def is_full(self) -> bool:
        """Whether it lacked room for labels that repeat."""
        return 4 * len(self.vocabulary) > len(self._index) >= self._most_labels

    def begin_stream(self, most_cells: int) -> None:
        self._most_labels = max(
            len(self._index), most_cells // (N_STREAM_FOLDS * self._priors.shape[1])
        )
        # With one more label for those that there is no room for, and a column of counts.
        self._stream = np.zeros((N_STREAM_FOLDS, 1 + len(self._index), 1 + self._priors.shape[1]))

    def add(self, column: Categories, rows: Supervision, residuals: Floats) -> None:
        places = self._admitted([*column.labels, None])[column.codes]
        values = np.column_stack([_weighted(residuals, rows), np.ones(len(places))])
        np.add.at(self._stream, (rows.folds, places), values)

    def end_stream(self, others: OtherRows, residuals: Floats) -> None:
        """`residuals` are the sample's."""
        shares = others.ranks.gathered((list(self._index), self._stream))
        if len(shares) > 1:  # in the first rank's order, so that all agree
            self._index = {label: place for place, label in enumerate(shares[0][0])}
            self._stream = np.zeros_like(shares[0][1])
            for labels, sums in shares:
                places = self._admitted(labels)
                self._stream[:, places] += sums[:, 1 : 1 + len(labels)]
        sums, folds = self._stream[:, 1 : 1 + len(self._index)], self._rows.folds % N_STREAM_FOLDS
        counts = np.pad(self._counts, (0, len(self._index) - len(self._counts)))
        self._counts, sums = counts + sums[:, :, -1].sum(axis=0).astype(np.intp), sums[:, :, :-1]
        np.add.at(sums, (folds, self.places), _weighted(residuals, self._rows))
        totals = sums.sum(axis=0)
        totals[: len(self._priors)] += self._priors
        without = totals - sums
        strength = self._shrink(totals, without[folds, self.places], residuals, _STRENGTHS)
        by_fold = _means(without[:, self._counts >= self._least_rows], strength).astype(np.float32)
        counts = self._counts[self._counts >= self._least_rows, None]
        sizes = noise_sizes(by_fold.std(axis=0), counts, self.ramp).astype(np.float32)
        self.by_fold = np.pad(np.vstack([by_fold, sizes[None]]), ((0, 0), (0, 1), (0, 0)))

    def _admitted(self, labels: list[str | None]) -> Indices:
        """Their places in the stream's sums."""
        for label in labels:
            is_new = label not in self._index and len(label or "") <= _LONGEST_LABEL
            if is_new and len(self._index) < self._most_labels:
                self._index[label] = len(self._index)
        if (n_lacking := 1 + len(self._index) - self._stream.shape[1]) > 0:
            n_more = max(n_lacking, self._stream.shape[1] // 4)
            self._stream = np.pad(self._stream, ((0, 0), (0, n_more), (0, 0)))
        return np.array([1 + self._index.get(label, -1) for label in labels])

    def _shrink(
        self, totals: Floats, others: Floats, residuals: Floats, strengths: Floats
    ) -> float:
        """At the strength that predicts best. `others` has each row's sums without its fold."""
        some = slice(None, None, 1 + residuals.size // 1_000_000)

        def error(strength: float) -> float:
            misses = residuals[some] - _means(others[some], strength)
            return float(self._rows.weights[some] @ np.square(misses).sum(axis=1))

        strength: float = min(strengths.tolist(), key=error)
        is_kept = self._counts >= self._least_rows
        self.vocabulary = Vocabulary(tuple(compress(self._index, is_kept)))
        self.values = np.pad(_means(totals[is_kept], strength), ((0, 1), (0, 0)))
        self.inputs = _means(others, strength)
        return strength


def output_codes(names: Iterable[Any]) -> Floats:
    """Each output's share in each mixture. It follows from its name, so more can come later."""
    bits = mixed(
        text_hashes(map(label_of, names))[:, None] + np.arange(MOST_OUTPUTS, dtype=np.uint64)
    )
    return np.where(bits % 2, 1.0, -1.0)


def _add_other_rows(
    effects: dict[int, _Effects],
    others: OtherRows,
    explain: Callable[[Any], Any],
    residuals: Floats,
    schema: Schema,
) -> None:
    """One pass. Each column gets what the sample's effects of the other columns leave."""
    for effect in effects.values():
        effect.begin_stream(others.most_cells // len(effects))
    for table, rows in others.pieces():
        parts = {i: effect.of(table.categories_at[i]) for i, effect in effects.items()}
        rest = rows.targets - explain(rows.direct) - sum(parts.values())
        for i, effect in effects.items():
            effect.add(table.categories_at[i], rows, rest + parts[i])
    for i, effect in effects.items():
        effect.end_stream(others, residuals + effect.inputs)
        if effect.is_full:
            warn(
                f"There is room for the effects of only {len(effect.vocabulary):,} labels of "
                f"{schema.describe(i)}, so the held-out scores flatter. Raise "
                f"{option('max_memory')}."
            )


def linear_part(rows: Supervision, may_sample: bool = True) -> Callable[[Any], Any]:
    """What a linear model of the direct inputs explains, from as many rows as can be afforded."""
    (n_rows, n_inputs), n_targets = rows.direct.shape, rows.targets.shape[1]
    for stride in (1, 2, 4, 8, 16, 32, 64, 128) if may_sample else (1,):
        if is_affordable(n_rows // stride, n_inputs, n_targets):
            ridge = Ridge(rows.direct[::stride], rows.targets[::stride], rows.weights[::stride])
            return partial(ridge.predict, strength=max(1.0, n_inputs))
    return lambda direct: 0.0


def _weighted(residuals: Floats, rows: Supervision) -> Floats:
    return np.column_stack([rows.weights, rows.weights[:, None] * residuals])


def _means(sums: Floats, strength: float) -> Floats:
    return sums[..., 1:] / (np.maximum(sums[..., :1], 0) + strength)
