"""Target encoding of categories and integer codes, shrunk towards zero for those with few rows."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.encoding.block import BlockInputs, Learned, Learner, Shares, Sources, TrainingTable
from tightknit.encoding.categories import LabelBlock, Vocabulary, is_embedded
from tightknit.encoding.supervision import Supervision
from tightknit.encoding.target_encoding.codes import (
    CodeColumn,
    CodeIndex,
    NumberCurves,
    as_categories,
    possible_codes,
)
from tightknit.encoding.target_encoding.column_encoding import (
    CodeEncoding,
    ColumnEncoding,
    shrunk_means,
)
from tightknit.encoding.target_encoding.roughness import Roughness
from tightknit.encoding.target_encoding.sums import (
    CategorySums,
)
from tightknit.runtime.caching import cached_property
from tightknit.runtime.diagnostics import option, warn
from tightknit.runtime.stored_names import stored
from tightknit.tables.disclosure import LEAST_HOLDERS
from tightknit.tables.hashing import mixed, text_hashes
from tightknit.tables.kinds import label_of
from tightknit.tables.table import Categories, Schema, Table

Indices = NDArray[np.intp]

MOST_OUTPUTS = 32  # With more outputs than this, that many random projections of them are encoded.

_N_SWEEPS = 3  # backfitting passes over several columns, whose encodings confound each other
_LEAST_WEIGHT = 1e-6  # for codes that only some fold had evidence for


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
            vocabularies[i], values[i] = known, shrunk_means(sums, 1e-9)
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
        encodings = {i: ColumnEncoding(*self._grouped(i), rows) for i in self.categories}
        residuals = rows.residuals
        for _ in range(1 if len(encodings) == 1 else _N_SWEEPS):
            for encoding in encodings.values():
                residuals = encoding.fit(residuals)
        codes: dict[int, ColumnEncoding] = {}
        curves: NumberCurves | None = None
        along_curves: Floats | float = 0.0
        for sweep in range(_N_SWEEPS):  # One column's effects may hide another's.
            found = self._screen(rows, residuals) if self._screen else {}
            for i in {*least, *found} - codes.keys():
                column = self._code_column(i)
                codes[i] = CodeEncoding(*self._grouped(i), rows, column, least.get(i, 0.0))
            if not codes:
                break
            # The order owes nothing to the targets. So if two columns tell the same thing, the same
            # one is encoded in every fold.
            codes = {i: codes[i] for i in self.candidates if i in codes}
            for encoding in (*codes.values(), *encodings.values()):
                residuals = encoding.fit(residuals)
            if sweep + 1 < _N_SWEEPS:
                residuals = residuals + along_curves
                curves = curves or NumberCurves(rows, len(self._training.table.schema.numeric))
                curves.fit(residuals)
                along_curves = curves(rows.direct)
                residuals = residuals - along_curves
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


def output_codes(names: Iterable[Any]) -> Floats:
    """Return a random matrix of signs that projects many outputs down to a few for target encoding.

    It has a row for each of the outputs' `names`, and `MOST_OUTPUTS` columns. A row depends only on
    its output's name, so more outputs can be added later.
    """
    hashes = text_hashes(map(label_of, names))
    bits = mixed(hashes[:, None] + np.arange(MOST_OUTPUTS, dtype=np.uint64))
    return np.where(bits % 2, 1.0, -1.0)


def _add_other_rows(
    encodings: dict[int, ColumnEncoding],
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
