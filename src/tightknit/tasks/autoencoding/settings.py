"""The settings of `Autoencoder`: its own, and those of the other estimators that apply to it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from tightknit.model.settings import Settings, shared_setting
from tightknit.runtime.checks import check_choice, check_flag, refuse_setting
from tightknit.runtime.settings import Setting, setting, settings_of
from tightknit.tables.rules import GivenFormats, Words

if TYPE_CHECKING:
    from numpy.random import RandomState


def _check_contamination(name: str, value: Any) -> str | float:
    if isinstance(value, str) and value == "auto":
        return value
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 0.5:
        refuse_setting(name, "be 'auto', or a share from 0 to 0.5", value)
    return float(value)


def _parse_contamination(text: str) -> str | float:
    return text if text == "auto" else float(text)


_N_COMPONENTS = settings_of(Settings)["n_components"]._replace(scope="")
_CONTAMINATION = Setting(
    "X", "The share of anomalies in the training rows.", _check_contamination, _parse_contamination
)


# fmt: off
@dataclass(repr=False, eq=False, kw_only=True)
class AutoencoderSettings:
    n_components: int | None = field(
        default=None, kw_only=False, metadata={"setting": _N_COMPONENTS})
    contamination: str | float = field(
        default="auto", kw_only=False, metadata={"setting": _CONTAMINATION})
    as_imputer: bool = setting(
        False, "", "Whether transform gives the table with its gaps filled.", check_flag, flags=(),
        scope="run")
    preset: str = setting(
        "default", "NAME", "fast, default or best.",
        partial(check_choice, choices=("fast", "default", "best")))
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
