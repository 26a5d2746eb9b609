"""The rows that are not in the sample, encoded once and kept in blocks: on disk, if need be."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.blocks import Block, Blocks
from tightknit.backends.choice import with_other_ranks
from tightknit.backends.spill import Spill
from tightknit.core.architecture import Architecture
from tightknit.core.data import DataSet, Subset, joined
from tightknit.model.recipe import Recipe
from tightknit.runtime.ranks import Ranks
from tightknit.tables.rows import Rows


def resident_bytes(recipe: Recipe, architecture: Architecture, n_sampled: int) -> int:
    """Of what stays in memory throughout: the encoded sample, the weights and a solver's state."""
    n_parameters = architecture.n_parameters
    n_vectors = {"lbfgs": 100, "lm": 4 * n_parameters}.get(recipe.solver, 20) + 2 * recipe.n_members
    return (
        int(n_parameters * n_vectors + n_sampled * architecture.n_features) * recipe.dtype.itemsize
    )


@dataclass(frozen=True)
class EncodedBlocks:
    ranks: Ranks
    is_local: NDArray[np.bool_]  # the sample's rows that this rank trains on
    blocks: list[Block]
    most_sampled: int | None = None

    @classmethod
    def of(
        cls, rows: Rows, sample: DataSet, encode: Callable[[Rows], DataSet], n_units: int
    ) -> "EncodedBlocks":
        """`sample` is the encoding of `rows`."""
        assert rows.unsampled and rows.is_local is not None
        ranks, n_rows, read, budget = rows.unsampled
        row_bytes = 8 * int(sample.values_a_row)
        pieces = map(encode, read(row_bytes))
        if budget is None:
            whole = list(pieces)
            return cls(ranks, rows.is_local, [Block.holding(joined(whole))] if whole else [])
        spill = Spill(sample, n_rows, budget.block)
        for piece in pieces:
            spill.add(piece)
        # A curvature product keeps two numbers for each row and unit.
        most_sampled = 1 + budget.block // (row_bytes + 2 * sample.targets.itemsize * n_units)
        return cls(ranks, rows.is_local, spill.finish(), most_sampled)

    def with_sample(self, sample: DataSet, held_out: NDArray[np.bool_] | None) -> DataSet:
        """Every rank's rows, but for those held out."""
        trained = self.is_local if held_out is None else self.is_local & ~held_out
        blocks = [Block.holding(Subset(sample, np.flatnonzero(trained))), *self.blocks]
        return with_other_ranks(Blocks(blocks, sample.density, self.most_sampled), self.ranks)
