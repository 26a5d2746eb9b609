"""Learned inputs: a curve for each number, and a vector for each category."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.records import stored


class Lookup(NamedTuple):
    """The positions that read one table."""

    role: Literal["curves", "levels"]
    positions: slice  # among the features
    inputs: slice  # among the first layer's
    width: int  # the inputs that each position gives


@stored("embeddings", "n_curves curve_width n_knots n_categories category_width n_levels")
@dataclass(frozen=True)
class Embeddings:
    """A row of features ends with a position for each curve, and then one for each category.

    A position p stands for row p of a table, and a fraction mixes the two rows beside it. Each
    curve has its own columns of the table `basis @ theta["curves"]`. The categories have their
    own rows of the table `theta["levels"]`. The first layer gets what the positions stand for.
    """

    n_curves: int = 0
    curve_width: int = 4
    n_knots: int = 2
    n_categories: int = 0
    category_width: int = 8
    n_levels: int = 2  # of all the categories together

    @property
    def n_positions(self) -> int:
        return self.n_curves + self.n_categories

    @property
    def width(self) -> int:
        return self.n_curves * self.curve_width + self.n_categories * self.category_width

    @property
    def basis(self) -> NDArray[np.float64]:
        return _basis(self.n_knots)

    def lookups(self, n_direct: int) -> list[Lookup]:
        """For features that start with `n_direct` plain ones."""
        position, column = n_direct + self.n_curves, n_direct + self.n_curves * self.curve_width
        stops = n_direct + self.n_positions, n_direct + self.width
        both = (
            Lookup("curves", slice(n_direct, position), slice(n_direct, column), self.curve_width),
            Lookup(
                "levels", slice(position, stops[0]), slice(column, stops[1]), self.category_width
            ),
        )
        return [lookup for lookup in both if lookup.positions.stop > lookup.positions.start]


@cache
def _basis(n_knots: int) -> NDArray[np.float64]:
    """(knots, gaps between knots): a centred step at each gap.

    A parameter is then a curve's rise across one gap. Each learns from all rows, and weight decay
    pulls the curve towards a flat one, not towards zero at each knot.
    """
    gaps = np.arange(1, n_knots)
    steps = (np.arange(n_knots)[:, None] >= gaps) - (1 - gaps / n_knots)
    return steps / np.sqrt(np.mean(np.sum(steps * steps, axis=1)))
