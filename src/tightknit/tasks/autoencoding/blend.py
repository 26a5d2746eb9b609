"""Blending the signals of an odd row into one number, its oddness."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.runtime.stored_names import stored

_N_SIGNALS = 4
_LEAST_SPREAD = 0.1  # in case most rows are alike
_KNEE = 2.0  # in spreads. Beyond it a signal counts as a logarithm, so that none drowns the rest.

_ones = partial(np.ones, _N_SIGNALS)


@stored("signal_blend", "centres spreads weights usual")
@dataclass(frozen=True)
class SignalBlend:
    """A weighted mean of standardised signals, which is 0 for the median training row."""

    centres: Floats = field(default_factory=_ones)
    spreads: Floats = field(default_factory=_ones)
    weights: Floats = field(default_factory=_ones)
    usual: float = 0.0

    @classmethod
    def fit(cls, signals: Floats, weights: Sequence[float]) -> "SignalBlend":
        # Anomalies are above the upper quartile, so they do not widen the spreads.
        low, middle, high = np.quantile(signals, [0.1, 0.5, 0.75], axis=0)
        blend = cls(middle, high - low + _LEAST_SPREAD, np.divide(weights, sum(weights)))
        return replace(blend, usual=float(np.median(blend(signals))))

    def __call__(self, signals: Floats) -> Floats:
        softened = _KNEE * np.arcsinh((signals - self.centres) / self.spreads / _KNEE)
        return np.asarray((softened * self.weights).sum(axis=1) - self.usual)

    def is_sound(self) -> bool:
        arrays = self.centres, self.spreads, self.weights
        if any(array.shape != (_N_SIGNALS,) for array in arrays):
            return False
        return bool(np.isfinite([*np.ravel(arrays), self.usual]).all() and self.spreads.min() > 0)
