"""Target encoding of categorical columns, shrunk towards zero for categories with few rows."""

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
from tightknit.encoding.target_encoding import blurring
from tightknit.encoding.target_encoding.blurring import FOR_LABELS, FOR_TEXT, sums_by
from tightknit.runtime.diagnostics import option, warn
from tightknit.runtime.stored_names import stored
from tightknit.tables.hashing import mixed, text_hashes
from tightknit.tables.kinds import label_of
from tightknit.tables.table import Categories, Schema, Table

Indices = NDArray[np.intp]

N_STREAM_FOLDS = 10
MOST_OUTPUTS = 32  # With more outputs than this, that many random projections of them are encoded.

_STRENGTHS: Floats = np.exp2(np.arange(-7.0, 12))  # shrinkage, as pseudo-counts of rows
_LEAST_ROWS = 2  # A category of one row is not stored, since it would disclose that row's target.
_N_SWEEPS = 3  # backfitting passes over several columns, whose encodings confound each other
_LONGEST_LABEL = 200  # the most characters in a category that is added from outside the sample
_ENOUGH_ROWS = 50  # Once a category has this many sampled rows, the rest of the table adds little.


@stored("target_encoding", "vocabularies values by_fold")
@dataclass(frozen=True)
class TargetEncoding(LabelBlock):
    """A block that target-encodes each category, as the shrunken mean of its rows' residuals.

    It covers the columns that have embeddings, and those in `config.target_encoded`. The residuals
    are those of a linear model of the targets on the unsupervised inputs. Training rows get
    out-of-fold encodings, since their own targets would otherwise leak to the network.
    """

    values: dict[int, Floats]  # (categories + 1, outputs); the last row is for unknown categories
    # Only for streamed training: `values` with each fold left out, followed by the noise's scale.
    by_fold: dict[int, Floats] = field(default_factory=dict)

    learns_from_targets = True

    @classmethod
    def fit_to_targets(
        cls, table: Table, config: EncoderConfig, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        columns = [
            i
            for i, column in table.categories_at.items()
            if i in config.target_encoded or is_embedded(column, config)
        ]
        if not columns:
            return None
        rows = supervision()
        explain = linear_part(rows)
        residuals = rows.targets - explain(rows.direct)
        encodings = {i: _ColumnEncoding(table, rows, i) for i in columns}
        for _ in range(1 if len(encodings) == 1 else _N_SWEEPS):
            for encoding in encodings.values():
                residuals = encoding.fit(residuals + encoding.inputs)
        if rows.others and any(encoding.has_rare_labels for encoding in encodings.values()):
            _add_other_rows(encodings, rows.others, explain, residuals, table.schema)
        vocabularies = {i: encoding.vocabulary for i, encoding in encodings.items()}
        by_fold = {i: e.by_fold for i, e in encodings.items() if e.by_fold is not None}
        block = cls(vocabularies, {i: e.values for i, e in encodings.items()}, by_fold)
        inputs = [blurring.blurred(e.inputs, e.places, i, e.ramp) for i, e in encodings.items()]
        return block, np.hstack(inputs)

    def sources(self, schema: Schema) -> Sources:
        return Sources([i for i, values in self.values.items() for _ in values.T])

    def transform(self, table: Table, out: BlockInputs) -> None:
        places = {i: v.places(table.categories_at[i]) for i, v in self.vocabularies.items()}
        out.fill(values[places[i]] for i, values in self.values.items())

    def out_of_fold(self, table: Table, folds: Indices, keys: Indices) -> Floats:
        """Return the out-of-fold target encodings of streamed training rows, with noise added.

        `folds` has each row's fold, and `keys` has an integer for each row that seeds its noise.
        """
        inputs = []
        for i, values in self.by_fold.items():
            places = self.vocabularies[i].places(table.categories_at[i])
            blur = values[-1, places] * blurring.noise(keys, values.shape[2], i)
            inputs.append(values[folds, places] + blur)
        return np.hstack(inputs)

    def is_sound(self, schema: Schema) -> bool:
        sizes = {i: len(vocabulary) + 1 for i, vocabulary in self.vocabularies.items()}
        return super().is_sound(schema) and sizes == {i: len(v) for i, v in self.values.items()}


class _ColumnEncoding:
    """The state of one column's target encoding while it is being fitted.

    Each category has a row of sums: its total weight, then its weighted residual for each output.
    """

    def __init__(self, table: Table, rows: Supervision, i: int) -> None:
        column = table.categories_at[i]
        self.ramp = FOR_TEXT if table.schema.kinds[i] == "text" else FOR_LABELS
        self._rows, priors = rows, rows.priors.get(i, {})
        labels = dict.fromkeys([*Vocabulary.fit(column, len(column.codes)).labels, *priors])
        self._index = {label: place for place, label in enumerate(labels)}
        self.places = Vocabulary(tuple(labels)).places(column)
        self._counts = np.bincount(self.places, minlength=len(labels))
        self._priors = np.zeros((len(labels), 1 + rows.targets.shape[1]))
        for label, (weight, values) in priors.items():
            self._priors[self._index[label]] = weight, *(weight * values)
            self._counts[self._index[label]] += _LEAST_ROWS
        self.inputs = np.zeros_like(rows.targets)
        self.by_fold: Floats | None = None

    @property
    def has_rare_labels(self) -> bool:
        return bool(np.mean(self._counts[self.places] < _ENOUGH_ROWS) > 0.01)

    def fit(self, residuals: Floats) -> Floats:
        """Fit the target encoding to `residuals`, and return what it leaves unexplained.

        That is each row's residual minus its out-of-fold encoding.
        """
        places, folds, weighted = self.places, self._rows.folds, _weighted(residuals, self._rows)
        cells = np.unique(places * (folds.max() + 1) + folds, return_inverse=True)[1]
        totals = sums_by(places, weighted, len(self._index)) + self._priors
        self._shrink(totals, totals[places] - sums_by(cells, weighted, 0)[cells], residuals)
        return residuals - self.inputs

    def of(self, column: Categories) -> Floats:
        return self.values[self.vocabulary.places(column)]

    @property
    def is_full(self) -> bool:
        """Whether the memory limit has probably excluded some categories that are worth encoding.

        A category is worth encoding if it has several rows.
        """
        return 4 * len(self.vocabulary) > len(self._index) >= self._most_labels

    def begin_stream(self, most_cells: int) -> None:
        cells_a_label = N_STREAM_FOLDS * self._priors.shape[1]
        self._most_labels = max(len(self._index), most_cells // cells_a_label)
        # An extra first slot takes the categories that do not fit. An extra column counts rows.
        self._stream = np.zeros((N_STREAM_FOLDS, 1 + len(self._index), 1 + self._priors.shape[1]))

    def add(self, column: Categories, rows: Supervision, residuals: Floats) -> None:
        places = self._admitted([*column.labels, None])[column.codes]
        values = np.column_stack([_weighted(residuals, rows), np.ones(len(places))])
        np.add.at(self._stream, (rows.folds, places), values)

    def end_stream(self, others: OtherRows, residuals: Floats) -> None:
        """Finish a pass over the streamed rows, and refit the encoding to the whole table.

        The per-category sums from every MPI rank are merged with those of the in-memory sample.
        `residuals` are those of the sample's rows.
        """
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
        strength = self._shrink(totals, without[folds, self.places], residuals)
        by_fold = _means(without[:, self._counts >= _LEAST_ROWS], strength).astype(np.float32)
        counts = self._counts[self._counts >= _LEAST_ROWS, None]
        sizes = blurring.noise_sizes(by_fold.std(axis=0), counts, self.ramp).astype(np.float32)
        self.by_fold = np.pad(np.vstack([by_fold, sizes[None]]), ((0, 0), (0, 1), (0, 0)))

    def _admitted(self, labels: list[str | None]) -> Indices:
        """Return each category's index in the array of sums over the streamed rows.

        A new category is added if the memory limit allows. Otherwise it gets the spare index 0.
        """
        for label in labels:
            is_new = label not in self._index and len(label or "") <= _LONGEST_LABEL
            if is_new and len(self._index) < self._most_labels:
                self._index[label] = len(self._index)
        if (n_lacking := 1 + len(self._index) - self._stream.shape[1]) > 0:
            n_more = max(n_lacking, self._stream.shape[1] // 4)
            self._stream = np.pad(self._stream, ((0, 0), (0, n_more), (0, 0)))
        return np.array([1 + self._index.get(label, -1) for label in labels])

    def _shrink(self, totals: Floats, others: Floats, residuals: Floats) -> float:
        """Choose the shrinkage strength with the least out-of-fold error, and return it.

        The encodings are then set with that strength. `totals` has each category's total weight and
        weighted residuals. `others` has the same sums for each row's category, without that row's
        fold.
        """
        some = slice(None, None, 1 + residuals.size // 1_000_000)

        def error(strength: float) -> float:
            misses = residuals[some] - _means(others[some], strength)
            return float(self._rows.weights[some] @ np.square(misses).sum(axis=1))

        strength: float = min(_STRENGTHS.tolist(), key=error)
        is_kept = self._counts >= _LEAST_ROWS
        self.vocabulary = Vocabulary(tuple(compress(self._index, is_kept)))
        self.values = np.pad(_means(totals[is_kept], strength), ((0, 1), (0, 0)))
        self.inputs = _means(others, strength)
        return strength


def output_codes(names: Iterable[Any]) -> Floats:
    """Return a random matrix of signs that projects many outputs down to a few for target encoding.

    It has a row for each of the outputs' `names`, and `MOST_OUTPUTS` columns. A row depends only on
    its output's name, so more outputs can be added later.
    """
    hashes = text_hashes(map(label_of, names))
    bits = mixed(hashes[:, None] + np.arange(MOST_OUTPUTS, dtype=np.uint64))
    return np.where(bits % 2, 1.0, -1.0)


def _add_other_rows(
    encodings: dict[int, _ColumnEncoding],
    others: OtherRows,
    explain: Callable[[Any], Any],
    residuals: Floats,
    schema: Schema,
) -> None:
    """Update the target encodings with the rows outside the in-memory sample, in one pass.

    Each column is fitted to the residuals left by `explain`, a linear model of the other inputs,
    and by the other columns' encodings from the sample.
    """
    for encoding in encodings.values():
        encoding.begin_stream(others.most_cells // len(encodings))
    for table, rows in others.pieces():
        parts = {i: encoding.of(table.categories_at[i]) for i, encoding in encodings.items()}
        rest = rows.targets - explain(rows.direct) - sum(parts.values())
        for i, encoding in encodings.items():
            encoding.add(table.categories_at[i], rows, rest + parts[i])
    for i, encoding in encodings.items():
        encoding.end_stream(others, residuals + encoding.inputs)
        if encoding.is_full:
            warn(
                f"There is room for the effects of only {len(encoding.vocabulary):,} labels of "
                f"{schema.describe(i)}, so the held-out scores flatter. Raise "
                f"{option('max_memory')}."
            )


def linear_part(rows: Supervision) -> Callable[[Any], Any]:
    """Fit a ridge regression of the targets on the unsupervised inputs, and return its `predict`.

    The rows are subsampled if the fit would be too slow. If it is too slow even then, the returned
    function always predicts zero.
    """
    (n_rows, n_inputs), n_targets = rows.direct.shape, rows.targets.shape[1]
    for stride in (1, 2, 4, 8, 16, 32, 64, 128):
        if is_affordable(n_rows // stride, n_inputs, n_targets):
            ridge = Ridge(rows.direct[::stride], rows.targets[::stride], rows.weights[::stride])
            return partial(ridge.predict, strength=max(1.0, n_inputs))
    return lambda direct: 0.0


def _weighted(residuals: Floats, rows: Supervision) -> Floats:
    return np.column_stack([rows.weights, rows.weights[:, None] * residuals])


def _means(sums: Floats, strength: float) -> Floats:
    return sums[..., 1:] / (np.maximum(sums[..., :1], 0) + strength)
