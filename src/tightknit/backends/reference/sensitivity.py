"""A network's derivatives with respect to its inputs, in NumPy."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from tightknit.core.activations import activation_named
from tightknit.core.architecture import Architecture, Key
from tightknit.core.arrays import Floats

Parameters = dict[Key, NDArray[Any]]


def scores_jacobian(architecture: Architecture, p: Parameters, features: Floats) -> Floats:
    """Return the Jacobian of the last pre-activations with respect to the embedded inputs.

    Those are the first layer's inputs after the embeddings, but before the learned scales. `p`
    holds the parameter arrays. The result has the shape (rows, outputs, inputs).
    """
    weights = p["weights", 0] * p["scale", 0].T if architecture.scaled else p["weights", 0]
    sums = embedded(architecture, p, features) @ weights + p.get(("bias", 0), 0.0)
    units = np.eye(architecture.widths[-1])[:, None].repeat(len(features), axis=1)
    return np.asarray(backpropagated(architecture, p, sums, units) @ weights.T).swapaxes(0, 1)


def through_output(output: str, scores: Floats, jacobian: Floats) -> Floats:
    """Convert a Jacobian of the last pre-activations into a Jacobian of the outputs."""
    if output == "softmax":
        z = scipy.special.softmax(scores, axis=1)[:, :, None]
        return np.asarray(z * (jacobian - np.sum(z * jacobian, axis=1, keepdims=True)))
    function = activation_named(output)
    slopes = function.derivative(np, scores, function.value(np, scores))
    return np.asarray(slopes[:, :, None] * jacobian)


def curve_slopes(architecture: Architecture, p: Parameters, positions: Floats, side: int) -> Floats:
    """Return the slope of each piecewise-linear numeric embedding at the given positions.

    A position is a fractional knot index. At a knot, `side` chooses the slope to the left (-1) or
    to the right (+1). The result has the shape (rows, features, embedding width).
    """
    embeddings = architecture.embeddings
    table = embeddings.basis @ p["curves", 0]
    rises = np.diff(table, axis=0).reshape(-1, embeddings.n_curves, embeddings.curve_width)
    gaps = np.clip(np.floor(positions + side * 1e-9), 0, len(rises) - 1).astype(np.intp)
    return np.asarray(rises[gaps, np.arange(embeddings.n_curves)])


def embedded(architecture: Architecture, p: Parameters, features: Any) -> Any:
    """Return the first layer's inputs, after the embeddings but before the learned scales."""
    if not architecture.lookups:
        return features
    pieces = [features[:, : architecture.n_direct]]
    for role, span, _, width in architecture.lookups:
        positions = features[:, span]
        if role == "levels":
            values = p[role, 0][positions.astype(np.intp)]
        else:
            basis, curves = architecture.embeddings.basis, np.arange(positions.shape[1])
            table = (basis @ p[role, 0]).reshape(len(basis), -1, width).astype(features.dtype)
            knots = np.minimum(positions.astype(np.intp), len(basis) - 2)
            below, above = table[knots, curves], table[knots + 1, curves]
            shares = (positions - knots)[:, :, None].astype(features.dtype)
            values = below + shares * (above - below)
        pieces.append(values.reshape(len(features), -1))
    return np.hstack(pieces)


def backpropagated(architecture: Architecture, p: Parameters, sums: Any, deltas: Any) -> Any:
    """Backpropagate `deltas` from the last layer's pre-activations to the first layer's.

    `sums` holds the first layer's pre-activations, from which the forward pass is recomputed.
    """
    slopes = []
    for layer, name in enumerate(architecture.activations):
        values, mix = activation_named(name).value(np, sums), p.get(("mix", layer), 1.0)
        slopes.append(1 + mix * (activation_named(name).derivative(np, sums, values) - 1))
        units = sums + mix * (values - sums)
        sums = units @ p["weights", layer + 1] + p.get(("bias", layer + 1), 0.0)
    for layer in reversed(range(len(slopes))):
        deltas = (deltas @ p["weights", layer + 1].T) * slopes[layer]
    return deltas
