"""The settings that only `Regressor` has."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tightknit.model.settings import Settings, check_column, check_several
from tightknit.runtime.checks import check_number
from tightknit.runtime.settings import listed, setting, settings_of


def _check_levels(name: str, value: Any) -> Any:
    return check_several(name, [value])


# fmt: off
@dataclass(repr=False, eq=False, kw_only=True)
class RegressorSettings(Settings):
    quantiles: float | Sequence[float] | None = setting(
        None, "Q,Q", "The levels of the quantile loss.", _check_levels, listed(float, "0.1,0.9"))
    delta: float | None = setting(
        None, "X", "Where the huber loss turns linear.", check_number, float)
    power: float | None = setting(
        None, "X", "The tweedie loss's power, between 1 and 2.", check_number, float)
    exposure: str | int | None = setting(
        None, "COLUMN", "The target is a total: this column times a rate.", check_column)
# fmt: on


def implies_regression(flags: dict[str, Any]) -> bool:
    from tightknit.core.losses import CLASS_LOSSES, LOSSES
    from tightknit.tasks.regression.metrics import METRICS

    return (
        bool(flags.keys() & (settings_of(RegressorSettings).keys() - settings_of(Settings).keys()))
        or flags.get("loss") in LOSSES.keys() - set(CLASS_LOSSES)
        or flags.get("metric") in METRICS
        or flags.get("preset") == "smooth"
    )
