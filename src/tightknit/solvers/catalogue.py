"""From a solver's name and options to the solver, refusing any option that it would ignore."""

from dataclasses import fields
from typing import Any

from tightknit.core.schedules import SCHEDULES
from tightknit.core.updates import RULES
from tightknit.runtime.checks import check_choice, check_count, check_number
from tightknit.runtime.diagnostics import InputError, Option, suggestion
from tightknit.solvers.descent import Descent
from tightknit.solvers.lbfgs import Lbfgs
from tightknit.solvers.marquardt import Marquardt
from tightknit.solvers.minibatch import MiniBatch
from tightknit.solvers.newton import Newton
from tightknit.solvers.solver import Solver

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


def check_options(name: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options that are set, checked."""
    accepted = OPTIONS[check_choice("solver", name, OPTIONS)]
    checked = {option: value for option, value in options.items() if value is not None}
    for option, value in checked.items():
        if option == "schedule":
            check_choice(option, value, SCHEDULES)
        elif option in ("batch_size", "memory"):
            checked[option] = check_count(option, value)
        elif option in ("learning_rate", "damping"):
            checked[option] = check_number(option, value)
        elif option == "sample_fraction":
            checked[option] = 1.0 if value == 1 else check_number(option, value, below=1)
        elif option == "dropout":
            checked[option] = check_number(option, value, zero=True, below=1)
        elif option in ("weight_decay", "tolerance"):
            checked[option] = check_number(option, value, zero=True)
    # Asking for none of something is no request that a solver could fail to meet.
    for option in ("dropout", "weight_decay"):
        if option not in accepted and checked.get(option) == 0:
            del checked[option]
    for option in [option for option in checked if option not in accepted]:
        takers = [other for other, theirs in OPTIONS.items() if option in theirs]
        taker = "adam" if "adam" in takers else next(iter(takers), None)
        remedy = [" Use ", Option("solver", taker), ", or leave it unset."] if taker else []
        refusal = Option("solver", name), " takes no ", Option(option), "."
        raise InputError(*refusal, *remedy or [suggestion(option, accepted)])
    return checked


def make_solver(name: Any, n_epochs: int, seed: int, options: dict[str, Any]) -> Solver:
    options = check_options(name, options)
    if name == "gd":
        needs = "Under ", Option("solver", name), ", "
        if "learning_rate" not in options and options.get("schedule", "constant") != "constant":
            raise InputError(*needs, "a schedule needs a ", Option("learning_rate"), ".")
        if "learning_rate" not in options and options.get("weight_decay"):
            remedy = " needs a ", Option("learning_rate"), "; or use ", Option("C"), "."
            raise InputError(*needs, Option("weight_decay"), *remedy)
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
    defaults = {
        "learning_rate": kind.learning_rate,
        "weight_decay": kind.weight_decay,
        "batch_size": _BATCH_SIZE,
    }
    return MiniBatch(rule, n_epochs=n_epochs, seed=seed, **{**defaults, **options})
