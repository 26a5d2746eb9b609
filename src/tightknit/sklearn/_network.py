"""Moving weights between an estimator's `coefs_` and `intercepts_` and the engine.

Those two lists are the only record of the weights, so users may edit or replace them at any time.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from operator import is_
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import make_backend
from tightknit.core.architecture import Architecture, Key
from tightknit.core.array_checks import checked_sparse
from tightknit.core.backend import Backend, Predictor, Stepper
from tightknit.core.data import is_sparse
from tightknit.core.losses import CrossEntropy, Logistic, Poisson, Squared
from tightknit.core.problem import Vector
from tightknit.runtime.caching import cached_property
from tightknit.runtime.threads import resolve_threads

Layers = list[NDArray[Any]]

_LOSSES = {loss.output: loss() for loss in (Poisson, Logistic, CrossEntropy)}


@dataclass
class Workshop:
    """A cache of one estimator's back end, predictor and steppers, which is never pickled."""

    backend: Backend
    n_threads: int
    steppers: dict[Any, Stepper] = field(default_factory=dict)
    # The settings and the array objects that were last validated.
    made_for: tuple[tuple[Any, ...], Layers] = ((), [])

    def outputs(self, arrays: Iterable[Any], features: Any) -> NDArray[Any]:
        """Return the network's outputs, given all its weight arrays and then its bias arrays.

        The arrays are copied on every call, which is the fastest way to pick up a user's edits.
        """
        predictor, views = self._predictor
        for target, array in zip(views, arrays, strict=True):
            target[...] = array
        return predictor(features)

    def outputs_at(self, theta: Vector, features: Any) -> NDArray[Any]:
        views = self.backend.architecture.views(theta)
        return self.outputs(_weights_then_biases(views), features)

    @cached_property
    def _predictor(self) -> tuple[Predictor, Layers]:
        theta = np.zeros(self.backend.architecture.n_parameters, self.backend.dtype)
        predictor = self.backend.predictor(theta, "outputs")
        return predictor, _weights_then_biases(predictor.parameters)

    def features(self, X: Any) -> Any:
        """Return X in the engine's precision and memory layout, after checking its width."""
        dtype = self.backend.dtype
        features = checked_sparse(X, dtype) if is_sparse(X) else np.require(X, dtype, ["C", "A"])
        if X.shape[1] != (n_features := self.backend.architecture.n_features):
            raise ValueError(f"X has {X.shape[1]} features, but coefs_[0] has {n_features} rows.")
        return features


def _weights_then_biases(parts: dict[Key, NDArray[Any]]) -> Layers:
    return [parts[key] for role in ("weights", "bias") for key in parts if key[0] == role]


_workshops: WeakKeyDictionary[Any, Workshop] = WeakKeyDictionary()


def outputs_of(mlp: Any, X: Any) -> NDArray[Any]:
    """Return the outputs of the estimator's network for X."""
    arrays = [*mlp.coefs_, *mlp.intercepts_]
    settings = mlp.activation, mlp.out_activation_, X.dtype, X.shape[1], len(arrays)
    workshop = _workshops.get(mlp)
    # For one row, the checks would take most of the time, and the thread count is irrelevant.
    if workshop and X.shape[0] == 1 and type(X) is np.ndarray:
        known_settings, known_arrays = workshop.made_for
        if settings == known_settings and all(map(is_, arrays, known_arrays)):
            return workshop.outputs(arrays, X)
    workshop = workshop_for(mlp, X.dtype)
    features = workshop.features(X)
    workshop.made_for = settings, arrays
    return workshop.outputs(arrays, features)


def workshop_for(mlp: Any, X_dtype: np.dtype[Any]) -> Workshop:
    """Return the estimator's cached back end, rebuilt if its network or thread count has changed.

    Its precision is the one to which NumPy would promote X and the weights.
    """
    shapes = [np.shape(weights) for weights in mlp.coefs_]
    bias_sizes = [np.size(bias) for bias in mlp.intercepts_]
    widths = (*shapes[0][:1], *bias_sizes)
    if shapes != list(pairwise(widths)) or 0 in widths:
        raise ValueError(
            f"coefs_ has the shapes {shapes} and intercepts_ the lengths {bias_sizes}, "
            "which do not make a network."
        )
    activation = mlp.activation.replace("logistic", "sigmoid")
    output = mlp.out_activation_.replace("logistic", "sigmoid")
    architecture = Architecture(widths, (activation,) * (len(widths) - 2), output)
    common = np.result_type(np.float32, X_dtype, *(np.asarray(w).dtype for w in mlp.coefs_))
    dtype = np.dtype(np.float32 if common == np.float32 else np.float64)
    n_threads = resolve_threads()
    old = _workshops.get(mlp)
    same = old and (old.backend.architecture, old.backend.dtype, old.n_threads)
    if old and same == (architecture, dtype, n_threads):
        return old
    backend = make_backend(architecture, _LOSSES.get(output, Squared()), dtype, n_threads)
    _workshops[mlp] = new = Workshop(backend, n_threads)
    return new


def flattened(weights: Layers, biases: Layers) -> Vector:
    """Concatenate the layers' weights and biases into one flat parameter vector."""
    return np.concatenate([np.ravel(a) for pair in zip(weights, biases, strict=True) for a in pair])


def store(mlp: Any, architecture: Architecture, theta: Vector) -> None:
    """Write theta to `coefs_` and `intercepts_`.

    The arrays are updated in place where possible, since users may hold references to them.
    """
    for (role, layer), view in architecture.views(theta).items():
        layers, values = (mlp.coefs_, view) if role == "weights" else (mlp.intercepts_, view[0])
        old = layers[layer]
        if isinstance(old, np.ndarray) and old.flags.writeable and old.dtype.kind == "f":
            old[...] = values
        else:
            layers[layer] = values.copy()


def random_layers(
    widths: list[int], activation: str, generator: np.random.RandomState, dtype: np.dtype[Any]
) -> tuple[Layers, Layers]:
    """Return Glorot-uniform weights and biases, drawn in the same order as scikit-learn's."""
    weights, biases = [], []
    for shape in pairwise(widths):
        bound = np.sqrt((2 if activation == "logistic" else 6) / sum(shape))
        weights.append(generator.uniform(-bound, bound, shape).astype(dtype))
        biases.append(generator.uniform(-bound, bound, shape[1]).astype(dtype))
    return weights, biases
