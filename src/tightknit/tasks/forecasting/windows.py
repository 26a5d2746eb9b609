"""The networks' inputs and targets, which are made from windows of the series as they are needed.

A row is an origin and a block of the steps after it. A network predicts how far those steps lie
from the smoothed forecast, in units of the series' usual change.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.runtime.stored_names import stored
from tightknit.tables.table import Table
from tightknit.tasks.forecasting.covariates import CellInputs, Covariates, encoded
from tightknit.tasks.forecasting.panel import Cells, Panel
from tightknit.tasks.forecasting.smoothing import Smoothed, compressed

_MOST_TARGET = 50.0  # A series that was nearly constant would otherwise swamp the loss.
MOST_INPUTS = 96  # for one group of columns


@stored("window", "lookback span cycles phases")
@dataclass(frozen=True)
class Window:
    """The part of a series that one network reads, and how many steps it predicts at once."""

    lookback: int  # the latest values
    span: int
    cycles: int  # the earlier values of each step's phase, for each season
    phases: tuple[int, ...] = ()  # the seasons whose phase in the calendar it reads


class WindowMaker(NamedTuple):
    """Makes the rows of any network, for any origins of a panel."""

    smoothed: Smoothed
    static: CellInputs
    past: CellInputs
    known: CellInputs
    n_steps: int

    @classmethod
    def of(
        cls,
        table: Table,
        panel: Panel,
        seasons: tuple[int, ...],
        covariates: Covariates,
        n_steps: int,
    ) -> "WindowMaker":
        static, past, known = (encoded(each, table, panel.rows) for each in covariates.encoders)
        return cls(Smoothed.of(panel, seasons), static, past, known, n_steps)

    @property
    def panel(self) -> Panel:
        return self.smoothed.panel

    def steps(self, window: Window, blocks: Any) -> Cells:
        """Return the steps of each block, from 1. The last block repeats the last step."""
        return np.minimum(
            blocks[:, None] * window.span + np.arange(1, window.span + 1), self.n_steps
        )

    def rows(self, window: Window, origins: Cells, blocks: Any) -> tuple[NDArray[Any], Floats]:
        """Return the inputs of some origins and blocks, and the smoothed forecasts of their steps.

        Apart from the known columns, every input is read at or before the origin.
        """
        smoothed, states, origins = self.smoothed, self.smoothed.states, origins[:, None]
        steps, ages = self.steps(window, blocks), self.panel.ages(origins)
        level, seasonal = states.level[origins], smoothed.seasonal(origins, steps)
        drift = smoothed.drift(origins, steps) / 2
        recent = origins - np.minimum(np.arange(window.lookback), ages)
        amounts: list[Any] = [
            states.values[recent] - level - states.seasonal[recent],
            drift[:, -1:],
        ]
        sources = [
            smoothed.same_phase(origins, steps, season, cycles_back)
            for season in smoothed.seasons
            for cycles_back in range(window.cycles)
        ]
        amounts += [states.values[cells] - level for cells in sources]
        amounts += [seasonal, states.seasonal[origins]] * bool(smoothed.seasons)
        scale = states.scale[origins]
        sized = np.hstack(amounts, dtype=np.float32) / np.where(scale, scale, np.inf)
        inputs = [compressed(sized), states.summaries[origins[:, 0]], states.trusts[origins[:, 0]]]
        inputs.append(self.static(origins))
        if window.span < self.n_steps:
            inputs += [2 * steps[:, :1] / self.n_steps - 1, 2 / steps[:, :1]]
        for season in window.phases:
            inputs.append(_waves(season)[(self.panel.slots(origins) + steps[:, :1])[:, 0] % season])
        if self.past.width:
            inputs.append(self.past(recent[:, : max(1, MOST_INPUTS // 2 // self.past.width)]))
        if self.known.width * window.span <= MOST_INPUTS or window.span == 1:
            places = [origins + steps, origins]
            places += sources[:: window.cycles] if window.span == 1 else []
            inputs.append(self.known(np.hstack(places)))
        return np.hstack(inputs, dtype=np.float32), level + seasonal + drift

    def targets(self, origins: Cells, steps: Cells, forecasts: Floats, stops: Cells) -> Floats:
        """Return the scaled errors of the smoothed `forecasts`, with NaN from the `stops` cells."""
        cells, scale = origins[:, None] + steps, self.smoothed.states.scale[origins, None]
        values = self.panel.values[cells] / self.smoothed.units[self.panel.owners[origins], None]
        errors = np.clip((values - forecasts) / scale, -_MOST_TARGET, _MOST_TARGET)
        return np.where(cells < stops[:, None], errors, np.nan)


def _waves(season: int) -> Floats:
    """Return the first harmonics of a season, with a row for each phase."""
    turns = np.outer(np.arange(season) / season, np.arange(1, min(3, season // 2) + 1))
    return np.hstack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)])
