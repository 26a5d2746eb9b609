"""Testing whether a model may have been trained on given rows, without storing any rows.

The test uses a Bloom filter, which has no false negatives, and a false positive rate of one in
eight. To bound its size, it covers at most about 30,000 rows, which are chosen by their hashes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.runtime.diagnostics import warn
from tightknit.runtime.stored_names import stored
from tightknit.tables.hashing import Hashes, mixed, row_hashes
from tightknit.tables.table import Table

_MOST_ROWS = 30_000
_BITS_A_ROW, _N_PROBES, _MISTAKEN = 4.33, 3, 1 / 8
_LEAST_ROWS = 10  # the fewest rows from which an overlap is estimated
_CELLS_LOOKED_AT = 1_000_000


def keys_of(table: Table) -> Hashes:
    """Return a hash of each row's features.

    Numbers are hashed as float32, so that saving the table in another format seldom changes a hash.
    """
    return row_hashes(table, np.float32)


@stored("row_filter", "share bits")
@dataclass(frozen=True)
class RowFilter:
    """A Bloom filter of training rows."""

    share: float  # the fraction of all possible hashes that the filter covers
    bits: NDArray[np.uint8]

    @classmethod
    def empty(cls, n_rows: int) -> "RowFilter":
        n_bytes = 1 + int(min(n_rows, _MOST_ROWS) * _BITS_A_ROW / 8)
        return cls(min(1.0, _MOST_ROWS / n_rows), np.zeros(n_bytes, np.uint8))

    def add(self, table: Table) -> None:
        keys = keys_of(table)
        for places, masks in self._probes(keys[self.covers(keys)]):
            np.bitwise_or.at(self.bits, places, masks)

    def covers(self, keys: Hashes) -> NDArray[np.bool_]:
        return np.asarray(keys / 2.0**64 <= self.share)

    def may_hold(self, keys: Hashes) -> NDArray[np.bool_]:
        """Return a mask of the row hashes `keys` that may have been added to the filter.

        A hash outside the range that the filter covers cannot be ruled out, so it is marked too.
        """
        found = [self.bits[places] & masks > 0 for places, masks in self._probes(keys)]
        return np.asarray(np.all(found, axis=0) | ~self.covers(keys))

    def is_sound(self) -> bool:
        return self.bits.dtype == np.uint8 and self.bits.ndim == 1 and len(self.bits) > 0

    def _probes(self, keys: Hashes) -> list[tuple[Any, Any]]:
        places = [mixed(keys, salt) % np.uint64(8 * len(self.bits)) for salt in range(_N_PROBES)]
        return [(place // 8, (1 << place % 8).astype(np.uint8)) for place in places]


def are_new(filters: Sequence[RowFilter] | None, table: Table) -> NDArray[np.bool_]:
    """Return a mask of the rows that were certainly not trained on."""
    keys, is_new = keys_of(table), np.full(len(table), filters is not None)
    for rows in filters or ():
        is_new &= ~rows.may_hold(keys)
    return is_new


class Overlap:
    """An estimate of the fraction of a table's rows that a model was trained on.

    Only the first chunks that are added, up to about a million cells, are examined.
    """

    def __init__(self, filters: Sequence[RowFilter] | None) -> None:
        self._filters, self._n_cells = filters or (), 0
        self._keys = np.empty(0, np.uint64)

    def add(self, table: Table) -> Table:
        if self._filters and self._n_cells < _CELLS_LOOKED_AT:
            self._n_cells += len(table) * len(table.schema.kinds)
            self._keys = np.union1d(self._keys, keys_of(table))
        return table

    @property
    def share(self) -> float:
        """A lower bound on the share of seen rows: the estimate less three standard errors."""
        shares = [0.0]
        for rows in self._filters:
            if len(keys := self._keys[rows.covers(self._keys)]) >= _LEAST_ROWS:
                mistaken = max(_MISTAKEN, np.unpackbits(rows.bits).mean() ** _N_PROBES)
                found = rows.may_hold(keys).mean()
                error = np.sqrt(found * (1 - found) / len(keys))
                shares.append(float((found - 3 * error - mistaken) / max(1 - mistaken, 0.01)))
        return max(shares)

    @property
    def is_large(self) -> bool:
        return self.share > 0.5

    def warn(self) -> None:
        if self.is_large:
            warn("These are the model's training rows, or mostly so, and their scores flatter it.")
