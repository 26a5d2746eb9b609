"""What every block of the encoder offers."""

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

STRAIGHT = 1e9  # a knee that no scaled value passes


@stored(
    "style",
    "knee n_knots most_one_hot embed_categories is_format_1 favoured encoded time text_model "
    "exposure",
)
@dataclass(frozen=True)
class EncoderConfig:
    """What a preset decides about the encoding."""

    knee: float = 3.0
    n_knots: int = 0  # 0: numbers get no curves
    max_one_hot: int = 256
    embed_categories: bool = False  # those with more labels than that; or keep the commonest
    is_format_1: bool = False  # its checkpoints hold no encoder, so one is fitted by its rules
    curves_first: tuple[int, ...] = ()  # the columns of numbers that get curves first
    encoded: tuple[int, ...] = ()  # the columns that get effects, however few their labels
    time: int | None = None  # the column that says when each row happened
    text_model: str | None = None
    exposure: int | None = None  # the column that multiplies the prediction, and is no input


class Sources(NamedTuple):
    """For each of a block's inputs, the position of the table's column that it comes from."""

    direct: Sequence[int] = ()  # reach the first layer as they are
    curves: Sequence[int] = ()  # are positions along learned curves
    levels: Sequence[int] = ()  # are rows of a table of embeddings


class BlockInputs(NamedTuple):
    """A block's columns of the matrix, which start as zeros."""

    direct: NDArray[Any]
    curves: NDArray[Any]
    levels: NDArray[Any]
    n_knots: int  # a curve's positions run from 0 to one less

    def fill(self, pieces: Iterable[NDArray[Any]]) -> None:
        """The direct inputs, from left to right."""
        start = 0
        for piece in pieces:
            self.direct[:, start : start + piece.shape[1]] = piece
            start += piece.shape[1]


class Supervision(NamedTuple):
    """What a block may learn from besides the table. Each has a row for each of the table's."""

    direct: NDArray[Any]  # the inputs of the blocks that needed no targets
    targets: Floats  # standardised
    weights: Floats
    folds: NDArray[np.intp]
    others: "OtherRows | None" = None
    # By column and label, what an earlier model had found: its weight in rows, and its values.
    priors: Mapping[int, Mapping[str | None, tuple[float, Floats]]] = {}
    earlier: Mapping[type, Any] = {}  # that model's blocks
    trust: float = 0.0  # in them: the share of these rows that they were not fitted on
    time_limit: float = math.inf  # of the whole fit


class OtherRows(NamedTuple):
    """Those that a table is a sample of, less the sample."""

    pieces: Callable[[], Iterator[tuple[Table, Supervision]]]  # one pass over this rank's
    ranks: Ranks
    most_cells: int  # that may be kept about them


class Block:
    """Inputs made from some of a table's columns. A subclass is a `@stored` dataclass."""

    learns_from_targets: ClassVar[bool] = False

    @property
    def n_levels(self) -> int:
        """The rows that its embeddings need."""
        return 0

    @classmethod
    def fit(cls, table: Table, config: EncoderConfig, more_to_come: bool) -> Self | None:
        """None if no column suits it. With `more_to_come`, these rows are only the first."""
        return None

    @classmethod
    def fit_to_targets(
        cls, table: Table, config: EncoderConfig, supervision: Callable[[], Supervision]
    ) -> tuple[Self, Floats] | None:
        """Also gives the direct inputs of these rows, each made without its own fold's targets."""
        return None

    def extended(self, table: Table, config: EncoderConfig) -> Self:
        """For a warm start: with room for what is new in these rows, and the rest as it was."""
        return self

    def sources(self, schema: Schema) -> Sources:
        raise NotImplementedError

    def transform(self, table: Table, out: BlockInputs) -> None:
        raise NotImplementedError

    def slopes(self, table: Table, out: BlockInputs, side: int) -> None:
        """Each input's derivative in its column: from the left if `side` is -1, or the right."""

    def is_sound(self, schema: Schema) -> bool:
        """Whether it fits these columns. One from a file may not, and kernels check no bounds."""
        raise NotImplementedError
