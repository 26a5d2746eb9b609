"""Target encoding of categories and integer codes, shrunk towards zero for those with few rows."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import BlockInputs, Learned, Learner, Shares, Sources, TrainingTable
from tightknit.encoding.categories import LabelBlock, Vocabulary, is_embedded
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.target_encoding.codes import (
    CodeColumn,
    CodeCurve,
    CodeIndex,
    NumberCurves,
    as_categories,
    possible_codes,
)
from tightknit.encoding.target_encoding.roughness import Evidence, Roughness
from tightknit.encoding.target_encoding.sums import (
    N_STREAM_FOLDS,
    CategorySums,
    are_common,
    are_spread,
)
from tightknit.runtime.diagnostics import option, warn
from tightknit.runtime.ranks import Ranks
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.hashing import mixed, text_hashes
from tightknit.tables.kinds import label_of
from tightknit.tables.table import Categories, Schema, Table

Indices = NDArray[np.intp]

MOST_OUTPUTS = 32  # With more outputs than this, that many random projections of them are encoded.

_STRENGTHS: Floats = np.exp2(np.arange(-7.0, 12))  # shrinkage, as pseudo-counts of rows
_LEAST_RELIABILITY = 0.15  # the mean factor on a column's category means, below which it is idle
_ROWS_FOR_STRENGTH = 100_000
_N_SWEEPS = 3  # backfitting passes over several columns, whose encodings confound each other
_LEAST_WEIGHT = 1e-6  # for codes that only some fold had evidence for
_LONGEST_LABEL = 200  # the most characters in a category that is added from outside the sample
_ENOUGH_ROWS = 50  # Once a category has this many sampled rows, the rest of the table adds little.


@stored("target_encoding", "vocabularies values by_fold codes")
@dataclass(frozen=True)
class TargetEncoding(LabelBlock):
    """A block that target-encodes each category, as the shrunken mean of its rows' residuals.

    It covers the columns that have embeddings, and any that an earlier model encoded. The residuals
    are those of a linear model of the targets on the unsupervised inputs. Training rows are
    encoded so that their own targets do not leak to the network, as `sums.py` explains.

    It also covers columns of whole numbers that behave as codes. Such a column is still a number,
    and only its values' effects beyond a curve are encoded. Codes and categories are in one block
    because they are fitted together: either one's effects would be noise in the other's means.
    """

    values: dict[int, Floats]  # (categories + 1, outputs); the last row is for unknown categories
    # Only for streamed training: `values` as each fold's training rows get them.
    by_fold: dict[int, Floats] = field(default_factory=dict)
    # For each numeric column, the weight of evidence that it holds codes, from 0 to 1.
    codes: dict[int, float] = field(default_factory=dict)

    learns_from_targets = True

    @classmethod
    def learner(cls, training: TrainingTable) -> Learner | None:
        learner = _Learner(training)
        return learner if learner.categories or learner.candidates else None

    def without(self, columns: Collection[int]) -> Self:
        fields: Any = self.vocabularies, self.values, self.by_fold, self.codes
        kept = ({i: value for i, value in each.items() if i not in columns} for each in fields)
        return type(self)(*kept)

    def merged(self, earlier: Self, shares: Shares) -> Self:
        vocabularies, values = dict(self.vocabularies), dict(self.values)
        for i, old in earlier.vocabularies.items():
            known = Vocabulary(tuple(dict.fromkeys([*old.labels, *vocabularies[i].labels])))
            sums = np.zeros((len(known) + 1, 1 + values[i].shape[1]))
            for block, counts in zip((earlier, self), shares.categories[i], strict=True):
                labels = block.vocabularies[i].labels
                n_rows = np.array([max(counts.get(label, 0), LEAST_HOLDERS) for label in labels])
                places = [known.place[label] for label in labels]
                sums[places] += np.c_[n_rows, n_rows[:, None] * block.values[i][:-1]]
            vocabularies[i], values[i] = known, _means(sums, 1e-9)
        return type(self)(vocabularies, values, codes=self.codes)

    def input_keys(self, schema: Schema) -> list[Hashable]:
        widths = {i: values.shape[1] for i, values in self.values.items()}
        return [(TargetEncoding, i, j, n) for i, n in widths.items() for j in range(n)]

    def sources(self, schema: Schema) -> Sources:
        return Sources([i for i, values in self.values.items() for _ in values.T])

    def transform(self, table: Table, out: BlockInputs) -> None:
        out.fill(values[self._places(table, i)] for i, values in self.values.items())

    def out_of_fold(self, table: Table, folds: Indices) -> Floats:
        """Return the out-of-fold encodings of streamed training rows, given each one's fold."""
        return np.hstack([v[folds, self._places(table, i)] for i, v in self.by_fold.items()])

    @cached_property
    def code_indexes(self) -> dict[int, CodeIndex]:
        return {i: CodeIndex(self.vocabularies[i]) for i in self.codes}

    def _places(self, table: Table, column: int) -> Indices:
        if column in self.codes:
            return self.code_indexes[column](table.number_column(column))
        return self.vocabularies[column].places(table.categories_at[column])

    def is_sound(self, schema: Schema) -> bool:
        sizes = {i: len(vocabulary) + 1 for i, vocabulary in self.vocabularies.items()}
        return (
            sizes == {i: len(values) for i, values in self.values.items()}
            and sizes.keys() - schema.labelled == self.codes.keys() <= set(schema.numeric)
            and self.code_indexes.keys() == self.codes.keys()  # whose labels must be whole numbers
        )


class _Learner:
    """Fits a `TargetEncoding` by backfitting, to the categories and to any codes that it finds."""

    def __init__(self, training: TrainingTable) -> None:
        table, config = training.table, training.config
        earlier = training.earlier.get(TargetEncoding, TargetEncoding({}, {}))
        self.categories = [
            i
            for i, column in table.categories_at.items()
            if is_embedded(column, config) or i in earlier.values
        ]
        # A warm start's rows may be too few to show the evidence for an earlier model's codes.
        self._training, self._inherited = training, earlier.without(config.monotone).codes
        numeric = possible_codes(table, config)
        self._screen = Roughness(training, numeric) if numeric else None
        found = self._screen.columns if self._screen else ()
        self.candidates = list(dict.fromkeys([*self._inherited, *found]))
        self._grouped = cache(partial(_grouped, training))
        self._code_column = cache(partial(CodeColumn, training))

    def __call__(self, rows: Supervision) -> Learned | None:
        keys = {i: (TargetEncoding, i, 0, self._training.n_targets) for i in self.candidates}
        least = {i: _LEAST_WEIGHT for i in keys if keys[i] in rows.required} | self._inherited
        if not (self.categories or least or (self._screen and self._screen.shows_any(rows))):
            return None
        encodings = {i: _ColumnEncoding(*self._grouped(i), rows) for i in self.categories}
        residuals = rows.residuals
        for _ in range(1 if len(encodings) == 1 else _N_SWEEPS):
            for encoding in encodings.values():
                residuals = encoding.fit(residuals)
        codes: dict[int, _ColumnEncoding] = {}
        curves: NumberCurves | None = None
        for sweep in range(_N_SWEEPS):  # One column's effects may hide another's.
            found = self._screen(rows, residuals) if self._screen else {}
            for i in {*least, *found} - codes.keys():
                column = self._code_column(i)
                codes[i] = _CodeEncoding(*self._grouped(i), rows, column, least.get(i, 0.0))
            if not codes:
                break
            # The order owes nothing to the targets. So if two columns tell the same thing, the same
            # one is encoded in every fold.
            codes = {i: codes[i] for i in self.candidates if i in codes}
            for encoding in (*codes.values(), *encodings.values()):
                residuals = encoding.fit(residuals)
            if sweep + 1 < _N_SWEEPS:
                residuals = residuals + (curves(rows.direct) if curves else 0)
                curves = NumberCurves(rows, residuals, len(self._training.table.schema.numeric))
                residuals = residuals - curves(rows.direct)
        weights = {i: encoding.weight for i, encoding in codes.items() if encoding.weight}
        if not (encodings := encodings | {i: codes[i] for i in weights}):
            return None
        if rows.others and any(encoding.has_rare_labels for encoding in encodings.values()):
            _add_other_rows(encodings, rows, residuals, curves, self._training)
        vocabularies = {i: encoding.vocabulary for i, encoding in encodings.items()}
        values = {i: encoding.values for i, encoding in encodings.items()}
        by_fold = {i: e.by_fold for i, e in encodings.items() if e.by_fold is not None}
        inputs = np.hstack([encoding.of_all_rows() for encoding in encodings.values()])
        return Learned(TargetEncoding(vocabularies, values, by_fold, weights), inputs)


def _grouped(training: TrainingTable, position: int) -> tuple[Categories, CategorySums]:
    column = as_categories(training.table, position)
    return column, CategorySums(column.codes + 1, training.folds)


class _ColumnEncoding:
    """The state of one column's target encoding while it is being fitted.

    Each category has a row of sums: its total weight, then its weighted residual for each output.
    """

    def __init__(self, column: Categories, sums: CategorySums, rows: Supervision) -> None:
        self._column, self._sums, self._rows = column, sums, rows
        self._labels: Collection[str | None] = None, *column.labels
        self._counts = np.bincount(sums.places[rows.is_known], minlength=len(self._labels))
        self._places = sums.places
        self.inputs = np.zeros_like(rows.targets)  # out of fold
        self.by_fold: Floats | None = None
        self.weight = 1.0  # the share of the categories that are encoded, commonest first

    @property
    def has_rare_labels(self) -> bool:
        return bool(np.mean(self._counts[self._sums.places] < _ENOUGH_ROWS) > 0.01)

    def fit(self, residuals: Floats) -> Floats:
        """Refit the target encoding, and return what is then left unexplained.

        The rows' out-of-fold encodings are subtracted from `residuals`, both before and after.
        """
        residuals = residuals + self.inputs
        self._amounts = self._rows.weighted(residuals)
        self._shrink(*self._sums.out_of_fold(self._amounts, len(self._labels)), residuals)
        return residuals - self.inputs

    def of(self, column: Categories) -> Floats:
        return self.values[self.vocabulary.places(column)]

    def curve(self, table: Table) -> Floats | float:
        """Return the part of the column's effect on each row that is not encoded."""
        return 0.0

    def of_all_rows(self) -> Floats:
        """Return each row's input, which is out-of-fold for a rarer category's training rows."""
        if self.by_fold is not None:
            folds = self._sums.folds % N_STREAM_FOLDS
            inputs = self.by_fold[folds, self.vocabulary.places(self._column)]
            return np.where(self._rows.is_known[:, None], inputs, self.of(self._column))
        sums, places = self._sums, self._sums.places
        inputs = _means(sums.out_of_half(self._amounts, len(self._labels))[1], self._strength)
        is_usual = are_common(sums.is_halved, self._counts[places], self._strength)
        is_usual |= ~self._rows.is_known | (~self._is_kept[places] & (self.weight < 1))
        return np.where(is_usual[:, None], self.of(self._column), inputs)

    @property
    def is_full(self) -> bool:
        """Whether the memory limit has probably excluded some categories that are worth encoding.

        A category is worth encoding if it has several rows.
        """
        return 4 * len(self.vocabulary) > len(self._index) >= self._most_labels

    def begin_stream(self, most_cells: int) -> None:
        # A category that only held-out rows have must wait for room, as a new row's would.
        is_present, width = self._counts > 0, 1 + self.inputs.shape[1]
        self._index = {label: i for i, label in enumerate(compress(self._labels, is_present))}
        self._places = np.maximum(np.cumsum(is_present) - 1, 0)[self._sums.places]
        self._labels, self._counts = self._index, self._counts[is_present]
        self._most_labels = max(len(self._index), most_cells // (N_STREAM_FOLDS * width))
        # An extra first slot takes the categories that do not fit. An extra column counts rows.
        self._stream = np.zeros((N_STREAM_FOLDS, 1 + len(self._index), 1 + width))

    def add(self, column: Categories, folds: Indices, rows: Supervision, residuals: Floats) -> None:
        places = self._admitted([*column.labels, None])[column.codes]
        values = np.column_stack([rows.weighted(residuals), rows.is_known])
        np.add.at(self._stream, (folds, places), values)

    def end_stream(self, ranks: Ranks, folds: Indices, residuals: Floats) -> None:
        """Finish a pass over the streamed rows, and refit the encoding to the whole table.

        The per-category sums from every MPI rank are merged with those of the in-memory sample.
        `folds` and `residuals` are those of the sample's rows.
        """
        shares = ranks.gathered((list(self._index), self._stream))
        if len(shares) > 1:  # in the first rank's order, so that all agree
            self._labels = self._index = {label: i for i, label in enumerate(shares[0][0])}
            self._stream = np.zeros_like(shares[0][1])
            for labels, sums in shares:
                places = self._admitted(labels)
                self._stream[:, places] += sums[:, 1 : 1 + len(labels)]
        sums, folds = self._stream[:, 1 : 1 + len(self._index)], folds % N_STREAM_FOLDS
        counts = np.pad(self._counts, (0, len(self._index) - len(self._counts)))
        self._counts, sums = counts + sums[:, :, -1].sum(axis=0).astype(np.intp), sums[:, :, :-1]
        np.add.at(sums, (folds, self._places), self._rows.weighted(residuals))
        without = (totals := sums.sum(axis=0)) - sums
        self._shrink(totals, without[folds, self._places], residuals)
        is_spread = are_spread(sums[:, :, 0] > 0)
        for half in (0, 1):
            without[half::2, is_spread] = sums[1 - half :: 2, is_spread].sum(axis=0)
        is_common = are_common(is_spread, self._counts, self._strength)
        without[:, is_common] = totals[is_common]
        by_fold = _means(without[:, self._is_kept], self._strength).astype(np.float32)
        self.by_fold = np.pad(by_fold, ((0, 0), (0, 1), (0, 0)))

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

    def _shrink(self, totals: Floats, others: Floats, residuals: Floats) -> None:
        """Set the encodings, under the shrinkage strength with the least out-of-fold error.

        `totals` has each category's total weight and weighted residuals. `others` has the same sums
        for each row's category, without that row's fold.
        """
        some = slice(None, None, 1 + len(residuals) // _ROWS_FOR_STRENGTH)
        weights, counts, sums = self._rows.weights[some], others[some, 0], others[some, 1:]
        terms = [weights * np.einsum("ij,ij->i", sums, x) for x in (residuals[some], sums)]
        # Rows whose categories have nearly the same weight are shrunk alike, so add them up first.
        bins = (32 * np.log2(1 + np.maximum(counts, 0) / _STRENGTHS[0])).astype(np.intp)
        along, squares, sizes, n_rows = (np.bincount(bins, x) for x in (*terms, counts, None))
        factors = 1 / (np.maximum(sizes, 0) / np.maximum(n_rows, 1) + _STRENGTHS[:, None])
        errors = np.vecdot(factors, factors * squares - 2 * along)  # up to a constant
        strength = float(_STRENGTHS[np.argmin(errors)])
        self._is_kept = is_kept = self._counts >= LEAST_HOLDERS
        # A member would magnify encodings that are shrunk to almost nothing, and then overrate the
        # model's, which may be shrunk less. So they are made exactly zero.
        kept = self._counts[is_kept]
        is_idle = kept @ (kept / (kept + strength)) < _LEAST_RELIABILITY * kept.sum()
        self._strength = strength = np.inf if is_idle else strength
        self.inputs = _means(others, strength)
        if self.weight < 1:
            n_encoded = int(np.ceil(self.weight * is_kept.sum()))
            is_kept[np.argsort(-self._counts, kind="stable")[n_encoded:]] = False
            self.inputs[~is_kept[self._places]] = 0
        self.vocabulary = Vocabulary(tuple(compress(self._labels, is_kept)))
        self.values = np.pad(_means(totals[is_kept], strength), ((0, 1), (0, 0)))


class _CodeEncoding(_ColumnEncoding):
    """The state of a numeric column's target encoding, which grows with the evidence for codes.

    Weak evidence means that fewer codes are encoded. Smaller encodings would not do: a member would
    learn to magnify its fold's, and then overrate the model's, which have more evidence.
    """

    def __init__(
        self,
        column: Categories,
        sums: CategorySums,
        rows: Supervision,
        numbers: CodeColumn,
        least_weight: float,
    ) -> None:
        super().__init__(column, sums, rows)
        self._numbers, self._least_weight = numbers, least_weight
        self._smooth_part: Floats | float = 0.0

    def fit(self, residuals: Floats) -> Floats:
        numbers, effects = self._numbers, residuals + self._smooth_part + self.inputs
        evidence = numbers.roughness(self._rows, effects).get(numbers.position, Evidence(0.0, 0.0))
        self.weight = max(evidence.weight, self._least_weight)
        self.inputs, self._smooth_part = np.zeros_like(effects), 0.0
        if not self.weight:
            return effects
        self._curve = CodeCurve(numbers, self._rows, effects, evidence.variance)
        self._smooth_part = self._curve(numbers.values)[numbers.places]
        return super().fit(effects - self._smooth_part)

    def curve(self, table: Table) -> Floats:
        return self._curve(table.number_column(self._numbers.position))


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
    sample: Supervision,
    residuals: Floats,
    curves: NumberCurves | None,
    training: TrainingTable,
) -> None:
    """Update the target encodings with the rows outside the in-memory sample, in one pass.

    Each column is fitted to the residuals left by the sample's linear part and curves, and by the
    other columns' encodings from the sample.
    """
    assert sample.others
    for encoding in encodings.values():
        encoding.begin_stream(int(training.most_cells) // len(encodings))
    for table, folds, rows in sample.others.pieces():
        columns = {i: as_categories(table, i) for i in encodings}
        parts = {i: encoding.of(columns[i]) for i, encoding in encodings.items()}
        rest = rows.targets - sample.linear_part(rows.direct) - sum(parts.values())
        rest -= curves(rows.direct) if curves else 0
        rest -= sum(encoding.curve(table) for encoding in encodings.values())
        for i, encoding in encodings.items():
            encoding.add(columns[i], folds, rows, rest + parts[i])
    for i, encoding in encodings.items():
        encoding.end_stream(sample.others.ranks, training.folds, residuals + encoding.inputs)
        if encoding.is_full:
            warn(
                f"There is room for the target encodings of only {len(encoding.vocabulary):,} "
                f"labels of {training.table.schema.describe(i)}. Raise {option('max_memory')} to "
                "learn from the others too."
            )


def _means(sums: Floats, strength: float) -> Floats:
    return sums[..., 1:] / (np.maximum(sums[..., :1], 0) + strength)
