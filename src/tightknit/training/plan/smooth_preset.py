"""The ensemble of the `smooth` preset: small networks, weighted by their marginal likelihoods."""

from dataclasses import replace

import numpy as np

from tightknit.model.recipe import Variant
from tightknit.model.settings import Settings, model_settings
from tightknit.training.plan.profile import Profile

_SQUARE = "s + s * s / 2"
# Sine waves that a second layer multiplies together suit most smooth functions.
_SHAPES = [
    Variant((16, 6), ("sin(s)", "exp"), gp_init=True),
    Variant((16, 8), ("sin(s)", _SQUARE), gp_init=False),
    Variant((16, 8), ("silu", _SQUARE), gp_init=False),
    Variant((16, 8), ("sin(s)", _SQUARE), gp_init=True),
    Variant((16, 6), ("sin(s)", "exp"), gp_init=False),
    Variant((32,), "silu", gp_init=False),
    Variant((16, 8), ("sin(s)", "silu"), gp_init=True),
    Variant((32,), "silu", gp_init=True),
]


def smooth_variants(given: Settings, table: Profile) -> tuple[Variant, ...]:
    """Return the hidden widths, activations and initialiser of each member of the ensemble.

    Unless the user gave `hidden`, each of several targets gets its own members, and so its own
    noise and length scales.
    """
    growth = float(np.clip((table.n_rows / 300) ** 0.2, 1, 2))
    widest = max(4, 1500 // (1 + table.n_columns))  # A step's cost is the cube of the parameters.
    variants = []
    for number in range(given.n_members or round(8 / growth**1.5)):
        shape = _SHAPES[number % len(_SHAPES)]
        hidden = tuple(min(round(growth * width), widest) for width in shape.hidden or ())
        if isinstance(given.activation, tuple):
            hidden = hidden[:1] * len(given.activation)
        activation = shape.activation if given.hidden is None else "silu"
        shape = replace(shape, hidden=hidden, activation=activation)
        variants.append(shape.without(model_settings(given)))
    if given.hidden is not None or table.n_targets < 2:
        return tuple(variants)
    return tuple(replace(v, target=target) for target in range(table.n_targets) for v in variants)
