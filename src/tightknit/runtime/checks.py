"""Checks on settings, sizes and optional packages, with messages that say what is allowed."""

import math
from collections.abc import Iterable
from importlib.util import find_spec
from numbers import Integral, Real
from typing import Any, NoReturn

from tightknit.runtime.diagnostics import InputError, option, suggestion

# Input that exceeds these sizes is rejected before any memory is allocated for it.
LIMITS = {
    "columns": 10_000_000,
    "classes": 100_000,
    "categories in one column": 10_000_000,
    "parameters in one network": 1_000_000_000,
    "cells in a sparse table that is made dense": 250_000_000,
    "members": 1000,
    "steps in a horizon": 10_000,
    "numbers and labels in an autoencoder's row": 4000,
    "components": 1000,
    "operations in one formula": 2000,
    "values in one explanation": 500_000_000,
    "columns in a text file": 1_000_000,
    "bytes in one line or cell": 16_000_000,
    "levels of nesting": 100,
    "cells in a workbook's sheet": 50_000_000,
    "bytes in an unpacked workbook": 4_000_000_000,
}
_EXTRAS = {
    "gpu": ("torch", "array_api_compat"),
    "mlflow": ("mlflow", "pandas"),
    "mpi": ("mpi4py",),
    "onnx": ("onnx",),
    "report": ("jinja2", "matplotlib"),
    "serve": ("starlette", "uvicorn", "prometheus_client"),
    "shap": ("shap",),
    "text": ("huggingface_hub", "onnxruntime", "tokenizers"),
}


def refuse_setting(setting: str, rule: str, value: Any, advice: str = "") -> NoReturn:
    """Raise an `InputError` with the message "<setting> must <rule>; got <value>.<advice>".

    `setting` is the setting's name, or a phrase that ends in it, such as "each of quantiles".
    """
    phrase, space, name = setting.rpartition(" ")
    raise InputError(f"{phrase}{space}{option(name)} must {rule}; got {value!r}.{advice}")


def check_choice(setting: str, value: Any, choices: Iterable[str]) -> str:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        rule = f"be one of {', '.join(choices)}"
        refuse_setting(setting, rule, value, suggestion(value, choices))
    return value


def check_count(setting: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        refuse_setting(setting, f"be a whole number of at least {least}", value)
    return int(value)


def check_number(setting: str, value: Any, *, zero: bool = False, below: float = math.inf) -> float:
    """Return `value` as a float, checking that 0 < value < `below`. `zero` also allows 0."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < below or (zero and number == 0)):
        lower = "of at least 0" if zero else "above 0"
        upper = "" if below == math.inf else f" and below {below:g}"
        refuse_setting(setting, f"be a finite number {lower}{upper}", value)
    return number


def check_flag(setting: str, value: Any) -> bool:
    if isinstance(value, str) or value not in (True, False):
        refuse_setting(setting, "be True or False", value)
    return bool(value)


def check_limit(things: str, count: int, advice: str = "") -> None:
    """Raise an error if `count` exceeds `LIMITS[things]`."""
    if count > LIMITS[things]:
        raise InputError(
            f"There are {count:,} {things}, and the limit is {LIMITS[things]:,}. {advice}".rstrip()
        )


def refuse_past_limit(place: str, things: str) -> NoReturn:
    """Raise an error which says that the input named `place` exceeds `LIMITS[things]`.

    This is for input whose full size has not been counted.
    """
    raise ValueError(f"{place} is past the limit of {LIMITS[things]:,} {things}.")


def require(extra: str, user: str = "This") -> None:
    """Raise an error that says what to install if the optional pip extra `extra` is missing.

    `user` names the feature that needs it, for the message.
    """
    for package in _EXTRAS[extra]:
        if find_spec(package) is None:
            raise ModuleNotFoundError(f'{user} needs {package}: pip install "tightknit[{extra}]"')
