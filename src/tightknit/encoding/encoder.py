"""The encoder, which turns a table into the matrix that a network reads.

To add a kind of input, write a `Block` and list it in `BLOCKS`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Embeddings
from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse
from tightknit.encoding.block import Block, BlockInputs, EncoderConfig, Sources
from tightknit.encoding.categories import LabelBlock, Levels, OneHot, Vocabulary
from tightknit.encoding.dates.calendar import Calendar
from tightknit.encoding.dates.cycles import Cycles
from tightknit.encoding.dates.holidays import Holidays
from tightknit.encoding.numbers import MissingFlags, Numbers
from tightknit.encoding.sparse import SparseNumbers
from tightknit.encoding.target_encoding.categories import TargetEncoding
from tightknit.encoding.target_encoding.combinations import Combinations
from tightknit.encoding.text.bag_of_words import TextScores, Topics
from tightknit.encoding.text.sentences import Sentences
from tightknit.runtime.caching import cached_property
from tightknit.runtime.stored_names import stored
from tightknit.tables.table import Schema, Table

B = TypeVar("B", bound=Block)

BLOCKS: list[type[Block]] = [Numbers, Cycles, Calendar, MissingFlags, OneHot, Levels, Topics]
# Supervised blocks. `TargetEncoding` is last, as streaming replaces its inputs by out-of-fold ones.
BLOCKS += [TextScores, Sentences, Holidays, Combinations, TargetEncoding]


@stored("encoder", "schema blocks n_knots input_dtype")
@dataclass(frozen=True)
class Encoder:
    """A fitted sequence of transformers ("blocks") that turn a table into a network's inputs.

    The input matrix has three groups of columns. First are the direct inputs, which enter the first
    layer unchanged. Then come positions in the piecewise-linear embeddings of numbers ("curves"),
    and then indices into the category embeddings ("levels"). `core/architecture.py` explains how a
    network uses the last two.
    """

    schema: Schema
    blocks: tuple[Block, ...]
    n_knots: int  # the number of knots in every learned curve
    input_dtype: str  # the dtype of the training table's numbers

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool = False) -> "Encoder":
        """Return an encoder with only the unsupervised blocks, which need no targets."""
        kinds = [SparseNumbers] if is_sparse(table.numbers) else BLOCKS
        blocks = filter(None, (kind.fit(table, config, more_to_come) for kind in kinds))
        return cls(table.schema, tuple(blocks), config.n_knots, table.numbers.dtype.name)

    def with_blocks(self, blocks: Iterable[Block]) -> "Encoder":
        """Return a copy with these supervised blocks added.

        Their inputs are the last of the direct inputs, which are the inputs that are not embedded.
        """
        return replace(self, blocks=(*self.blocks, *blocks))

    def transform(self, table: Table, dtype: np.dtype[Any]) -> Any:
        if sparse := self.block(SparseNumbers):
            return sparse.matrix(table, dtype)
        features = np.zeros((len(table), sum(self._widths)), dtype)
        self.fill(features, table)
        return features

    def fill(self, features: NDArray[Any], table: Table) -> None:
        """Write the encoded table into `features`, a dense matrix that must start as zeros."""
        first_level = 0
        for block, (direct, curves, levels) in zip(self.blocks, self._spans, strict=True):
            views = features[:, direct], features[:, curves], features[:, levels]
            block.transform(table, out := BlockInputs(*views, self.n_knots))
            if first_level:
                out.levels[:] += first_level
            first_level += block.n_levels

    def slopes(self, table: Table, side: int) -> Floats:
        """Return the derivative of each encoded input with respect to its source column.

        The derivative is taken from the left if `side` is -1, and otherwise from the right.
        """
        slopes = np.zeros((len(table), sum(self._widths)))
        for block, (direct, curves, levels) in zip(self.blocks, self._spans, strict=True):
            views = slopes[:, direct], slopes[:, curves], slopes[:, levels]
            block.slopes(table, BlockInputs(*views, self.n_knots), side)
        return slopes

    def spans(self, kind: type[Block]) -> list[slice]:
        """Return the three slices of the matrix's columns that the block of type `kind` writes.

        They hold its direct (not embedded) inputs, its positions in piecewise-linear embeddings,
        and its category embedding indices.
        """
        return self._spans[list(map(type, self.blocks)).index(kind)]

    def replacing(self, block: Block) -> "Encoder":
        """Return a copy with `block` in place of the block of its type."""
        blocks = (block if type(old) is type(block) else old for old in self.blocks)
        return replace(self, blocks=tuple(blocks))

    def without(self, *kinds: type[Block]) -> "Encoder":
        return replace(self, blocks=tuple(b for b in self.blocks if type(b) not in kinds))

    def for_prediction(self) -> "Encoder":
        """Return a copy without the per-fold target encodings, which only training needs."""
        blocks = (replace(b, by_fold={}) if type(b) is TargetEncoding else b for b in self.blocks)
        return replace(self, blocks=tuple(blocks))

    def timeline_start(self, column: int) -> int:
        """Return the matrix index of a date or time column's first input, which is its trend."""
        place = list(map(type, self.blocks)).index(Calendar)
        return self._spans[place][0].start + list(self._sources[place].direct).index(column)

    def block(self, kind: type[B]) -> B | None:
        return next((block for block in self.blocks if type(block) is kind), None)

    @property
    def n_direct(self) -> int:
        return self._widths[0]

    @property
    def is_sparse(self) -> bool:
        return self.block(SparseNumbers) is not None

    @cached_property
    def vocabularies(self) -> dict[int, Vocabulary]:
        """The vocabulary of each categorical column, by the column's position.

        If several blocks have a vocabulary for the same column, the last block's is used. That is
        the target encoding's, if there is one.
        """
        blocks = [block for block in self.blocks if isinstance(block, LabelBlock)]
        found = {i: known for block in blocks for i, known in block.vocabularies.items()}
        return {i: known for i, known in found.items() if i not in self.codes}

    @cached_property
    def codes(self) -> dict[int, Vocabulary]:
        """The vocabulary of each numeric column that is also target-encoded, as codes."""
        block = self.block(TargetEncoding) or TargetEncoding({}, {})
        return {i: block.vocabularies[i] for i in block.codes}

    def embeddings(self, curve_width: int, category_width: int) -> Embeddings:
        _, curves, categories = self._widths
        n_levels = sum(block.n_levels for block in self.blocks)
        return Embeddings(curves, curve_width, self.n_knots, categories, category_width, n_levels)

    @cached_property
    def sources(self) -> NDArray[np.intp]:
        """For each column of the encoded matrix, the position of its source column in the table."""
        return np.fromiter(chain(*chain(*zip(*self._sources, strict=True))), np.intp)

    def inputs_of(self, column: int) -> NDArray[np.bool_]:
        """Return a mask of the matrix's columns that depend on the given table column."""
        marks = self.sources == column
        if block := self.block(Combinations):
            sets = (each.columns for each in block.combinations for _ in each.centres)
            marks[self.spans(Combinations)[0]] = [column in columns for columns in sets]
        return np.asarray(marks)

    def check(self) -> None:
        """Raise a ValueError if the blocks do not match the schema, as in a damaged file."""
        schema = self.schema
        if not (
            len(schema.names or schema.kinds) == len(schema.numeric) + len(schema.labelled)
            and self.input_dtype in ("float32", "float64")
            and all(block.is_sound(schema) for block in self.blocks)
            and self.vocabularies.keys() == set(schema.labelled)
            and (self.n_knots > 1 or not self._widths[1])
            and not (self.is_sparse and len(self.blocks) > 1)
        ):
            raise ValueError("its encoder does not match its columns.")

    @cached_property
    def _sources(self) -> list[Sources]:
        return [block.sources(self.schema) for block in self.blocks]

    @cached_property
    def _widths(self) -> list[int]:
        """The widths of the encoded matrix's three groups of columns.

        They are the direct (not embedded) inputs, the positions in piecewise-linear embeddings, and
        the category embedding indices.
        """
        return [sum(map(len, group)) for group in zip(*self._sources, strict=True)]

    @cached_property
    def _spans(self) -> list[list[slice]]:
        """For each block, the three slices of the matrix's columns that it writes.

        They hold its direct (not embedded) inputs, its positions in piecewise-linear embeddings,
        and its category embedding indices.
        """
        widths = np.array([list(map(len, sources)) for sources in self._sources])
        stops = widths.T.cumsum().reshape(3, -1).T
        ends = zip((stops - widths).tolist(), stops.tolist(), strict=True)
        return [list(map(slice, *pair)) for pair in ends]
