"""The quantiles of a forecast's error, which are calibrated in the backtest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from tightknit.core.arrays import Floats
from tightknit.runtime.stored_names import stored

_Z_SCORES = np.linspace(-3.5, 3.5, 57)  # the levels that are kept, as quantiles of a normal
_DEGREES = 4  # of the Student's t that stands in where the errors are few
_PRIOR_ERRORS = 1.0  # a tail counts as half known with this many independent errors in it
_PRIOR_GROWTH, _PRIOR_WINDOWS = 0.3, 2.0  # the power of the step that errors grow by, unless seen


@stored("bands", "growth errors")
@dataclass(frozen=True)
class Bands:
    """An error is the series' scale, times its step's `growth`, times a draw from `errors`.

    Neither array ever falls, so bands widen with the horizon, and quantiles never cross.
    """

    growth: Floats  # for each step
    errors: Floats  # the quantiles at `_Z_SCORES`

    @classmethod
    def fit(cls, errors: Floats, n_steps: int, n_windows: float) -> "Bands":
        """Calibrate on scaled errors of shape (origins, steps), which are NaN where unknown.

        `n_windows` is about how many independent horizons those errors amount to.
        """
        steps, is_known = np.arange(1.0, n_steps + 1), ~np.isnan(errors)
        if not np.any(errors[is_known]):
            return cls(np.ones(n_steps), _student() * (not is_known.any()))
        sizes = np.minimum(np.abs(errors), np.quantile(np.abs(errors[is_known]), 0.99) or np.inf)
        seen = np.flatnonzero(counts := is_known.sum(axis=0))
        means = np.nansum(sizes, axis=0)[seen] / counts[seen]
        logs, power = np.log(np.maximum(means, 1e-3 * means.max())), _PRIOR_GROWTH
        if len(seen) > 2:
            found = np.polyfit(np.log(steps[seen]), logs, 1, w=np.sqrt(counts[seen]))[0]
            power += (np.clip(found, 0.02, 1) - power) * n_windows / (n_windows + _PRIOR_WINDOWS)
        growth = steps**power
        pooled = (errors / growth[: errors.shape[1]])[is_known]
        levels = scipy.special.ndtr(_Z_SCORES)
        # A horizon holds a few independent errors, as its steps are correlated.
        n_beyond = 3 * n_windows * np.minimum(levels, 1 - levels)
        trust = n_beyond / (n_beyond + _PRIOR_ERRORS)
        usual = np.minimum(np.abs(pooled), np.quantile(np.abs(pooled), 0.99) or np.inf).mean()
        mixed = trust * np.quantile(pooled, levels) + (1 - trust) * usual * _student()
        return cls(growth, np.sort(mixed))

    def offsets(self, levels: Sequence[float], is_median: bool) -> Floats:
        """Return what each level adds to a forecast, in its series' scale, as (steps, levels).

        If the forecast `is_median`, each quantile stays on its own side of it.
        """
        z_scores = scipy.special.ndtri(levels)
        errors = np.interp(z_scores, _Z_SCORES, self.errors)
        if is_median:
            errors = np.sign(z_scores) * np.maximum(np.sign(z_scores) * errors, 0)
        return np.outer(self.growth, errors)

    def is_sound(self, n_steps: int) -> bool:
        is_finite = np.isfinite(self.growth).all() and np.isfinite(self.errors).all()
        return bool(is_finite and (len(self.growth), len(self.errors)) == (n_steps, len(_Z_SCORES)))


def _student() -> Floats:
    """Return the quantiles of Student's t, whose mean size is 1 with four degrees of freedom."""
    return np.asarray(scipy.special.stdtrit(_DEGREES, scipy.special.ndtr(_Z_SCORES)))
