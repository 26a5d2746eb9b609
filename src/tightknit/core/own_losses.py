"""User-defined losses, and looking up any loss by its name."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import scipy

from tightknit.core.arrays import Array, Floats, Namespace
from tightknit.core.calculus import derivative, evaluator, failing_term
from tightknit.core.formulas import formula_text, is_formula, parse, text_of
from tightknit.core.losses import LOSSES, TASK_LOSSES, Loss
from tightknit.core.terms import Term, apply, is_number, where
from tightknit.runtime.checks import check_choice
from tightknit.runtime.diagnostics import InputError, advice, option


class OwnLoss(Loss):
    """A user-defined loss: a formula in the network's output z and the target y.

    Each formula gets its own subclass, whose `name` is the formula's text. Under a sigmoid output
    the formula is rewritten in the logit s, so that log(1 - z) stays finite when z rounds to 1.
    """

    is_own = True
    functions: ClassVar[list[Callable[..., Array]]]  # the value and the first two derivatives

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.name, self.parameters)

    def value(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return self.functions[0](xp, u=u, y=y, p=p)

    def derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return self.functions[1](xp, u=u, y=y, p=p) + xp.zeros_like(u)

    def second_derivative(self, xp: Namespace, u: Array, y: Array, p: Array) -> Array:
        return self.functions[2](xp, u=u, y=y, p=p) + xp.zeros_like(u)

    def least(self, y: Floats) -> Floats:
        """Return the loss of a perfect prediction, which is assumed to be the minimum."""
        u = np.clip(scipy.special.logit(y), -40, 40) if self.output else y
        return np.nan_to_num(self.value(np, u, y, self.per_output(y.shape[-1])), posinf=0, neginf=0)

    def failing_operation(self, u: Array, y: Array) -> str | None:
        """Return the operation, such as "exp", that makes the loss or its slope not finite."""
        value, p = _parsed(self.name), self.per_output(y.shape[-1]).astype(y.dtype)
        terms = (failing_term(term, u=u, y=y, p=p) for term in (value, derivative(value, "u")))
        return next((term.op for term in terms if term is not None), None)

    def check_output(self, output: str) -> None:
        if output == "softmax":
            raise InputError(
                f"Your own loss is of one output, and softmax joins them. Give "
                f"{advice('output', 'sigmoid')}."
            )

    def standardised(self, centres: Floats, scales: Floats) -> Loss:
        """Return this loss for a network that predicts standardised targets.

        The network predicts (y - centre) / scale, while the formula still sees y's original units.
        The parameter p selects each output's centre and scale. The loss is also rescaled so that
        its slope is near 1, as the solvers expect.
        """
        pairs, picks = np.unique(np.c_[centres, scales], axis=0, return_inverse=True)
        (centre, scale), p = pairs[0].tolist(), Term("p")
        for i, pair in enumerate(pairs[1:].tolist(), 1):
            centre, scale = where(p >= i, pair[0], centre), where(p >= i, pair[1], scale)
        y = centres + 0.7 * scales
        slope = np.abs(scales * self.derivative(np, y + scales / 8, y, 0.0)).max()
        unit = 2.0 ** round(np.log2(4 * slope)) if 0 < slope < np.inf else 1.0
        term = parse(self.name, {name: Term(name) * scale + centre for name in "zy"}) / unit
        return loss_named(text_of(term))(tuple(picks.ravel().astype(float).tolist()))


@lru_cache(256)
def loss_named(name: str) -> type[Loss]:
    """Return the built-in loss class of this name, or else build one from a formula's text."""
    if built_in := (LOSSES | TASK_LOSSES).get(name):
        return built_in
    value = _parsed(name)
    second = derivative(first := derivative(value, "u"), "u")
    # 0 times infinity must be 0, as in y log(y / z) where y is 0.
    functions = [evaluator(term, zero_wins=True) for term in (value, first, second)]
    members = {"name": name, "functions": functions, "piecewise_linear": is_number(second, 0)}
    members["output"] = "sigmoid" if re.search(r"\bs\b", name) else None
    return type("OwnLoss", (OwnLoss,), members)


def _parsed(text: str) -> Any:
    return parse(text, {"s": (u := Term("u")), "z": u, "y": Term("y"), "p": Term("p")})


def check_loss(setting: str, given: Any, names: Any = LOSSES) -> str:
    """Validate a loss and return its name, which for a formula is its text."""
    if is_formula(given):
        return formula_text("loss", given, "zy")
    return check_choice(setting, given, names)


def make_loss(given: Any, settings: dict[Any, Any]) -> Loss:
    """Return the `Loss` for a name or formula, with its parameter (e.g. Huber's) from `settings`.

    If the output function in `settings` is "sigmoid", it is folded into a user-defined loss.
    Raise an error if `settings` sets a parameter that belongs to another loss.
    """
    kind = loss_named(name := check_loss("loss", given))
    if kind.is_own and settings.get("output") == "sigmoid":
        kind = loss_named(text_of(parse(name, {"z": apply("sigmoid", Term("s")), "y": Term("y")})))
    for other in LOSSES.values():
        if other.setting not in (None, kind.setting) and settings.get(other.setting) is not None:
            belongs = f"{option(str(other.setting))} belongs to {option('loss', other.name)}"
            raise InputError(f"{belongs}, and the loss is {name!r}.")
    return kind.checked(settings.get(kind.setting))


def _unpickled(name: str, parameters: tuple[float, ...]) -> Loss:
    return loss_named(name)(parameters)
