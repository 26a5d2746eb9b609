"""The settings of `smooth`: small networks of several shapes, among which the evidence chooses."""

from typing import Any

import numpy as np

from tightknit.encoding.block import STRAIGHT, EncoderConfig
from tightknit.runtime.diagnostics import InputError, option
from tightknit.training.plan.profile import Profile

# Waves that a second layer multiplies suit most smooth functions. Each has whether it is piloted.
_SQUARE = "s + s * s / 2"
_SHAPES: list[tuple[tuple[int, ...], Any, bool]] = [
    ((16, 6), ("sin(s)", "exp"), True),
    ((16, 8), ("sin(s)", _SQUARE), False),
    ((16, 8), ("silu", _SQUARE), False),
    ((16, 8), ("sin(s)", _SQUARE), True),
    ((16, 6), ("sin(s)", "exp"), False),
    ((32,), "silu", False),
    ((16, 8), ("sin(s)", "silu"), True),
    ((32,), "silu", True),
]
BY_EVIDENCE = {"by_evidence": True, "validation_fraction": 0.0, "refit": False, "calibrated": False}


def suits_evidence(chosen: dict[str, Any], table: Profile) -> bool:
    """Of standardised targets by least squares, which is what the evidence is worked out for."""
    is_least_squares = (chosen["loss"], chosen["output"]) == ("squared", "identity")
    return is_least_squares and not (table.n_classes or table.has_groups)


def smooth_choices(given: dict[str, Any], chosen: dict[str, Any], table: Profile) -> dict[str, Any]:
    """`chosen` has what the user gave, with the loss and the output."""
    smooth = option("preset", "smooth")
    if not suits_evidence(chosen, table):
        raise InputError(
            f"{smooth} is for regression under the squared loss, with no output function or groups."
        )
    allowed = {"solver": "lm", "precision": "float64", "validation_fraction": 0}
    for name in (*allowed, "C", "time_column", "text_model"):
        if given.get(name) not in (None, allowed.get(name)):
            raise InputError(
                f"{smooth} takes no {option(name, given[name])}. It trains on all the rows, by "
                "Levenberg-Marquardt in float64, and the evidence sets its penalties."
            )
    growth = float(np.clip((table.n_rows / 300) ** 0.2, 1, 2))
    widest = max(4, 1500 // (1 + table.n_columns))  # A step's cost is the cube of the parameters.
    n_members = given.get("n_members", round(8 / growth**1.5))
    variants = []
    for number in range(n_members):
        widths, activation, is_piloted = _SHAPES[number % len(_SHAPES)]
        hidden = tuple(min(round(growth * width), widest) for width in widths)
        if "hidden" in given:
            activation = "silu"
        variant = {"hidden": hidden, "activation": activation, "piloted": is_piloted}
        if "activation" in given and np.ndim(given["activation"]):
            variant["hidden"] = hidden[:1] * len(given["activation"])
        variants.append({key: value for key, value in variant.items() if key not in given})
    style = EncoderConfig(
        knee=STRAIGHT if given.get("hidden") == () else 3.0, exposure=table.exposure
    )
    preset = BY_EVIDENCE | variants[0]
    preset |= {"epochs": 200, "n_members": n_members, "variants": tuple(variants), "style": style}
    preset |= {"directions": table.directions}
    return preset | chosen | {"solver": "lm", "scouting": 0.0}
