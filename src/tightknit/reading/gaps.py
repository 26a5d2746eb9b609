"""Rows that have no target, which are left out and counted."""

import warnings
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.columns import columns_of, is_missing
from tightknit.tables.sheet import Sheet, counted, listing
from tightknit.tables.table import Table


def has_targets(y: Table) -> NDArray[np.bool_]:
    return np.asarray(~np.any([is_missing(column) for _, column in columns_of(y)], axis=0))


def refuse_no_targets(source: str, names: Sequence[str]) -> NoReturn:
    raise ValueError(f"No row of {source} has a value for {listing(names)}.")


class Gaps:
    def __init__(self) -> None:
        self.n_rows = self.n_lacking = 0
        self._source = self._place = ""

    def rows_with_targets(self, y: Table, sheet: Sheet) -> NDArray[np.bool_]:
        self.add(kept := has_targets(y), sheet)
        return kept

    def add(self, kept: NDArray[np.bool_], sheet: Sheet) -> None:
        if not (self.n_lacking or kept.all()):
            self._source, self._place = sheet.source, sheet.place(int(kept.argmin()))
        self.n_rows += len(kept)
        self.n_lacking += int(np.count_nonzero(~kept))

    def warn(self, source: str) -> None:
        if self.n_lacking:
            place = self._place + f" of {self._source}" * (self._source != source)
            warnings.warn(
                f"{source}: left out {counted(self.n_lacking, 'row')} with no target, "
                f"the first on {place}.",
                stacklevel=2,
            )
