"""The forecasting task: all that a fitted forecaster keeps besides its networks' weights."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from tightknit.metrics.intervals import Metric
from tightknit.model.model import Model
from tightknit.model.task import Task
from tightknit.runtime.diagnostics import InputError
from tightknit.runtime.stored_names import stored
from tightknit.tables.rows import Rows
from tightknit.tasks.forecasting.bands import Bands
from tightknit.tasks.forecasting.covariates import Covariates
from tightknit.tasks.forecasting.frequency import HOUR, MONTH_RULES, Frequency
from tightknit.tasks.forecasting.metrics import METRICS
from tightknit.tasks.forecasting.panel import Keys, Panel
from tightknit.tasks.forecasting.windows import Window, WindowMaker


@stored(
    "forecasting",
    "names head horizon time series frequency seasons covariates quantiles windows "
    "classical_shares is_non_negative bands",
)
@dataclass(frozen=True)
class Forecasting(Task):
    """The forecasting task. Its target is a column of the table, as the history is an input."""

    name = "forecasting"
    target_type = "none"
    metrics: ClassVar[dict[str, Metric]] = METRICS

    horizon: int
    time: str  # a column's name
    series: str | None
    frequency: Frequency
    seasons: tuple[int, ...] = ()
    covariates: Covariates = field(default_factory=Covariates)
    quantiles: tuple[float, ...] = ()
    windows: tuple[Window, ...] = ()  # one for each member
    # The weights in the blend of the forecasts that need no network. Members have their own.
    classical_shares: tuple[float, ...] = ()
    is_non_negative: bool = False  # forecasts stop at zero, unless a series has been below it
    bands: Bands | None = None

    @property
    def n_steps(self) -> int:
        """The slots that are forecast. A horizon reaches further if the clocks go forward in it."""
        return self.horizon + self.frequency.follows_clock_changes * (HOUR // self.frequency.step)

    @property
    def known(self) -> tuple[str, ...]:
        return tuple(self.covariates.known.schema.by_name()) if self.covariates.known else ()

    @property
    def forecast_names(self) -> list[str]:
        """The names of a forecast's columns of values: the target, and then its quantiles."""
        return [self.names[0], *(f"{self.names[0]}_q{level:g}" for level in self.quantiles)]

    @property
    def output_types(self) -> dict[str, type]:
        """Every column of a forecast, and whether it holds numbers or keys."""
        keys = dict.fromkeys(filter(None, [self.series, self.time]), object)
        return {**keys, **dict.fromkeys(self.forecast_names, float)}

    @property
    def classical_names(self) -> list[str]:
        """The forecasts that need no network. The first is the one that scores are set beside."""
        naive = [f"seasonal naive of {season}" for season in self.seasons] or ["last value"]
        return [*naive, "smoothing", "smoothing with trend"]

    def keys(self, rows: Rows) -> Keys:
        return Keys.of(rows.table, rows.places, self.time, self.series, self.frequency.zone)

    def panel(self, rows: Rows) -> Panel:
        values = rows.table.number_column(list(rows.table.schema.by_name()).index(self.names[0]))
        return Panel.of(self.keys(rows), values, self.frequency, self.n_steps)

    def window_maker(self, rows: Rows, panel: Panel) -> WindowMaker:
        import pyarrow as pa

        pa.default_memory_pool().release_unused()  # Arrow would keep what reading the table took.
        return WindowMaker.of(rows.table, panel, self.seasons, self.covariates, self.n_steps)

    @property
    def settings(self) -> dict[str, Any]:
        columns = {"time_column": self.time, "series_column": self.series, "known": self.known}
        own = {"horizon": self.horizon, "loss": self.head.loss, "quantiles": self.quantiles or None}
        return own | columns | {"target": self.names[0]}  # so that a checkpoint notices another

    def overview(self) -> dict[str, str]:
        facts = {"task": self.name, "frequency": str(self.frequency), "horizon": str(self.horizon)}
        return facts | {"seasons": ", ".join(map(str, self.seasons)) or "none"}

    @property
    def column_roles(self) -> dict[str, str]:
        own = {self.names[0]: "the target", self.time: "the time"}
        return own | ({self.series: "the series"} if self.series else {}) | self.covariates.roles

    def check_members(self, model: Model) -> None:
        """Check the members' own shapes. The engine checks their inputs' width as it runs."""
        for member, window in zip(model.members, self.windows, strict=True):
            if min(window.lookback, window.cycles) < 1:
                raise ValueError("a member's window is empty.")
            member.check_plain(window.span, model.recipe.dtype)

    def check(self, model: Model) -> None:
        if not self.column_roles.keys() <= model.encoder.schema.by_name().keys():
            raise ValueError("its series do not match its columns.")
        for encoder in filter(None, self.covariates.encoders):
            encoder.check()
        is_placed = self.frequency.unit != "month" or self.frequency.month_rule in MONTH_RULES
        if not is_placed or min(self.horizon, self.frequency.step, *self.seasons) < 1:
            raise ValueError("its frequency has the wrong form.")
        shares = np.array(self.classical_shares)
        if len(shares) != len(self.classical_names) or not (shares >= 0).all():
            raise ValueError("its blend does not match its seasons.")
        if not (self.bands and self.bands.is_sound(self.n_steps)):
            raise ValueError("its bands do not match its horizon.")

    def refuse_export(self, form: str) -> InputError:
        return InputError(
            f"A forecaster cannot be exported to {form}. Its networks' inputs are made from the "
            "whole history of each series, and an exported model reads one row at a time."
        )
