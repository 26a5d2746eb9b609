"""The interface of the encoder's blocks: transformers that each make one kind of network input."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.ranks import Ranks
from tightknit.runtime.stored_names import stored
from tightknit.tables.table import Schema, Table

STRAIGHT = 1e9  # a soft-clipping threshold (`knee`) so high that nothing is clipped


@stored(
    "encoder_config",
    "knee n_knots max_one_hot embed_categories curves_first target_encoded time exposure "
    "text_model",
)
@dataclass(frozen=True)
class EncoderConfig:
    """The settings with which an encoder is fitted.

    A preset chooses `knee`, `n_knots`, `max_one_hot` and `embed_categories`. The rest are filled in
    for each fit, from its table and the user's settings.
    """

    knee: float = 3.0  # scaled numbers are softly clipped beyond this
    n_knots: int = 0  # knots in each numeric column's learned piecewise-linear curve; 0 for none
    max_one_hot: int = 256  # the most categories that a one-hot column keeps
    embed_categories: bool = False  # a column with more categories than that gets embeddings
    curves_first: tuple[int, ...] = ()  # numeric columns that have priority when curves are limited
    target_encoded: tuple[int, ...] = ()  # columns to target-encode, however few their categories
    time: int | None = None  # the time column's position
    exposure: int | None = None  # the position of the exposure column, which is not an input
    text_model: str | None = None


class Sources(NamedTuple):
    """For each network input that a block makes, the position of its source column in the table."""

    direct: Sequence[int] = ()  # for the inputs that reach the first layer unchanged
    curves: Sequence[int] = ()  # for the positions along learned piecewise-linear curves
    levels: Sequence[int] = ()  # for the indices into the embedding table


class BlockInputs(NamedTuple):
    """Views of the columns of the encoded matrix that one block writes. They start as zeros.

    `direct` is for inputs that enter the first layer unchanged, `curves` for positions in
    piecewise-linear embeddings, and `levels` for indices into the category embeddings.
    """

    direct: NDArray[Any]
    curves: NDArray[Any]
    levels: NDArray[Any]
    n_knots: int  # a curve's positions run from 0 to n_knots - 1

    def fill(self, pieces: Iterable[NDArray[Any]]) -> None:
        """Write the arrays side by side into `self.direct`, starting at its first column."""
        start = 0
        for piece in pieces:
            self.direct[:, start : start + piece.shape[1]] = piece
            start += piece.shape[1]


class Supervision(NamedTuple):
    """The targets, weights and folds for fitting a supervised block, such as a target encoding.

    Each array has one row for each row of the table.
    """

    direct: NDArray[Any]  # the direct inputs from the unsupervised blocks
    targets: Floats  # standardised
    weights: Floats
    folds: NDArray[np.intp]
    others: "OtherRows | None" = None
    # For a warm start, by column and category: the earlier encoding's weight in rows, and values.
    priors: Mapping[int, Mapping[str | None, tuple[float, Floats]]] = {}
    earlier: Mapping[type, Any] = {}  # the earlier model's blocks, by type
    trust: float = 0.0  # those blocks' weight: the share of these rows that they were not fitted on
    time_limit: float = math.inf  # in seconds, for the whole fit


class OtherRows(NamedTuple):
    """The training rows that are not in the in-memory sample, in a streamed or MPI fit."""

    pieces: Callable[[], Iterator[tuple[Table, Supervision]]]  # one pass over this rank's rows
    ranks: Ranks
    most_cells: int  # the most array elements that may be kept in memory about these rows


class Block:
    """A transformer that makes one kind of network input from some of a table's columns.

    Subclasses are `@stored` dataclasses, so that they can be saved in model files.
    """

    learns_from_targets: ClassVar[bool] = False

    @property
    def n_levels(self) -> int:
        """The number of rows that this block needs in the embedding table."""
        return 0

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        """Return the block fitted without targets, or None if it applies to no column.

        `more_to_come` means that these rows are only the first batch, as in `partial_fit`.
        """
        return None

    @classmethod
    def fit_to_targets(
        cls, table: Table, config: EncoderConfig, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        """Fit the block to the targets, and return it with its encoding of the training rows.

        That encoding is out-of-fold, so that no row's own target leaks into it. The result is None
        if the block applies to no column.
        """
        return None

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        """Return the block extended for a warm start, to cover what is new in `table`.

        New categories are one example. What the block has already learned stays as it was.
        """
        return self

    def sources(self, schema: Schema) -> Sources:
        raise NotImplementedError

    def transform(self, table: Table, out: BlockInputs) -> None:
        raise NotImplementedError

    def slopes(self, table: Table, out: BlockInputs, side: int) -> None:
        """Write the derivative of each input with respect to its source column into `out`.

        The derivative is taken from the left if `side` is -1, and otherwise from the right.
        """

    def is_sound(self, schema: Schema) -> bool:
        """Return whether the block is consistent with `schema`.

        A block loaded from a file may not be, and the kernels do not check bounds.
        """
        raise NotImplementedError
