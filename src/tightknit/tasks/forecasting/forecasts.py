"""Forecasts from any origins of a panel: those of each method, their blend and its quantiles."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.model.model import Model
from tightknit.tasks.forecasting.panel import Cells, Panel
from tightknit.tasks.forecasting.task import Forecasting
from tightknit.tasks.forecasting.windows import WindowMaker

_STEPS_AT_A_TIME = 50_000
_FIRST_VALUES, _FIRST_SPREAD = 3, 0.3  # With so few values, a series may change by this share.


class Forecasts(NamedTuple):
    """The forecasts from some origins, as (origins, steps), and the naive ones."""

    values: Floats
    naive: Floats
    spreads: Floats  # for each origin, the unit of its errors
    floors: Floats  # for each origin, 0 or minus infinity

    @classmethod
    def of(
        cls, model: Model, maker: WindowMaker, origins: Cells, hardware: Hardware
    ) -> "Forecasts":
        task = cast(Forecasting, model.task)
        shares = np.array([*task.classical_shares, *(member.share for member in model.members)])
        pieces = [
            (blend(each, shares), each[0]) for each in by_method(model, maker, origins, hardware)
        ]
        values, naive = map(np.vstack, zip(*pieces, strict=True))
        least = floors(maker.panel, origins, task.is_non_negative)
        return cls(np.maximum(values, least), naive, spreads(maker, origins), least)

    def quantiles(self, task: Forecasting, levels: Sequence[float]) -> Floats:
        """Return the quantiles at `levels`, as (levels, origins, steps)."""
        assert task.bands
        offsets = task.bands.offsets(levels, task.head.loss == "absolute").T[:, None]
        return np.asarray(np.maximum(self.values + self.spreads * offsets, self.floors))


def by_method(
    model: Model, maker: WindowMaker, origins: Cells, hardware: Hardware
) -> Iterator[Floats]:
    """Yield the classical forecasts and then each member's, as (methods, some origins, steps)."""
    task, smoothed = cast(Forecasting, model.task), maker.smoothed
    steps, states = np.arange(1, maker.n_steps + 1), smoothed.states
    networks = list(zip(task.windows, model.predictors("scores", hardware), strict=True))
    for some in np.array_split(
        origins, 1 + (len(origins) - 1) // max(1, _STEPS_AT_A_TIME // len(steps))
    ):
        column = some[:, None]
        found = [states.values[smoothed.same_phase(column, steps, n)] for n in task.seasons or [1]]
        found.append(states.level[column] + smoothed.seasonal(column, steps))
        found.append(found[-1] + smoothed.drift(column, steps))
        for window, predict in networks:
            blocks = np.arange(-(-len(steps) // window.span))
            repeated = np.repeat(some, len(blocks))
            inputs, forecasts = maker.rows(window, repeated, np.tile(blocks, len(some)))
            forecasts += states.scale[repeated, None] * predict(inputs)
            found.append(forecasts.reshape(len(some), -1)[:, : len(steps)])
        yield np.array(found) * smoothed.units[maker.panel.owners[column]]


def blend(forecasts: Floats, shares: Floats) -> Floats:
    """Return the weighted mean over the first axis. Where all agree, it is exactly their value."""
    pairs = zip(shares / shares.sum(), forecasts - forecasts[0], strict=True)
    return np.asarray(forecasts[0] + sum(share * gaps for share, gaps in pairs))


def spreads(maker: WindowMaker, origins: Cells) -> Floats:
    """Return the unit of the errors from each origin, as a column."""
    states, panel = maker.smoothed.states, maker.panel
    least = _FIRST_SPREAD * np.abs(states.level[origins]) * (panel.ages(origins) < _FIRST_VALUES)
    units = maker.smoothed.units[panel.owners[origins]]
    return np.asarray(np.maximum(states.scale[origins], least) * units)[:, None]


def floors(panel: Panel, origins: Cells, is_non_negative: bool) -> Floats:
    """Return the least forecast from each origin, as a column: 0 unless a value has been below."""
    n_negative = np.searchsorted(
        np.flatnonzero(panel.values < 0), [origins + 1, origins - panel.ages(origins)]
    )
    return np.where(is_non_negative & (n_negative[0] == n_negative[1]), 0, -np.inf)[:, None]
