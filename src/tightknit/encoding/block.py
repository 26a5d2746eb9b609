"""The interface of the encoder's blocks: transformers that each make one kind of network input."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tightknit.encoding.supervision import Supervision
from tightknit.runtime.stored_names import stored
from tightknit.tables.table import Schema, Table

STRAIGHT = 1e9  # a soft-clipping threshold (`knee`) so high that nothing is clipped


@stored(
    "encoder_config",
    "knee n_knots max_one_hot embed_categories every_curve time exposure text_model monotone",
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
    every_curve: bool = False  # a wide table keeps all its curves, for a later choice among them
    time: int | None = None  # the time column's position
    exposure: int | None = None  # the position of the exposure column, which is not an input
    text_model: str | None = None
    monotone: tuple[int, ...] = ()  # the positions of the columns with a monotone constraint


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


class TrainingTable(NamedTuple):
    """A training table without its targets, with the settings of its supervised blocks."""

    table: Table
    config: EncoderConfig
    folds: NDArray[np.intp]  # A training row is encoded without the targets of its own fold.
    n_targets: int  # the number of columns in `Supervision.targets`
    earlier: Mapping[type, Any] = {}  # for a warm start, the earlier model's blocks by type
    time_limit: float = math.inf  # in seconds, for the whole fit
    most_cells: float = math.inf  # the most array elements that a block may keep in memory


class Learned(NamedTuple):
    """A fitted supervised block, and its inputs for the rows of the training table.

    A training row's inputs are out-of-fold, so that its own target does not leak into them. A
    held-out row's are those that the block's `transform` gives.
    """

    block: "Block"
    inputs: NDArray[np.floating]


# Fits a supervised block to some of the targets. It returns None if they give it nothing to encode.
Learner = Callable[[Supervision], Learned | None]


class Shares(NamedTuple):
    """How many rows lie behind an earlier model's block and a new one, in a warm start."""

    of_earlier: float  # the earlier rows' share of all the rows
    # By column, each category's number of earlier rows, and of new rows.
    categories: Mapping[int, tuple[Mapping[str | None, int], Mapping[str | None, int]]]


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
    def learner(cls, training: TrainingTable) -> Learner | None:
        """Return the function that fits a supervised block, or None if it applies to no column.

        That function is called for each validation fold and then for all the rows, so any work that
        needs no targets is done here.
        """
        return None

    def merged(self, earlier: Self, shares: Shares) -> Self:
        """Return the mean of this supervised block and an earlier model's, weighted by their rows.

        It is a mean and not a sum of evidence, since they may have been fitted on the same rows.
        """
        raise NotImplementedError

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        """Return the block extended for a warm start, to cover what is new in `table`.

        New categories are one example. What the block has already learned stays as it was.
        """
        return self

    def sources(self, schema: Schema) -> Sources:
        raise NotImplementedError

    def input_keys(self, schema: Schema) -> list[Hashable]:
        """Return an identifier for each direct input, which matches inputs across fits."""
        n_inputs = len(self.sources(schema).direct)
        return [(type(self), j, n_inputs) for j in range(n_inputs)]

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
