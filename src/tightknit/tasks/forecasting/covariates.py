"""The other columns of a table of series, as inputs for each cell."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.encoding.block import EncoderConfig
from tightknit.encoding.encoder import Encoder
from tightknit.runtime.stored_names import stored
from tightknit.tables.hashing import column_hashes, row_hashes
from tightknit.tables.table import Table
from tightknit.tasks.forecasting.panel import Cells, Panel

_CONFIG = EncoderConfig(knee=2.0, max_one_hot=32)
_MOST_ROWS = 100_000


class CellInputs(NamedTuple):
    """Encoded columns. Each distinct row is kept once, as most recur."""

    distinct: NDArray[np.float32]  # Its last row is zeros, for the cells that have no row.
    codes: NDArray[np.int32]  # for each cell

    def __call__(self, cells: Cells) -> NDArray[np.float32]:
        """Return the inputs of (origins, places) cells, side by side for each origin."""
        return self.distinct[self.codes[cells]].reshape(len(cells), -1)

    @property
    def width(self) -> int:
        return int(self.distinct.shape[1])

    def replaced(self, cells: Cells, other: "CellInputs") -> "CellInputs":
        """Return a copy in which `cells` have the inputs of the cells of `other`."""
        codes = np.where(self.codes < 0, -1, self.codes + len(other.distinct))
        codes[cells] = other.codes
        return CellInputs(np.vstack([other.distinct, self.distinct]), codes)


@stored("covariates", "static past known")
@dataclass(frozen=True)
class Covariates:
    """The encoders of the columns that are constant for a series, past only, and known ahead."""

    static: Encoder | None = None
    past: Encoder | None = None
    known: Encoder | None = None

    @classmethod
    def fit(
        cls, table: Table, panel: Panel, is_used: Any, known: list[int], others: list[int]
    ) -> "Covariates":
        """Fit the encoders of the columns at the positions `known` and `others`.

        The others are fitted only on the cells that `is_used` marks.
        """
        if not (known or others):
            return cls()
        rows = panel.rows[cells := np.flatnonzero(is_used & (panel.rows >= 0))]
        is_next = np.diff(panel.owners[cells]) == 0
        varied = [i for i in others if np.diff(column_hashes(table.column(i))[rows])[is_next].any()]
        static = [i for i in others if i not in varied] if len(panel) > 1 else []

        def fitted(columns: list[int], rows: Any) -> Encoder | None:
            sample = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
            return Encoder.fit(table.select(columns).take(sample), _CONFIG) if columns else None

        every_row = panel.rows[panel.rows >= 0]
        return cls(fitted(static, rows), fitted(varied, rows), fitted(known, every_row))

    @property
    def encoders(self) -> tuple[Encoder | None, ...]:
        return self.static, self.past, self.known

    @property
    def roles(self) -> dict[str, str]:
        """What each column is taken as, by its name."""
        words = "constant for a series", "known for the past", "known in advance"
        pairs = zip(self.encoders, words, strict=True)
        return {name: role for each, role in pairs if each for name in each.schema.by_name()}


def encoded(encoder: Encoder | None, table: Table, rows: NDArray[np.integer]) -> CellInputs:
    """Return the inputs of the cells whose rows of the table are `rows`, with -1 for none."""
    if encoder is None:
        return CellInputs(np.zeros((1, 0), np.float32), np.broadcast_to(np.int32(-1), len(rows)))
    names = list(table.schema.by_name())
    own = table.select(list(map(names.index, encoder.schema.by_name())))
    _, firsts, codes = np.unique(row_hashes(own), return_index=True, return_inverse=True)
    distinct = encoder.transform(own.take(firsts), np.dtype(np.float32))
    return CellInputs(
        np.pad(distinct, ((0, 1), (0, 0))), np.append(codes, -1).astype(np.int32)[rows]
    )
