"""The rows that are not in the sample, when a table is streamed or spread over ranks.

A sample of the table settles the encoder and the recipe, and gives the held-out rows. So the other
rows are only ever trained on.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.blocks import Block, Blocks
from tightknit.backends.choice import with_other_ranks
from tightknit.backends.spill import Spill
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet, Subset, joined
from tightknit.models.recipe import Recipe
from tightknit.models.rows import Rows
from tightknit.runtime.budget import Budget
from tightknit.runtime.ranks import Ranks


@dataclass(frozen=True)
class Remainder:
    ranks: Ranks
    n_rows: int  # this rank's, at most
    # One pass over them, given the bytes that each row will go on to need. No piece is empty.
    pieces: Callable[[int], Iterator[Rows]]
    budget: Budget | None = None  # with none, they stay in memory

    def check_room(self, recipe: Recipe, architecture: Architecture, n_sampled: int) -> None:
        if self.budget:
            n_parameters = architecture.n_parameters
            n_vectors = {"lbfgs": 100, "lm": 4 * n_parameters}.get(recipe.solver, 20)
            n_numbers = n_parameters * (n_vectors + 2 * recipe.n_members)
            n_numbers += n_sampled * architecture.n_features
            self.budget.check_resident(n_numbers * recipe.dtype.itemsize)

    def stored(
        self, encode: Callable[[Rows], DataSet], sample: DataSet, own: Any, n_units: int
    ) -> "Stored":
        """`own` marks the sample's rows that this rank trains on, unless it has them all."""
        own = np.ones(len(sample), bool) if own is None else own
        row_bytes = 8 * int(sample.values_a_row)
        pieces = map(encode, self.pieces(row_bytes))
        if self.budget is None:
            whole = list(pieces)
            return Stored(self.ranks, own, [Block.holding(joined(whole))] if whole else [])
        spill = Spill(sample, self.n_rows, self.budget.block)
        for piece in pieces:
            spill.add(piece)
        # A curvature product keeps two numbers for each row and unit.
        most_sampled = 1 + self.budget.block // (row_bytes + 2 * sample.targets.itemsize * n_units)
        return Stored(self.ranks, own, spill.finish(), most_sampled)


@dataclass(frozen=True)
class Stored:
    ranks: Ranks
    own: NDArray[np.bool_]
    blocks: list[Block]
    most_sampled: int | None = None

    def with_sample(self, sample: DataSet, held_out: NDArray[np.bool_] | None) -> DataSet:
        """Every rank's rows, but for those held out."""
        trained = self.own if held_out is None else self.own & ~held_out
        blocks = [Block.holding(Subset(sample, np.flatnonzero(trained))), *self.blocks]
        return with_other_ranks(Blocks(blocks, sample.density, self.most_sampled), self.ranks)
