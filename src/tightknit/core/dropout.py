"""Dropout's random numbers.

Each is a hash of where it is used, so a mask depends on neither the back end nor the thread count.
The arithmetic is on 32 bits, and is written to give the same bits in wider integers.
"""

from typing import NamedTuple

from tightknit.core.arrays import Array

N_LEVELS = 1 << 24
_LOW_BITS = 0xFFFFFFFF


class Dropout(NamedTuple):
    rate: float
    seed: int
    first_position: int  # of the batch, in the epoch's order of rows


def _scramble(x: Array) -> Array:
    # The multipliers are from Chris Wellons's search for integer hashes of low bias.
    x = x & _LOW_BITS
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & _LOW_BITS
    return ((x ^ (x >> 15)) * 0x735A2D97) & _LOW_BITS


def row_keys(seed: Array, layer: Array, positions: Array) -> Array:
    """A key for each position in the epoch's order of rows."""
    return _scramble(_scramble(positions + seed) + layer)


def unit_draws(keys: Array, units: Array) -> Array:
    """Uniform whole numbers below N_LEVELS. A unit is dropped under rate * N_LEVELS."""
    return _scramble(keys + units * 0x61C88647) >> 8
