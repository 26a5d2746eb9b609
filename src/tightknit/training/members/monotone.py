"""Directions, kept by the signs of the parameters.

Each unit rises with the directed columns, falls with them, or does not see them. A weight from a
unit that sees them has the sign that keeps this so. With ReLU, the rising units bend a curve up and
the falling ones bend it down.
"""

from dataclasses import dataclass

import numpy as np

from tightknit.core.activations import ACTIVATIONS, activation_named
from tightknit.core.architecture import Architecture
from tightknit.core.arrays import Floats
from tightknit.core.formulas import is_formula
from tightknit.core.problem import Vector
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import Numbers
from tightknit.model.decoder import Decoder
from tightknit.model.recipe import Recipe
from tightknit.model.task import Classification
from tightknit.runtime.diagnostics import InputError, option
from tightknit.solvers.catalogue import OPTIONS

_UNITS = 1, 0, -1, 0  # repeated across a hidden layer
_FREE = 1e30
_FIRST_SIZE = 0.3  # of a weight with a sign. These add up, where free ones cancel.


def check_directions(recipe: Recipe, decoder: Decoder) -> None:
    """Refuses what could break the guarantee."""
    task, cause = decoder.task, ""
    names = [
        recipe.output,
        *(() if recipe.enriched or not recipe.hidden else np.ravel(recipe.activation)),
    ]
    bent = [
        str(name) for name in names if name in ACTIVATIONS and activation_named(name).slopes[0] < 0
    ]
    if isinstance(task, Classification) and not (task.multilabel or decoder.is_binary):
        cause = f"{len(task.classes)} classes, which have no order. Use two, or regression"
    elif "batch_size" not in OPTIONS[recipe.solver]:
        cause = f"{option('solver', recipe.solver)}. Use a mini-batch solver, such as adamw"
    elif recipe.output == "softmax" and not decoder.is_binary:
        cause = f"{option('output', 'softmax')}, where one output rises only as another falls"
    elif any(map(is_formula, [recipe.output, *np.ravel(recipe.activation)])):
        cause = "a formula of your own, which cannot be proved to rise. Use relu or tanh"
    elif bent:
        cause = f"{bent[0]}, which falls before it rises. Use relu or tanh"
    if cause:
        raise InputError(f"{option('monotone')} cannot be guaranteed with {cause}.")


@dataclass(frozen=True)
class Directions:
    """Signs, with 0 for free. Numbers come first among the direct inputs, and among the curves."""

    numbers: Floats
    curves: Floats
    outputs: Floats

    @classmethod
    def of(cls, recipe: Recipe, encoder: Encoder, decoder: Decoder) -> "Directions | None":
        if not (recipe.directions and (block := encoder.block(Numbers))):
            return None
        numbers = np.array([recipe.directions.get(i, 0.0) for i in encoder.schema.numeric])
        outputs = np.ones(decoder.task.n_outputs(decoder.loss))
        if decoder.is_binary:
            outputs[:-1] = -1
        return cls(numbers, numbers[list(block.knots)], outputs)

    def are_wrong(self, slopes: Floats) -> np.ndarray:
        """Marks those of a linear model's slopes, (direct inputs, outputs), that break one."""
        signs = np.pad(self.numbers, (0, len(slopes) - len(self.numbers)))
        return slopes * np.outer(signs, self.outputs) < 0

    def bounds(self, architecture: Architecture) -> tuple[Vector, Vector]:
        """The lowest and the highest theta."""
        flat = tuple(np.full(architecture.n_parameters, end) for end in (-_FREE, _FREE))
        low, high = map(architecture.views, flat)
        curves = np.repeat(self.curves, architecture.embeddings.curve_width)
        inputs = np.zeros(architecture.widths[0])
        inputs[: len(self.numbers)] = self.numbers
        inputs[architecture.n_direct :][: len(curves)] = curves
        if architecture.scaled:
            low["scale", 0][:, inputs != 0] = 0
        if len(curves):  # Their parameters are their rises.
            low["curves", 0][:, np.flatnonzero(curves)] = 0
        signs = [inputs, *(np.resize(_UNITS, n) for n in architecture.widths[1:-1]), self.outputs]
        for layer in range(architecture.n_layers):
            products, is_bound = np.outer(*signs[layer : layer + 2]), signs[layer][:, None] != 0
            low["weights", layer][is_bound & (products >= 0)] = 0
            high["weights", layer][is_bound & (products <= 0)] = 0
            if ("mix", layer) in low:  # so that 1 + mix * (slope - 1) is never negative
                least, most = activation_named(architecture.activations[layer]).slopes
                is_directed = signs[layer + 1] != 0
                high["mix", layer][:, is_directed] = 1 / (1 - least)
                low["mix", layer][:, is_directed] = -1 / (most - 1) if most > 1 else -_FREE
        return flat[0], flat[1]

    def first_theta(self, architecture: Architecture, theta: Vector) -> Vector:
        """A random one, turned to lie within the bounds."""
        low, high = self.bounds(architecture)
        is_random = {key: float(key[0] in ("weights", "curves")) for key in architecture.parts}
        signs = ((low == 0) * 1.0 - (high == 0)) * architecture.spread(is_random)
        turned = np.where(signs, _FIRST_SIZE * signs * np.abs(theta), theta)
        return np.asarray(np.clip(turned, low, high), theta.dtype)
