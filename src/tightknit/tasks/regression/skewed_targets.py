"""Real targets that are skewed, never negative or wild, and the scales that suit them."""

import numpy as np

from tightknit.core.arrays import Floats

MOST_BENT = 50.0  # so that no prediction overflows


def is_amount(values: Floats) -> bool:
    """Such as a price or a count: never negative, and skewed or often zero."""
    return bool(values.min() >= 0 and (_skewness(values) > 0.3 or np.sum(values == 0) > 1))


def best_bend(values: Floats) -> float:
    """The one that leaves the least skew."""
    sample, typical = (
        values[:: 1 + len(values) // 10_000],
        np.median(values[values > 0]) if values.any() else 0.0,
    )
    if not typical:
        return 0.0
    bends = (typical * 2.0 ** np.arange(6, -8, -1)).tolist()
    return float(min(bends, key=lambda bend: abs(_skewness(np.log1p(sample / bend)))))


def bent(values: Floats, bends: tuple[float, ...]) -> Floats:
    """Odd about zero, for any later value below it."""
    if not bends:
        return values
    columns = zip(values.T, bends, strict=True)
    return np.column_stack([np.sign(c) * np.log1p(abs(c) / b) if b else c for c, b in columns])


def straightened(values: Floats, bends: tuple[float, ...]) -> Floats:
    """Its second axis is the targets'."""
    if not bends:
        return values
    columns = zip(values.swapaxes(0, 1), bends, strict=True)
    return np.stack(
        [b * np.sign(c) * np.expm1(np.minimum(abs(c), MOST_BENT)) if b else c for c, b in columns],
        axis=1,
    )


def winsorised(values: Floats) -> Floats:
    """With the few values far from the rest pulled in, for a loss that heeds them little."""
    low, high = np.quantile(values, [0.05, 0.95], axis=0)
    reach = np.where(high > low, 2 * (high - low), np.inf)
    return np.asarray(np.clip(values, low - reach, high + reach))


def _skewness(values: Floats) -> float:
    centred = values / max(np.abs(values).max(), 1e-300)
    centred = centred - centred.mean()
    return float(np.mean(centred**3) / max(np.mean(centred**2) ** 1.5, 1e-300))
