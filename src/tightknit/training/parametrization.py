"""Where each kind of parameter starts, and how fast it learns."""

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tightknit.core.architecture import Architecture, Key, Role
from tightknit.core.backend import Factors

BETAS = 0.9, 0.95

_FACTORS: dict[Role, Factors] = {
    "bias": Factors(1, shrinkage=0),
    "scale": Factors(50, shrinkage=0),  # fast enough to switch a useless column off
    "mix": Factors(3, shrinkage=0),
    "curves": Factors(6, shrinkage=2),
    "levels": Factors(3),
}
_DEVIATIONS: dict[Role, float] = {"curves": 0.2, "levels": 0.1}
_USUAL_INPUTS = 128


def initial_theta(
    architecture: Architecture,
    constant: NDArray[np.float64],
    generator: np.random.Generator,
    dtype: DTypeLike = float,
) -> NDArray[np.floating]:
    """Random hidden layers, under a last layer whose scores are close to `constant`."""
    theta = architecture.random_theta(generator, dtype)
    views, last = architecture.views(theta), architecture.n_layers - 1
    for (role, _), view in views.items():
        if role in ("scale", "mix"):
            view[:] = 1
        elif role in _DEVIATIONS:
            view[:] = generator.normal(scale=_DEVIATIONS[role], size=view.shape)
    views["weights", last] *= 0.1
    if architecture.bias:
        views["bias", last][:] = constant
    return theta


def step_factors(architecture: Architecture, density: float = 1.0) -> dict[Key, Factors]:
    """Adam moves every weight about as far, so a layer with more inputs takes smaller steps.

    `density` is the share of the features that a row holds: 1, unless they are sparse.
    """
    n_inputs = [architecture.widths[0] * density, *architecture.widths[1:]]
    return {
        (role, layer): _FACTORS.get(role, Factors((_USUAL_INPUTS / n_inputs[layer]) ** 0.5))
        for role, layer in architecture.parts
    }
