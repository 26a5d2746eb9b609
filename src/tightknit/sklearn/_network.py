"""From `coefs_` and `intercepts_` to the engine, and back.

Those two lists are the only record of the weights, so users may edit or replace them at any time.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import make_backend
from tightknit.backends.cpu.threads import resolve_threads
from tightknit.core.architecture import Architecture
from tightknit.core.backend import Backend, Stepper
from tightknit.core.data import checked_sparse, is_sparse
from tightknit.core.losses import Loss
from tightknit.core.problem import Vector

Layers = list[NDArray[Any]]

_LOSSES = {
    "identity": "squared",
    "exp": "poisson",
    "sigmoid": "logistic",
    "softmax": "cross_entropy",
}


@dataclass
class Workshop:
    """What is worth keeping between calls on one estimator, and is never pickled."""

    backend: Backend
    n_threads: int
    steppers: dict[Any, Stepper] = field(default_factory=dict)
    _loaded: tuple[Vector, Any] | None = None

    def outputs(self, theta: Vector, X: Any) -> NDArray[Any]:
        loaded = self._loaded
        if loaded is None or not np.array_equal(loaded[0], theta):
            loaded = self._loaded = theta, self.backend.predictor(theta, "outputs")
        return np.asarray(loaded[1](self.features(X)))

    def features(self, X: Any) -> Any:
        dtype = self.backend.dtype
        features = checked_sparse(X, dtype) if is_sparse(X) else np.require(X, dtype, ["C", "A"])
        if X.shape[1] != (n_features := self.backend.architecture.n_features):
            raise ValueError(f"X has {X.shape[1]} features, but coefs_[0] has {n_features} rows.")
        return features


_workshops: WeakKeyDictionary[Any, Workshop] = WeakKeyDictionary()


def workshop_for(mlp: Any, X_dtype: np.dtype[Any]) -> Workshop:
    """For the estimator's weights as they are now, in the precision that NumPy would use."""
    shapes = [np.shape(weights) for weights in mlp.coefs_]
    bias_sizes = [np.size(bias) for bias in mlp.intercepts_]
    widths = (*shapes[0][:1], *bias_sizes)
    if shapes != list(pairwise(widths)) or 0 in widths:
        raise ValueError(
            f"coefs_ has the shapes {shapes} and intercepts_ the lengths {bias_sizes}, "
            "which do not make a network."
        )
    activation, output = (
        n.replace("logistic", "sigmoid") for n in (mlp.activation, mlp.out_activation_)
    )
    architecture = Architecture(widths, (activation,) * (len(widths) - 2), output)
    common = np.result_type(np.float32, X_dtype, *(np.asarray(w).dtype for w in mlp.coefs_))
    dtype, n_threads = (
        np.dtype(np.float32 if common == np.float32 else np.float64),
        resolve_threads(),
    )
    old = _workshops.get(mlp)
    if old and (old.backend.architecture, old.backend.dtype, old.n_threads) == (
        architecture,
        dtype,
        n_threads,
    ):
        return old
    backend = make_backend(architecture, Loss(_LOSSES.get(output, "squared")), dtype, n_threads)
    _workshops[mlp] = new = Workshop(backend, n_threads)
    return new


def flattened(weights: Layers, biases: Layers) -> Vector:
    return np.concatenate([np.ravel(a) for pair in zip(weights, biases, strict=True) for a in pair])


def store(mlp: Any, architecture: Architecture, theta: Vector) -> None:
    """In place where that can be done, since users may hold on to the arrays."""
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
    """Glorot's uniform weights, drawn in scikit-learn's order."""
    weights, biases = [], []
    for shape in pairwise(widths):
        bound = np.sqrt((2 if activation == "logistic" else 6) / sum(shape))
        weights.append(generator.uniform(-bound, bound, shape).astype(dtype))
        biases.append(generator.uniform(-bound, bound, shape[1]).astype(dtype))
    return weights, biases
