"""A network as a function of one flat parameter vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.backends.choice import make_backend
from tightknit.core.architecture import Architecture
from tightknit.core.array_checks import checked_features, checked_vector
from tightknit.core.losses import Squared
from tightknit.runtime.stored_names import PickledByPublicName


class Network(PickledByPublicName):
    """A fully-connected network. It is frozen, and holds no weights.

    Layer m computes s = W z + b. Hidden layers then apply their activation, and the last layer
    applies `output`. theta is [vec(W1); b1; vec(W2); b2; ...], where vec stacks columns.

    Parameters
    ----------
    widths : sequence of int
        The number of features, each hidden layer's width, and the number of outputs.
    activation : str or sequence of str, default="relu"
        relu, silu, tanh, sigmoid, exp or identity: one for all hidden layers, or one for each.
    output : str, default="identity"
        "softmax", or any activation.
    bias : bool, default=True
        Whether the layers have biases.

    Attributes
    ----------
    widths, activation, output, bias
        As given, with an activation for each hidden layer.
    n_parameters : int
        The length of theta.

    Examples
    --------
    >>> from tightknit import Network
    >>> net = Network([2, 8, 1], "tanh")
    >>> net.n_parameters
    33
    >>> net.forward(net.init(seed=0), [[0.5, -1.0]]).shape
    (1, 1)
    """

    def __init__(
        self,
        widths: Sequence[int],
        activation: str | Sequence[str] = "relu",
        output: str = "identity",
        bias: bool = True,
    ) -> None:
        self._architecture = Architecture.checked(widths, activation, output, bias)

    @property
    def widths(self) -> tuple[int, ...]:
        return self._architecture.widths

    @property
    def activation(self) -> tuple[str, ...]:
        """One name for each hidden layer."""
        return self._architecture.activations

    @property
    def output(self) -> str:
        return self._architecture.output

    @property
    def bias(self) -> bool:
        return self._architecture.bias

    @property
    def n_parameters(self) -> int:
        return self._architecture.n_parameters

    def init(self, seed: int | None = None) -> NDArray[np.float64]:
        """A theta with weights from N(0, 2 / inputs), and zero biases.

        Parameters
        ----------
        seed : int, optional
        """
        return self._architecture.random_theta(np.random.default_rng(seed))

    def unpack(self, theta: ArrayLike) -> list[tuple[NDArray[Any], NDArray[Any] | None]]:
        """(W, b) for each layer, as views of theta. W is (outputs, inputs), and b may be None.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        """
        theta = np.asarray(theta)
        if theta.shape != (self.n_parameters,):
            raise ValueError(f"theta must have shape ({self.n_parameters},); got {theta.shape}.")
        views = self._architecture.views(theta)
        return [
            (views["weights", layer].T, views["bias", layer][0] if self.bias else None)
            for layer in range(self._architecture.n_layers)
        ]

    def forward(self, theta: ArrayLike, X: ArrayLike) -> NDArray[np.floating]:
        """The outputs, (rows, outputs), in float32 if X is float32 and otherwise in float64.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        X : array-like or sparse matrix of shape (rows, features)
        """
        features = checked_features(X, self.widths[0])
        backend = make_backend(self._architecture, Squared(), features.dtype)
        theta = checked_vector("theta", theta, self.n_parameters)
        return backend.predictor(theta, "outputs")(features)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self._architecture == other._architecture

    def __hash__(self) -> int:
        return hash(self._architecture)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.widths, self.activation, self.output, self.bias

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._architecture = Architecture.checked(*state)

    def __repr__(self) -> str:
        activation = self.activation[0] if len(set(self.activation)) == 1 else list(self.activation)
        return (
            f"Network({list(self.widths)}, activation={activation!r}, "
            f"output={self.output!r}, bias={self.bias})"
        )
