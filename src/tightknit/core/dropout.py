"""The counter-based random numbers from which dropout masks are made.

Each number is a hash of the seed, the layer, the row's position and the unit, so a mask depends on
neither the back end nor the thread count. The arithmetic is 32-bit, and is written to give the same
bits in wider integer types.
"""

from typing import NamedTuple

from tightknit.core.arrays import Array

N_LEVELS = 1 << 24
_LOW_BITS = 0xFFFFFFFF


class Dropout(NamedTuple):
    """The settings that determine one batch's dropout masks."""

    rate: float
    seed: int
    first_position: int  # the position of the batch's first row within the epoch


def _scramble(x: Array) -> Array:
    # The multipliers are from Chris Wellons's search for integer hashes of low bias.
    x = x & _LOW_BITS
    x = ((x ^ (x >> 16)) * 0x21F0AAAD) & _LOW_BITS
    return ((x ^ (x >> 15)) * 0x735A2D97) & _LOW_BITS


def row_keys(seed: Array, layer: Array, positions: Array) -> Array:
    """Return the hash key from which each row's dropout mask in this layer is drawn.

    `positions` holds each row's position within the epoch.
    """
    return _scramble(_scramble(positions + seed) + layer)


def unit_draws(keys: Array, units: Array) -> Array:
    """Return a uniform random integer below `N_LEVELS` for each row key and unit.

    A unit is dropped if its draw is below `rate * N_LEVELS`.
    """
    return _scramble(keys + units * 0x61C88647) >> 8
