"""Building a solver from its name and options, and rejecting options that it would ignore."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

from tightknit.core.schedules import SCHEDULES
from tightknit.core.updates import RULES
from tightknit.runtime.checks import check_choice, check_count, check_number
from tightknit.runtime.diagnostics import InputError, advice, option, suggestion
from tightknit.solvers.descent import Descent
from tightknit.solvers.driver import Solver
from tightknit.solvers.lbfgs import Lbfgs
from tightknit.solvers.marquardt import Marquardt
from tightknit.solvers.minibatch import MiniBatch
from tightknit.solvers.newton import Newton

_STEP_OPTIONS = ("learning_rate", "schedule", "weight_decay")
OPTIONS: dict[str, tuple[str, ...]] = {
    "gd": (*_STEP_OPTIONS, "tolerance"),
    **{
        name: (*_STEP_OPTIONS, "batch_size", "dropout", *(field.name for field in fields(rule)))
        for name, rule in RULES.items()
    },
    "lbfgs": ("memory", "tolerance"),
    "newton": ("sample_fraction", "damping", "tolerance"),
    "lm": ("damping", "tolerance"),
}
_BATCH_SIZE = 256
# The update rules check their own options.
_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "schedule": partial(check_choice, choices=SCHEDULES),
    "dropout": partial(check_number, zero=True, below=1),
    "sample_fraction": lambda key, value: 1.0 if value == 1 else check_number(key, value, below=1),
    **dict.fromkeys(("batch_size", "memory"), check_count),
    "learning_rate": lambda key, value: value if callable(value) else check_number(key, value),
    "damping": check_number,
    **dict.fromkeys(("weight_decay", "tolerance"), partial(check_number, zero=True)),
}


def check_options(name: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Return the options that are not None, and raise an error if the solver cannot use one.

    Any solver accepts a dropout or a weight decay of 0. The values are validated, except for those
    of an update rule's own options, which the rule checks.
    """
    accepted, checked = OPTIONS[check_choice("solver", name, OPTIONS)], {}
    for key, given in options.items():
        value = _CHECKS[key](key, given) if key in _CHECKS and given is not None else given
        if key in accepted and value is not None:
            checked[key] = value
        # Zero dropout or weight decay is accepted by every solver, since it asks for nothing.
        elif value is not None and not (key in ("dropout", "weight_decay") and value == 0):
            taker = next((other for other in ("adam", *OPTIONS) if key in OPTIONS[other]), None)
            remedy = taker and f" Use {advice('solver', taker)}, or leave it unset."
            refusal = f"{option('solver', name)} takes no {option(key)}."
            raise InputError(refusal + (remedy or suggestion(key, accepted)))
    return checked


def make_solver(name: Any, n_epochs: int, seed: int, options: dict[str, Any]) -> Solver:
    options = check_options(name, options)
    if name == "gd":
        under, needs = f"Under {option('solver', name)},", f"needs a {option('learning_rate')}"
        if "learning_rate" not in options and options.get("schedule", "constant") != "constant":
            raise InputError(f"{under} a schedule {needs}.")
        if "learning_rate" not in options and options.get("weight_decay"):
            raise InputError(f"{under} {option('weight_decay')} {needs}; or use {option('C')}.")
        return Descent(n_epochs=n_epochs, **options)
    if name == "lbfgs":
        return Lbfgs(**options)
    if name == "newton":
        return Newton(seed=seed, **options)
    if name == "lm":
        return Marquardt(**options)
    kind = RULES[name]
    rule = kind(**{f.name: options.pop(f.name) for f in fields(kind) if f.name in options})
    if getattr(rule, "nesterov", False) and not getattr(rule, "momentum", 0):
        raise ValueError("nesterov needs a momentum above 0.")
    defaults = {"learning_rate": kind.learning_rate, "weight_decay": kind.weight_decay}
    options = {"batch_size": _BATCH_SIZE} | defaults | options
    return MiniBatch(rule, n_epochs=n_epochs, seed=seed, **options)
