"""The estimators' settings, a row each. A row gives the keyword, its check, its flag and its help.

A setting with no scope shapes the model, and so is part of its recipe. The scope "run" is saved
with the model, and "machine" means nothing anywhere else.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tightknit.runtime.checks import (
    check_choice,
    check_count,
    check_flag,
    check_number,
    refuse_setting,
)
from tightknit.runtime.settings import listed, setting, settings_of

if TYPE_CHECKING:
    from numpy.random import RandomState

PRESETS = ("plain", "fast", "default", "best")
PRECISIONS = ("float32", "float64", "bfloat16")

_check_share = partial(check_number, zero=True, below=1)


def _one_of(table: str) -> Callable[[str, Any], str]:
    """A check against a table of names, which is imported only then, since it needs NumPy."""
    return lambda name, value: check_choice(name, value, resolve_name(f"tightknit.{table}"))


def _check_several(name: str, value: Any) -> Any:
    """A sequence as a tuple. Whatever uses the items checks them."""
    import numpy as np

    return tuple(np.ravel(value).tolist()) if np.ndim(value) else value


def _check_hidden(name: str, value: Any) -> tuple[int, ...]:
    import numpy as np

    widths: Any = [value] if isinstance(value, Integral) else value
    if np.ndim(widths) != 1:
        refuse_setting(name, "list the layers' widths, as in (256, 256)", value)
    return tuple(check_count("each width in hidden", width) for width in widths)


def _check_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        refuse_setting(name, "be a file's path", value)
    return Path(value)


def _check_verbose(name: str, value: Any) -> bool:
    return value is True or bool(value and check_count(name, value))


def _parse_hidden(text: str) -> tuple[int, ...]:
    return () if text.lower() == "none" else listed(int, "256,256, or none")(text)


def _parse_activation(text: str) -> str | tuple[str, ...]:
    return listed(str, "relu,tanh")(text) if "," in text else text


def _parse_class_weight(text: str) -> str | dict[str, float]:
    def pair(part: str) -> tuple[str, float]:
        label, weight = part.rsplit("=", 1)
        return label.strip(), float(weight)

    return text if text == "balanced" else dict(listed(pair, "yes=5,no=1, or balanced")(text))


@dataclass(repr=False, eq=False, kw_only=True)
class Settings:
    preset: str = setting(
        "default",
        "NAME",
        "plain, fast, default or best.",
        partial(check_choice, choices=PRESETS),
        notes="It fills in each setting that is left at None, from the table's size and types.",
    )
    hidden: int | Sequence[int] | None = setting(
        None,
        "N,N",
        "The hidden layers' widths, or none.",
        _check_hidden,
        _parse_hidden,
        notes="() gives a linear model.",
    )
    activation: str | Sequence[str] | None = setting(
        None,
        "NAME",
        "One for all layers, or one each.",
        _check_several,
        _parse_activation,
        notes="relu, silu, tanh, sigmoid, exp or identity.",
    )
    output: str | None = setting(
        None,
        "NAME",
        "The last layer's function.",
        _one_of("core.activations:OUTPUTS"),
        notes="softmax or an activation. It follows from the loss.",
    )
    bias: bool = setting(True, "", "Whether layers have biases.", check_flag, bool)
    loss: str | None = setting(None, "NAME", "The loss to minimise.", notes="The Notes list them.")
    solver: str | None = setting(
        None,
        "NAME",
        "The solver, such as adam, lbfgs or lm.",
        _one_of("solvers.catalogue:OPTIONS"),
        notes="Any of `minimize`'s. The presets take adamw.",
    )
    C: float | None = setting(
        None,
        "X",
        "The loss's weight against the L2 penalty.",
        check_number,
        float,
        ("-C", "--C"),
        notes="It turns the preset's dropout and weight decay off.",
    )
    epochs: int | None = setting(None, "N", "The most passes over the rows.", check_count, int)
    batch_size: int | None = setting(None, "N", "Rows in each step.", check_count, int)
    learning_rate: float | None = setting(None, "X", "The step size.", check_number, float)
    schedule: str | None = setting(
        None,
        "NAME",
        "How the step size changes.",
        _one_of("core.schedules:SCHEDULES"),
        notes="constant, linear, cosine, one_cycle or cycles.",
    )
    dropout: float | None = setting(
        None, "X", "The share of hidden units dropped.", _check_share, float
    )
    weight_decay: float | None = setting(
        None, "X", "Decoupled weight decay.", partial(check_number, zero=True), float
    )
    validation_fraction: float | None = setting(
        None,
        "X",
        "The share of rows held out to decide when to stop.",
        _check_share,
        float,
        notes="Each member holds out another fold. With 0, nothing stops early or is calibrated.",
    )
    n_members: int | None = setting(None, "N", "Networks in the ensemble.", check_count, int)
    time_limit: float | None = setting(
        None,
        "SECONDS",
        "The longest to train for.",
        check_number,
        float,
        scope="run",
        notes="In seconds, compiling aside.",
    )
    checkpoint: str | os.PathLike[str] | None = setting(
        None,
        "FILE",
        "Keep the run's state here, and go on from it.",
        _check_path,
        Path,
        scope="machine",
    )
    precision: str | None = setting(
        None, "NAME", "float32, float64 or bfloat16.", partial(check_choice, choices=PRECISIONS)
    )
    device: str = setting("cpu", "NAME", "cpu, or cuda for an NVIDIA GPU [cpu].", scope="machine")
    n_jobs: int | None = setting(
        None,
        "N",
        "Threads to use.",
        None,
        int,
        ("--threads", "--n-jobs"),
        "machine",
        "None is every core that the process may use.",
    )
    random_state: int | RandomState | None = setting(
        None,
        "N",
        "The random seed.",
        None,
        int,
        ("--seed", "--random-state"),
        "run",
        "The same seed and thread count give the same bits on the same CPU.",
    )
    verbose: int = setting(
        0, "", "Show progress on standard error.", _check_verbose, flags=(), scope="machine"
    )


@dataclass(repr=False, eq=False, kw_only=True)
class ClassifierSettings(Settings):
    class_weight: dict[Any, float] | str | None = setting(
        None,
        "WEIGHTS",
        "balanced, or LABEL=X,LABEL=X.",
        None,
        _parse_class_weight,
        scope="run",
        notes="Here, the second form is a dict.",
    )


@dataclass(repr=False, eq=False, kw_only=True)
class RegressorSettings(Settings):
    quantiles: float | Sequence[float] | None = setting(
        None,
        "Q,Q",
        "The levels of the quantile loss.",
        _check_several,
        listed(float, "0.05,0.5,0.95"),
        notes="They imply that loss.",
    )
    delta: float | None = setting(
        None,
        "X",
        "Where the huber loss turns linear.",
        check_number,
        float,
        notes="In the target's units; if unset, its deviation. It implies that loss.",
    )


SETTINGS = settings_of(ClassifierSettings) | settings_of(RegressorSettings)
RECIPE_SETTINGS = [name for name, row in SETTINGS.items() if not row.scope]
