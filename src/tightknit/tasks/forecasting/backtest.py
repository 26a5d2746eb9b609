"""The backtest: forecasts from rolling origins, by members that were trained only up to a cutoff.

It gives the scores, the weights of the blend and the bands. The weights for an origin rest on the
errors that were known by then, so nothing from after an origin reaches the forecast that is scored.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.model.model import Model
from tightknit.tasks.forecasting.bands import Bands
from tightknit.tasks.forecasting.forecasts import blend, by_method, floors, spreads
from tightknit.tasks.forecasting.metrics import actual_values, forecast_scores, naive_errors
from tightknit.tasks.forecasting.panel import Cells, Panel, usual_length
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import WindowMaker

_WINDOWS_WANTED = 30  # horizons to hold out, over all the series
_MOST_SHARE = 0.3  # of a series' history
_MOST_STEPS, _STEPS_FOR_WEIGHTS = 150_000, 20_000
_LEAST_ORIGINS, _MOST_ORIGINS = 4, 60  # of one series
_LONG_RUN = 10
_N_REVISIONS = 4  # of the weights, within the backtest
_MOST_INDEPENDENT = 30  # Series share their period's luck, so more of them soon add little.
_PRIOR = 12.0  # One period says little about the next, so the weights stay near their prior.
_VALUES_FOR_TRUST, _CYCLES_FOR_TRUST = 300, 3  # So little history halves the networks' prior.


def cutoff_of(panel: Panel, horizon: int) -> int:
    """Return the last slot that the judged members train on. It is the same for every series."""
    end = int(np.quantile(panel.last_slots, 0.75, weights=panel.lengths, method="inverted_cdf"))
    lengths = panel.lengths_until(end)[panel.last_slots >= end]
    wanted = horizon * max(1.0, _WINDOWS_WANTED / len(lengths))
    most = _MOST_SHARE * usual_length(lengths)
    return end - max(1, int(min(wanted, most)))


def rolling_origins(panel: Panel, cutoff: int, horizon: int) -> Cells:
    """Return evenly spaced origins from the cutoff on, which depend on no value but the gaps."""
    firsts = np.maximum(panel.lengths_until(cutoff) - 1, 0)
    series = np.flatnonzero(firsts < panel.lengths - 1)
    n_origins = _MOST_STEPS // horizon // max(1, len(series))
    n_origins = int(np.clip(n_origins, _LEAST_ORIGINS, _MOST_ORIGINS))
    series = series[:: 1 + len(series) * n_origins * horizon // (2 * _MOST_STEPS)]
    spans = (panel.lengths - 1 - firsts)[series, None]
    # The steps are uneven, so that the origins do not all share one phase of a season.
    shares = (np.arange(n_origins) + np.arange(n_origins) * 0.618 % 1) / n_origins
    cells = np.unique((panel.starts[:-1] + firsts)[series, None] + (shares * spans).astype(np.intp))
    return np.asarray(cells[~np.isnan(actual_values(panel, cells, horizon)).all(axis=1)])


class Backtest(NamedTuple):
    """Each method's forecasts from the rolling origins, and what they led to."""

    origins: Cells
    forecasts: Floats  # (origins, steps), blended by the weights of their time
    naive: Floats
    shares: Floats  # the methods' weights at the end
    bands: Bands

    @classmethod
    def run(cls, judged: Model, maker: WindowMaker, cutoff: int, hardware: Hardware) -> "Backtest":
        task, panel = cast(Forecasting, judged.task), maker.panel
        origins, horizon = rolling_origins(panel, cutoff, task.horizon), task.horizon
        prior = _prior_shares(task, panel.lengths_until(cutoff))
        if not len(origins):
            empty = np.empty((0, horizon))
            return cls(origins, empty, empty, prior, Bands.fit(empty, task.n_steps, 0))
        methods = np.hstack(list(by_method(judged, maker, origins, hardware)))[:, :, :horizon]
        truth, units = actual_values(panel, origins, horizon), spreads(maker, origins)
        units = np.where(units > 0, units, np.nan)
        errors, slots = (truth - methods) / units, panel.slots(origins)
        times = slots[:, None] + np.arange(1, horizon + 1)
        cells = origins[:, None] + np.arange(1, horizon + 1)

        def n_windows(is_used: NDArray[np.bool_]) -> float:
            n_series = len(np.unique(panel.owners[cells[is_used]]))
            each = len(np.unique(cells[is_used])) / horizon / max(1, n_series)
            return float(each * n_series / (1 + n_series / _MOST_INDEPENDENT))

        def shares_at(slot: float) -> Floats:
            is_used = (times <= slot) & ~np.isnan(errors[0])
            sample = errors[:, is_used][:, :: 1 + np.count_nonzero(is_used) // _STEPS_FOR_WEIGHTS]
            return _best_shares(sample, task.head.loss == "squared", prior, n_windows(is_used))

        forecasts = np.empty_like(truth)
        revisions = np.quantile(slots, np.arange(_N_REVISIONS) / _N_REVISIONS, method="lower")
        for slot in np.unique(revisions):
            forecasts[slots >= slot] = blend(methods[:, slots >= slot], shares_at(slot))
        forecasts = np.maximum(forecasts, floors(panel, origins, task.is_non_negative))
        scaled = (truth - forecasts) / units
        have_stopped = _have_stopped(panel, origins)
        scaled[have_stopped] = errors[:, have_stopped] = np.nan
        bands = Bands.fit(scaled, task.n_steps, n_windows(~np.isnan(scaled)))
        return cls(origins, forecasts, methods[0], shares_at(np.inf), bands)

    def applied_to(self, model: Model, panel: Panel) -> Model:
        """Return the model with this backtest's weights, bands and scores."""
        task, shares = cast(Forecasting, model.task), self.shares.tolist()
        n_classical = len(task.classical_names)
        pairs = zip(model.members, shares[n_classical:], strict=True)
        members = tuple(replace(member, share=share) for member, share in pairs)
        task = replace(task, classical_shares=tuple(shares[:n_classical]), bands=self.bands)
        scores = {}
        if len(self.origins):
            scales = naive_errors(panel, self.origins, (*task.seasons, 1)[0])
            for name, forecasts in ("network", self.forecasts), ("seasonal_naive", self.naive):
                scores[name] = forecast_scores(panel, self.origins, forecasts, scales)
        return replace(model, task=task, members=members, held_out_scores=scores)


def _have_stopped(panel: Panel, origins: Cells) -> NDArray[np.bool_]:
    """Return a mask of the origins in a long constant run that ends a series, as after a closure.

    Their errors are next to 0, and would give the live series the wrong blend and bands.
    """
    found = np.zeros(len(origins), bool)
    for series in np.unique(owners := panel.owners[origins]):
        values = panel.values[panel.starts[series] : panel.lasts[series] + 1]
        moves = np.flatnonzero(np.abs(values - values[-1]) > 0)
        if len(moves) and len(values) - moves[-1] > max(_LONG_RUN, 5 * len(values) / len(moves)):
            found |= (owners == series) & (origins > panel.starts[series] + moves[-1])
    return found


def _prior_shares(task: Forecasting, lengths: Cells) -> Floats:
    """Return the methods' weights before any error is known, for series of these lengths."""
    n_values, n_cycles = lengths.sum(), lengths.max() / (*task.seasons, 1)[0]
    trust = n_values / (n_values + _VALUES_FOR_TRUST) / (1 + (_CYCLES_FOR_TRUST / n_cycles) ** 2)
    of_networks = 0.8 * trust + 0.01
    n_naive, n_members = len(task.classical_names) - 2, len(task.windows)
    classical = np.array([0.2 / n_naive] * n_naive + [0.4, 0.4]) * (1 - of_networks)
    return np.r_[classical, np.full(n_members, of_networks / max(1, n_members))]


def _best_shares(errors: Floats, is_squared: bool, prior: Floats, n_windows: float) -> Floats:
    """Return the weights of greatest posterior, given the methods' errors as (methods, cells).

    The likelihood leaves the errors' size free, so a method that is exact takes all the weight.
    The prior is on the divergence from `prior`, which is finite even then.
    """
    if not errors.any():
        return prior
    errors = np.clip(errors, -50, 50) / np.abs(errors).mean()

    def objective(logs: Floats) -> tuple[float, Floats]:
        shares = scipy.special.softmax(logs)
        blended = np.einsum("m,mc->c", shares, errors)
        sizes = np.square(blended) + 1e-12 if is_squared else np.sqrt(np.square(blended) + 1e-12)
        slopes = blended if is_squared else blended / sizes
        weight, loss = 3 * n_windows + 1, sizes.mean()
        pulls = weight * shares * np.einsum("mc,c->m", errors, slopes) / len(blended) / loss
        surprises = np.log(shares / prior)
        value = weight * np.log(loss) / (1 + is_squared) + _PRIOR * shares @ surprises
        pulls += _PRIOR * shares * surprises
        return value, pulls - shares * pulls.sum()

    best = np.abs(errors).mean(axis=1).argmin()
    starts = np.log(prior), np.where(np.arange(len(prior)) == best, 0.0, -15.0)
    ways = {"jac": True, "bounds": [(-30, 5)] * len(prior), "options": {"maxiter": 40}}
    found = (scipy.optimize.minimize(objective, start, **ways) for start in starts)
    return np.asarray(scipy.special.softmax(min(found, key=lambda result: result.fun).x))
