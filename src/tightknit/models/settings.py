"""Checking the settings that a user gave."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from tightknit.backends.choice import check_bfloat16, check_device
from tightknit.core.activations import OUTPUTS
from tightknit.core.schedules import SCHEDULES
from tightknit.runtime.checks import check_choice, check_count, check_flag, check_number
from tightknit.solvers.catalogue import OPTIONS

PRESETS = ("plain", "fast", "default", "best")


def _hidden(setting: str, value: Any) -> tuple[int, ...]:
    widths: Any = [value] if isinstance(value, Integral) else value
    if np.ndim(widths) != 1:
        raise ValueError(f"hidden must list the layers' widths, as in (256, 256); got {value!r}.")
    return tuple(check_count("each width in hidden", width) for width in widths)


def _name_or_names(setting: str, value: Any) -> Any:
    return tuple(value) if np.ndim(value) == 1 else value


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "preset": partial(check_choice, choices=PRESETS),
    "hidden": _hidden,
    "activation": _name_or_names,  # the architecture checks it against the layers
    "output": partial(check_choice, choices=OUTPUTS),
    "bias": check_flag,
    "delta": check_number,
    "quantiles": lambda setting, value: tuple(np.ravel(value).tolist()),
    "solver": partial(check_choice, choices=OPTIONS),
    "C": check_number,
    "epochs": check_count,
    "batch_size": check_count,
    "learning_rate": check_number,
    "schedule": partial(check_choice, choices=SCHEDULES),
    "dropout": partial(check_number, zero=True, below=1),
    "weight_decay": partial(check_number, zero=True),
    "validation_fraction": partial(check_number, zero=True, below=1),
    "n_members": check_count,
    "precision": partial(check_choice, choices=("float32", "float64", "bfloat16")),
}


def checked_settings(settings: dict[str, Any], device: Any) -> dict[str, Any]:
    """Those that are set, in plain types. `presets.py` checks that they suit each other."""
    checked = {
        name: _CHECKS[name](name, value) if name in _CHECKS else value
        for name, value in settings.items()
        if value is not None
    }
    check_device(device)
    if checked.get("precision") == "bfloat16":
        check_bfloat16(device)
    return checked
