"""The settings of `Forecaster`: its own, and those of the other estimators that apply to it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from tightknit.model.settings import check_column, check_several, shared_setting
from tightknit.runtime.checks import check_choice, check_count, check_number
from tightknit.runtime.settings import Setting, listed, setting
from tightknit.tables.rules import GivenFormats, Words

if TYPE_CHECKING:
    from numpy.random import RandomState


def _each(value: Any) -> tuple[Any, ...]:
    return several if isinstance(several := check_several("", value), tuple) else (value,)


def _check_columns(name: str, value: Any) -> tuple[str | int, ...]:
    return tuple(check_column(f"each of {name}", column) for column in _each(value))


def _check_levels(name: str, value: Any) -> tuple[float, ...]:
    levels = (check_number(f"each of {name}", level, below=1) for level in _each(value))
    return tuple(dict.fromkeys(levels))


_HORIZON = Setting("N", "How many steps ahead to forecast.", check_count, int)


# fmt: off
@dataclass(repr=False, eq=False, kw_only=True)
class ForecasterSettings:
    horizon: int = field(kw_only=False, metadata={"setting": _HORIZON})
    time_column: str | int = setting(
        MISSING, "COLUMN", "Each row's date, or its step as a whole number.", check_column)
    series_column: str | int | None = setting(
        None, "COLUMN", "The column that names each row's series.", check_column,
        flags=("--series", "--series-column"))
    known: Sequence[str | int] | str = setting(
        (), "COLUMN", "A column whose future values will be given.", _check_columns, list)
    loss: str | None = setting(
        None, "NAME", "absolute for medians, or squared for means.",
        partial(check_choice, choices=("absolute", "squared")))
    quantiles: float | Sequence[float] | None = setting(
        None, "Q,Q", "Levels to forecast too.", _check_levels, listed(float, "0.1,0.9"))
    preset: str = setting(
        "default", "NAME", "fast, default or best.",
        partial(check_choice, choices=("fast", "default", "best")))
    hidden: int | Sequence[int] | None = shared_setting("hidden")
    n_members: int | None = shared_setting("n_members")
    kinds: Mapping[Any, str] | None = shared_setting("kinds")
    decimal: GivenFormats = shared_setting("decimal")
    date_order: GivenFormats = shared_setting("date_order")
    date_format: GivenFormats = shared_setting("date_format")
    missing: Words = shared_setting("missing")
    time_limit: float | None = shared_setting("time_limit")
    checkpoint: str | os.PathLike[str] | None = shared_setting("checkpoint")
    n_jobs: int | None = shared_setting("n_jobs")
    random_state: int | RandomState | None = shared_setting("random_state")
    verbose: int = shared_setting("verbose")
# fmt: on
