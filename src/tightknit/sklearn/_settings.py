"""Validation of the drop-in estimators' parameters against the values scikit-learn allows."""

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

Rule = tuple[str, Callable[[Any], Any]]  # what the value must be, and the test for that


class InvalidParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value."""


def _one_of(*names: str) -> Rule:
    return f"a str among {set(names)}", lambda value: isinstance(value, str) and value in names


def _real(interval: str, holds: Callable[[Any], bool]) -> Rule:
    return f"a float in the range {interval}", lambda v: isinstance(v, Real) and holds(v)


def _either(first: Rule, second: Rule) -> Rule:
    return f"{first[0]} or {second[0]}", lambda value: first[1](value) or second[1](value)


def _is_seed(value: Any) -> bool:
    is_number = isinstance(value, Integral) and 0 <= int(value) < 2**32
    return is_number or value is None or isinstance(value, np.random.RandomState)


_COUNT: Rule = "an int in the range [1, inf)", lambda v: isinstance(v, Integral) and int(v) >= 1
_LEVEL: Rule = "an int of at least 0", lambda v: isinstance(v, Integral) and int(v) >= 0
_FLAG: Rule = "a bool", lambda value: isinstance(value, bool | np.bool_)
_LISTED: Rule = "an array-like", lambda v: hasattr(v, "__len__") and not np.isscalar(v)
_NOT_NEGATIVE = _real("[0.0, inf)", lambda value: 0 <= value < math.inf)
_POSITIVE = _real("(0.0, inf)", lambda value: 0 < value < math.inf)
_FRACTION = _real("[0.0, 1.0)", lambda value: 0 <= value < 1)

_RULES: dict[str, Rule] = {
    "hidden_layer_sizes": _either(_LISTED, _COUNT),
    "activation": _one_of("identity", "logistic", "tanh", "relu"),
    "solver": _one_of("lbfgs", "sgd", "adam"),
    "batch_size": _either(_one_of("auto"), _COUNT),
    "learning_rate": _one_of("constant", "invscaling", "adaptive"),
    "random_state": ("an int in the range [0, 4294967295], a RandomState or None", _is_seed),
    "verbose": _either(_FLAG, _LEVEL),
    "momentum": _real("[0.0, 1.0]", lambda value: 0 <= value <= 1),
    "n_iter_no_change": _either(_COUNT, ("inf", lambda v: isinstance(v, Real) and v == math.inf)),
    **dict.fromkeys(("alpha", "power_t", "tol"), _NOT_NEGATIVE),
    **dict.fromkeys(("learning_rate_init", "epsilon"), _POSITIVE),
    **dict.fromkeys(("max_iter", "max_fun"), _COUNT),
    **dict.fromkeys(("shuffle", "warm_start", "nesterovs_momentum", "early_stopping"), _FLAG),
    **dict.fromkeys(("validation_fraction", "beta_1", "beta_2"), _FRACTION),
}


def check_parameters(mlp: Any, losses: tuple[str, ...]) -> None:
    for name, (wanted, holds) in (*_RULES.items(), ("loss", _one_of(*losses))):
        if not holds(value := getattr(mlp, name)):
            raise InvalidParameterError(
                f"The {name!r} parameter of {type(mlp).__name__} must be {wanted}. "
                f"Got {value!r} instead."
            )


def hidden_widths(sizes: Any) -> list[int]:
    widths = list(sizes) if hasattr(sizes, "__iter__") else [sizes]
    if np.any(np.array(widths) <= 0):
        raise ValueError(f"hidden_layer_sizes must be > 0, got {widths}.")
    if not all(isinstance(width, Integral) for width in widths):
        raise TypeError(f"hidden_layer_sizes must hold whole numbers, got {widths}.")
    return widths
