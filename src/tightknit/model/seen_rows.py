"""Testing whether a model may have been trained on given rows, without storing any rows.

The test uses Bloom filters, which have no false negatives. Each has a false positive rate of at
least one in eight, however few rows it holds, so that trying every value of a cell does not reveal
it. To bound its size, a filter covers at most about 30,000 rows, which are chosen by their hashes.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.runtime.diagnostics import warn
from tightknit.runtime.stored_names import stored
from tightknit.tables.hashing import Hashes, mixed, row_hashes
from tightknit.tables.table import Table

_MOST_ROWS = 30_000
_BITS_A_ROW, _N_PROBES = 4.33, 3  # which set half of the bits
_MOST_FILL = 0.7  # the share of set bits up to which later batches are added to a filter
_LEAST_ROOM = 8000  # in rows, of a filter that is made for batches
_MOST_RECURRENCE = 0.8  # above which a known row is as good a test of a model as a new one
_LEAST_OVERLAP, _FALSE_ALARMS = 0.05, 0.001
_CELLS_LOOKED_AT = 1_000_000


def keys_of(table: Table) -> Hashes:
    """Return a hash of each row's features.

    Numbers are hashed as float32, so that saving the table in another format seldom changes a hash.
    """
    return row_hashes(table, np.float32)


@stored("row_filter", "share bits recurrence")
@dataclass(frozen=True)
class RowFilter:
    """A Bloom filter of training rows."""

    share: float  # the fraction of all possible hashes that the filter covers
    bits: NDArray[np.uint8]
    recurrence: float = 0.0  # the chance that a fresh row has the same features as one of its rows

    @classmethod
    def empty(cls, n_rows: int, recurrence: float = 0.0) -> "RowFilter":
        n_bytes = 1 + int(min(n_rows, _MOST_ROWS) * _BITS_A_ROW / 8)
        return cls(min(1.0, _MOST_ROWS / n_rows), np.zeros(n_bytes, np.uint8), recurrence)

    @property
    def fill(self) -> float:
        """The fraction of the bits that are set."""
        return float(np.unpackbits(self.bits).mean())

    @property
    def capacity(self) -> int:
        """The number of rows that would set half of the bits."""
        return int(8 * len(self.bits) / _BITS_A_ROW / self.share)

    def add(self, keys: Hashes) -> None:
        for places, masks in self._probes(keys[self.covers(keys)]):
            np.bitwise_or.at(self.bits, places, masks)

    def add_decoys(self) -> None:
        """Set random bits until half are set. Their seed is the true bits, which they then hide."""
        bits = np.unpackbits(self.bits)
        if (n_more := len(bits) // 2 - int(bits.sum())) > 0:
            seed = int.from_bytes(hashlib.sha256(self.bits.tobytes()).digest())
            bits[np.random.default_rng(seed).choice(np.flatnonzero(bits == 0), n_more, False)] = 1
            self.bits[:] = np.packbits(bits)

    def covers(self, keys: Hashes) -> NDArray[np.bool_]:
        return np.asarray(keys / 2.0**64 <= self.share)

    def may_hold(self, keys: Hashes) -> NDArray[np.bool_]:
        """Return a mask of the row hashes `keys` that may have been added to the filter.

        A hash outside the range that the filter covers cannot be ruled out, so it is marked too.
        """
        found = [self.bits[places] & masks > 0 for places, masks in self._probes(keys)]
        return np.asarray(np.all(found, axis=0) | ~self.covers(keys))

    def least_overlap(self, keys: Hashes) -> float:
        """Return a lower confidence bound on the share of the distinct `keys` that were added.

        Those that would match by chance, as false positives or as recurring rows, do not count.
        """
        keys, mistaken = keys[self.covers(keys)], self.fill**_N_PROBES
        if not (n_found := int(self.may_hold(keys).sum())) or mistaken == 1:
            return 0.0
        found = scipy.special.betaincinv(n_found, len(keys) - n_found + 1, _FALSE_ALARMS)
        return max(0.0, float((found - mistaken) / (1 - mistaken) - self.recurrence))

    def is_sound(self) -> bool:
        has_bits = self.bits.dtype == np.uint8 and self.bits.ndim == 1 and len(self.bits) > 0
        return has_bits and 0 < self.share <= 1 and 0 <= self.recurrence <= 1

    def _probes(self, keys: Hashes) -> list[tuple[Any, Any]]:
        places = [mixed(keys, salt) % np.uint64(8 * len(self.bits)) for salt in range(_N_PROBES)]
        return [(place // 8, (1 << place % 8).astype(np.uint8)) for place in places]


def with_batch(
    filters: tuple[RowFilter, ...], keys: Hashes, chance: float | None
) -> tuple[RowFilter, ...]:
    """Return the filters with a batch of rows added to the last one, or to a new one if it is full.

    Each new filter is for twice as many rows, so a long stream needs few. `chance` is the chance
    that two fresh rows are the same, or None if the batch is too small to tell.
    """
    keys, last = np.unique(keys), filters[-1] if filters else None
    if chance is None:
        chance = last.recurrence / last.capacity if last else 1.0
    if last and (grown := _including(last, keys, chance)).fill <= max(_MOST_FILL, last.fill):
        return *filters[:-1], grown
    room = max(_LEAST_ROOM, 2 * len(keys), 2 * last.capacity if last else 0)
    (new := _including(RowFilter.empty(room), keys, chance)).add_decoys()
    return *filters, new


def _including(old: RowFilter, keys: Hashes, chance: float) -> RowFilter:
    n_new = np.sum(~old.may_hold(keys)) / old.share / max(1 - old.fill**_N_PROBES, 0.01)
    recurrence = min(1.0, old.recurrence + float(n_new) * chance)
    (new := replace(old, bits=old.bits.copy(), recurrence=recurrence)).add(keys)
    return new


def are_new(filters: Sequence[RowFilter] | None, table: Table) -> NDArray[np.bool_]:
    """Return a mask of the rows that were certainly not trained on, or that are as good as new.

    A row is as good as new if most fresh rows would repeat a training row too.
    """
    keys, is_new = keys_of(table), np.full(len(table), filters is not None)
    for rows in filters or ():
        if rows.recurrence <= _MOST_RECURRENCE:
            is_new &= ~rows.may_hold(keys)
    return is_new


class Overlap:
    """A test of whether a table holds more of a model's training rows than fresh rows would.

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
    def is_large(self) -> bool:
        return sum(rows.least_overlap(self._keys) for rows in self._filters) > _LEAST_OVERLAP

    @property
    def may_be_whole(self) -> bool:
        """Whether every row may be a training row, though fresh rows would seldom be."""
        filters = [rows for rows in self._filters if rows.recurrence <= _MOST_RECURRENCE]
        return bool(filters) and bool(np.any([f.may_hold(self._keys) for f in filters], 0).all())

    def warn(self, whose: str = "the model") -> None:
        if self.is_large:
            warn(f"Some or all of these are {whose}'s training rows, and their scores flatter it.")
