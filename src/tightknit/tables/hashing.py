"""Hashes of values and rows, which are the same in every chunk of a table and on any machine."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.tables.table import Categories, Column, Table

Hashes = NDArray[np.uint64]

_CELLS_AT_A_TIME = 1 << 16


def mixed(keys: Any, salt: int = 0) -> Hashes:
    """Hash integers with SplitMix64's finaliser (Steele and others, 2014)."""
    offset = np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    bits: Hashes = np.asarray(keys).astype(np.uint64) + offset
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))


def text_hashes(texts: Iterable[str]) -> Hashes:
    digests = (hashlib.blake2b(t.encode(errors="replace"), digest_size=8).digest() for t in texts)
    return np.frombuffer(b"".join(digests), "<u8")


def column_hashes(column: Column) -> Hashes:
    if isinstance(column, Categories):
        if "hashes" not in column.memo:
            column.memo["hashes"] = text_hashes([*column.labels, ""])
        return np.asarray(column.memo["hashes"][column.codes])
    return mixed(_bits(column))


def row_hashes(table: Table, dtype: Any = np.float64) -> Hashes:
    """Return a hash of each row, which is the same whether the table is sparse or dense.

    Numbers are first rounded to `dtype`.
    """
    numbers: Any = table.numbers
    factors = mixed(np.arange(len(table.schema.kinds))) | np.uint64(1)
    hashes, zero = np.zeros(len(table), np.uint64), mixed([0])
    if hasattr(numbers, "indptr"):
        terms = (mixed(_bits(numbers.data, dtype)) - zero) * factors[numbers.indices]
        hashes = np.diff(np.r_[np.uint64(0), np.cumsum(terms)][numbers.indptr])
    elif width := numbers.shape[1]:
        size = 1 + _CELLS_AT_A_TIME // width
        for first in range(0, len(table), size):
            terms = mixed(_bits(numbers[first : first + size], dtype)) - zero
            hashes[first : first + size] = np.einsum("ij,j", terms, factors[:width])
    for column, factor in zip(table.categories, factors[numbers.shape[1] :], strict=True):
        hashes += column_hashes(column) * factor
    return mixed(hashes)


@np.errstate(over="ignore")
def _bits(numbers: NDArray[Any], dtype: Any = np.float64) -> Hashes:
    """Return the float64 bit pattern of each number, for hashing, after rounding it to `dtype`.

    0 and -0 get the same pattern, and so do all NaNs.
    """
    values = np.add(numbers.astype(dtype, copy=False), 0.0, dtype=np.float64)
    values[np.isnan(values)] = np.inf
    return values.view(np.uint64)
