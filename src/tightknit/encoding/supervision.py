"""What a supervised block, such as a target encoding, is fitted on."""

from collections.abc import Callable, Container, Hashable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.ridge import Ridge, is_affordable
from tightknit.runtime.caching import cached_property
from tightknit.runtime.ranks import Ranks
from tightknit.tables.table import Table


@dataclass(frozen=True)
class Supervision:
    """The targets that a supervised block may learn from. Each array has a row for each table row.

    A held-out row has a weight of zero, and zeros in place of its targets, so a block cannot see
    them.
    """

    direct: NDArray[Any]  # the direct inputs from the unsupervised blocks
    targets: Floats  # standardised
    weights: Floats
    others: "OtherRows | None" = None
    # The keys of the inputs that some members already use. They are kept whatever the evidence.
    required: Container[Hashable] = ()

    @cached_property
    def is_known(self) -> NDArray[np.bool_]:
        """A mask of the rows that are not held out."""
        return self.weights > 0

    @cached_property
    def linear_part(self) -> Callable[[Any], Any]:
        """The `predict` of a ridge regression of the targets on the unsupervised inputs.

        The rows are subsampled if the fit would be too slow. If it is too slow even then, the
        function always predicts zero.
        """
        (n_rows, n_inputs), n_targets = self.direct.shape, self.targets.shape[1]
        for stride in (1, 2, 4, 8, 16, 32, 64, 128):
            if is_affordable(n_rows // stride, n_inputs, n_targets):
                weights, rows = np.zeros(n_rows), np.flatnonzero(self.is_known)[::stride]
                weights[rows] = self.weights[rows]
                ridge = Ridge(self.direct, self.targets, weights)
                return partial(ridge.predict, strength=max(1.0, n_inputs))
        return lambda direct: 0.0

    @cached_property
    def residuals(self) -> Floats:
        """The targets less the linear part's predictions, with zeros for the held-out rows."""
        return np.asarray((self.targets - self.linear_part(self.direct)) * self.is_known[:, None])

    def weighted(self, values: Floats) -> Floats:
        """Return each row's weight, followed by its `values` times that weight."""
        return np.vstack([self.weights, self.weights * values.T]).T


class OtherRows(NamedTuple):
    """The training rows that are not in the in-memory sample, in a streamed or MPI fit."""

    # Makes one pass over this rank's rows, and yields each chunk with its folds and its targets.
    pieces: Callable[[], Iterator[tuple[Table, NDArray[np.intp], Supervision]]]
    ranks: Ranks
