"""Transforms for real targets that are skewed, never negative, or prone to outliers."""

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.tables.disclosure import coarsened

MOST_BENT = 50.0  # so that no prediction overflows


def is_non_negative(values: Floats) -> bool:
    """Return whether a target is like a price or a count.

    It must never be negative, and must either be skewed to the right or be 0 in more than one row.
    """
    return bool(values.min() >= 0 and (_skewness(values) > 0.3 or np.sum(values == 0) > 1))


def knee_of(values: Floats) -> float:
    """Return the value below which a target is better predicted on a log scale, or else 0.

    That is so if it is never negative, and its values crowd towards zero, as sales of very
    different sizes do. The knee rises from 0 to the mean, as the crowding goes from that of an
    exponential distribution to twice as much.
    """
    if values.min() < 0 or not values.any():
        return 0.0
    sizes = np.sort(values[values > 0]) / values.max()
    small = sizes[sizes < sizes.mean() / 2]
    # The number of values up to each size, less what chance could add.
    counts = np.arange(1, len(small) + 1)
    expected = len(sizes) * np.maximum(small, 1e-12) / sizes.mean()
    crowding = np.max((counts - 3 * np.sqrt(counts)) / expected, initial=0)
    return float(np.clip(crowding - 1, 0, 1) * sizes.sum() / len(values) * values.max())


def best_bend(values: Floats) -> float:
    """Return the b for which log(1 + values / b) is least skewed, or 0 if all the values are 0."""
    if not values.any():
        return 0.0
    sample = values[:: 1 + len(values) // 10_000]
    typical = abs(np.median(coarsened(values[values > 0]).values))
    bends = (typical * 2.0 ** np.arange(6, -8, -1)).tolist()
    return float(min(bends, key=lambda bend: abs(_skewness(np.log1p(sample / bend)))))


def bent(values: Floats, bends: tuple[float, ...]) -> Floats:
    """Return `values` with each target column y transformed to sign(y) * log(1 + abs(y) / b).

    `bends` holds each target's b. A target whose b is 0 is left unchanged.
    """
    if not bends:
        return values
    columns = zip(values.T, bends, strict=True)
    return np.column_stack([np.sign(c) * np.log1p(abs(c) / b) if b else c for c, b in columns])


def straightened(values: Floats, bends: tuple[float, ...]) -> Floats:
    """Undo the log transform of skewed targets: return sign(v) * b * (exp(abs(v)) - 1) for each v.

    The targets are on the second axis of `values`, and `bends` holds each one's b. A target whose b
    is 0 is left unchanged.
    """
    if not bends:
        return values
    pairs = zip(values.swapaxes(0, 1), bends, strict=True)
    plain = [b * np.sign(c) * np.expm1(np.minimum(abs(c), MOST_BENT)) if b else c for c, b in pairs]
    return np.stack(plain, axis=1)


def winsorised(values: Floats) -> Floats:
    """Return the values with far outliers pulled in, to find a scale for a robust loss."""
    low, high = np.nanquantile(values, [0.05, 0.95], axis=0)
    reach = np.where(high > low, 2 * (high - low), np.inf)
    return np.asarray(np.clip(values, low - reach, high + reach))


def _skewness(values: Floats) -> float:
    centred = values / max(np.abs(values).max(), 1e-300)
    centred = centred - centred.mean()
    return float(np.mean(centred**3) / max(np.mean(centred**2) ** 1.5, 1e-300))
