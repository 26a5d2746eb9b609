"""The settings that every estimator has.

Each field defines a keyword argument, its validation, its command-line flag and its help text. Its
`scope` says how it is saved. A setting with no scope is a hyperparameter of the model, one with the
scope "run" is saved beside the model, and one with the scope "machine" is not saved. A task adds
its own settings in a subclass.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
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
from tightknit.tables.rules import (
    DATE_FORMAT,
    DATE_ORDER,
    DECIMAL,
    IGNORE,
    MISSING_WORDS,
    GivenFormats,
    Words,
)

if TYPE_CHECKING:
    from numpy.random import RandomState

Formula = str | Callable[..., Any]  # a name, a function, or its text

PRESETS = ("plain", "fast", "default", "best", "smooth")


def _one_of(table: str) -> Callable[[str, Any], str]:
    """Return a validator that accepts only the names in `table`, given as "module:NAME".

    The module is imported only when the validator runs, since it needs NumPy.
    """
    return lambda name, value: check_choice(name, value, resolve_name(f"tightknit.{table}"))


def check_several(name: str, value: Any) -> Any:
    """Return a sequence as a tuple, and anything else as it is. The items are not checked."""
    import numpy as np

    return tuple(np.ravel(value).tolist()) if np.ndim(value) else value


def _check_activation(name: str, value: Any) -> Any:
    from tightknit.core.activations import check_activation

    if isinstance(value := check_several(name, value), tuple) and name != "output":
        return tuple(check_activation(name, each) for each in value)
    return check_activation(name, value)


def _check_loss(name: str, value: Any) -> Any:
    """Return a custom loss as the text of its formula, and any other value unchanged.

    The name of a built-in loss is validated later, by the task.
    """
    from tightknit.core.formulas import formula_text, is_formula

    return formula_text(name, value, "zy") if is_formula(value) else value


def _check_metric(name: str, value: Any) -> Any:
    if not (isinstance(value, str) or callable(value)):
        refuse_setting(name, "be a score's name, a function or a scikit-learn scorer", value)
    return value


def check_hidden(name: str, value: Any) -> tuple[int, ...]:
    import numpy as np

    widths: Any = [value] if isinstance(value, Integral) else value
    if np.ndim(widths) != 1:
        refuse_setting(name, "list the layers' widths, as in (256, 256)", value)
    return tuple(check_count("each width in hidden", width) for width in widths)


def check_kinds(name: str, value: Any) -> dict[Any, str]:
    from tightknit.tables.kinds import KINDS

    if not isinstance(value, Mapping):
        refuse_setting(name, "be a dict, such as {'zip': 'category'}", value)
    return {key: check_choice(f"each of {name}", value[key], [*KINDS, IGNORE]) for key in value}


def check_column(name: str, value: Any) -> str | int:
    if isinstance(value, bool) or not isinstance(value, str | Integral):
        refuse_setting(name, "be a column's name, or its position in an array", value)
    return value if isinstance(value, str) else int(value)


def _check_monotone(name: str, value: Any) -> dict[str | int, int]:
    if not (isinstance(value, Mapping) and all(sign in (-1, 0, 1) for sign in value.values())):
        refuse_setting(name, "be a dict of 1 and -1, such as {'age': -1, 'power': 1}", value)
    return {check_column(f"each key of {name}", key): int(value[key]) for key in value}


def _check_text_model(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or value == "":
        refuse_setting(name, "be a name on Hugging Face, or a folder", value)
    return str(os.fspath(value))


def _check_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or value == "":
        refuse_setting(name, "be a file's path", value)
    return Path(value)


def _check_verbose(name: str, value: Any) -> Any:
    return value is True or (value and check_count(name, value))


def _parse_hidden(text: str) -> tuple[int, ...]:
    return () if text.lower() == "none" else listed(int, "256,256, or none")(text)


def _parse_activation(text: str) -> str | tuple[str, ...]:
    """Split a flag into one activation for each layer, unless it is a formula with brackets."""
    return listed(str, "relu,tanh")(text) if "," in text and "(" not in text else text


_check_preset = partial(check_choice, choices=PRESETS)
_check_precision = partial(check_choice, choices=("float32", "float64", "bfloat16"))
_check_solver = _one_of("solvers.catalogue:OPTIONS")
_check_schedule = _one_of("core.schedules:SCHEDULES")
_check_share = partial(check_number, zero=True, below=1)


# fmt: off
@dataclass(repr=False, eq=False, kw_only=True)
class Settings:
    """The settings that all estimators share. None lets the preset choose."""

    preset: str = setting(
        "default", "NAME", "plain, fast, default, best, or smooth for regression.", _check_preset)
    hidden: int | Sequence[int] | None = setting(
        None, "N,N", "The hidden layers' widths, or none.", check_hidden, _parse_hidden)
    activation: Formula | Sequence[Formula] | None = setting(
        None, "NAME", "One for all layers, or one each.", _check_activation, _parse_activation)
    output: Formula | None = setting(None, "NAME", "The output's activation.", _check_activation)
    bias: bool = setting(True, "", "Whether layers have biases.", check_flag, bool)
    loss: Formula | None = setting(None, "NAME", "The loss to minimise.", _check_loss)
    solver: str | None = setting(None, "NAME", "Such as adamw, lbfgs or lm.", _check_solver)
    C: float | None = setting(
        None, "X", "The loss's weight against the L2 penalty.", check_number, float, ("-C", "--C"))
    epochs: int | None = setting(None, "N", "The most passes over the rows.", check_count, int)
    batch_size: int | None = setting(None, "N", "Rows in each step.", check_count, int)
    learning_rate: float | None = setting(None, "X", "The step size.", check_number, float)
    schedule: str | None = setting(None, "NAME", "How the step size changes.", _check_schedule)
    dropout: float | None = setting(None, "X", "The share of units dropped.", _check_share, float)
    weight_decay: float | None = setting(
        None, "X", "Decoupled weight decay.", partial(check_number, zero=True), float)
    validation_fraction: float | None = setting(
        None, "X", "The share of rows held out to decide when to stop.", _check_share, float)
    n_members: int | None = setting(None, "N", "Networks in the ensemble.", check_count, int)
    metric: str | Callable[..., Any] | None = setting(
        None, "NAME", "The score to aim for, such as auc, f1 or mae.", _check_metric)
    monotone: Mapping[Any, int] | None = setting(
        None, "", "Columns with which the prediction only rises (1) or falls (-1).",
        _check_monotone, flags=())
    time_column: str | int | None = setting(
        None, "COLUMN", "When each row happened, if the model is for later rows.", check_column)
    text_model: str | os.PathLike[str] | None = setting(
        None, "NAME", "A pretrained encoder for text: its name on Hugging Face, or its folder.",
        _check_text_model)
    n_components: int | None = setting(
        None, "N", "How many numbers transform gives for a row.", check_count, int, scope="run")
    known_entities: bool = setting(
        False, "", "Whether the model is for the entities in the table, and not for new ones.",
        check_flag, bool, scope="run")
    kinds: Mapping[Any, str] | None = setting(
        None, "", "Some columns' kinds, in place of the guess.", check_kinds, flags=(), scope="run")
    decimal: GivenFormats = setting(None, *DECIMAL._replace(scope="run"))
    date_order: GivenFormats = setting(None, *DATE_ORDER._replace(scope="run"))
    date_format: GivenFormats = setting(None, *DATE_FORMAT._replace(scope="run"))
    missing: Words = setting(None, *MISSING_WORDS._replace(scope="run"))
    time_limit: float | None = setting(
        None, "SECONDS", "The most seconds to train for.", check_number, float, scope="run")
    warm_start: bool = setting(
        False, "", "Begin fit from the fitted weights.", check_flag, flags=(), scope="run")
    checkpoint: str | os.PathLike[str] | None = setting(
        None, "FILE", "Save the run's state here, and resume from it.", _check_path, Path,
        scope="machine")
    precision: str | None = setting(None, "NAME", "float32, float64 or bfloat16.", _check_precision)
    device: str = setting("cpu", "NAME", "cpu, or cuda for an NVIDIA GPU.", scope="machine")
    n_jobs: int | None = setting(
        None, "N", "Threads to use.", None, int, ("--threads", "--n-jobs"), "machine")
    random_state: int | RandomState | None = setting(
        None, "N", "The random seed.", None, int, ("--seed", "--random-state"), "run")
    verbose: int = setting(0, "", "Show progress.", _check_verbose, flags=(), scope="machine")
# fmt: on


def shared_setting(name: str) -> Any:
    """Return a field of `Settings` again, for a dataclass that has only some of them."""
    return setting(getattr(Settings, name), *settings_of(Settings)[name])


def shared_settings(given: Any) -> Settings:
    """Return a `Settings` with those of its values that another dataclass of settings has too."""
    return Settings(
        **{name: vars(given)[name] for name in vars(given).keys() & settings_of(Settings)}
    )


def model_setting_names(kind: type[Any]) -> list[str]:
    """Return the names of the model's hyperparameters, which are the keys of `settings_`."""
    return [name for name, row in settings_of(kind).items() if not row.scope]


def model_settings(settings: Settings) -> dict[str, Any]:
    """Return the model's hyperparameters that are not None in `settings`, by name."""
    values = ((name, getattr(settings, name)) for name in model_setting_names(type(settings)))
    return {name: value for name, value in values if value is not None}
