"""A network as a function of one flat parameter vector."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tightknit.backends.choice import make_backend
from tightknit.backends.reference.network import ArrayNetwork
from tightknit.backends.reference.sensitivity import scores_jacobian, through_output
from tightknit.core.architecture import INITIALISERS, Architecture
from tightknit.core.array_checks import checked_features, checked_vector
from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.core.losses import Squared
from tightknit.core.own_losses import make_loss
from tightknit.mathematics.data import checked_data
from tightknit.runtime.checks import check_choice
from tightknit.runtime.stored_names import PickledByPublicName

Formula = str | Callable[..., Any]


class Layer(NamedTuple):
    """One layer's values from `Network.trace`, each of shape (rows, units)."""

    s: Floats  # the pre-activation
    z: Floats  # the activation or the output function, applied to s
    delta: Floats | None  # the derivative of each row's loss with respect to s


class Network(PickledByPublicName):
    """A fully-connected network's architecture. It is immutable, and holds no weights.

    Layer m computes s = W z + b. Hidden layers then apply their activation, and the last layer
    applies `output`. theta is [vec(W1); b1; vec(W2); b2; ...], where vec stacks columns.

    Parameters
    ----------
    widths : sequence of int
        The number of features, each hidden layer's width, and the number of outputs.
    activation : str, callable or a sequence of them, default="relu"
        relu, leaky_relu, elu, gelu, silu, softplus, tanh, sigmoid, exp, identity, or your own
        `f(xp, s)`: one for all hidden layers, or one for each.
    output : str or callable, default="identity"
        "softmax", or any activation.
    bias : bool, default=True
        Whether the layers have biases.

    Attributes
    ----------
    widths, activation, output, bias
        As given, with an activation for each hidden layer. Your own functions appear as text.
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
        activation: Formula | Sequence[Formula] = "relu",
        output: Formula = "identity",
        bias: bool = True,
    ) -> None:
        self._architecture = Architecture.checked(widths, activation, output, bias)

    @property
    def widths(self) -> tuple[int, ...]:
        return self._architecture.widths

    @property
    def activation(self) -> tuple[str, ...]:
        """The name of each hidden layer's activation."""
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

    def init(self, seed: int | None = None, scheme: str = "he") -> NDArray[np.float64]:
        """Return a theta to start training from, with random weights and zero biases.

        Parameters
        ----------
        seed : int, optional
        scheme : {"he", "glorot"}, default="he"
            He's (Kaiming) initialisation draws a layer's weights from N(0, 2 / inputs), and suits
            ReLU and its relatives. Glorot's (Xavier) draws them uniformly between plus and minus
            sqrt(6 / (inputs + outputs)), and suits tanh and the sigmoid.
        """
        scheme = check_choice("scheme", scheme, INITIALISERS)
        return self._architecture.random_theta(np.random.default_rng(seed), scheme=scheme)

    def unpack(self, theta: ArrayLike) -> list[tuple[NDArray[Any], NDArray[Any] | None]]:
        """Return each layer's weights and biases, (W, b), as views of theta.

        W has the shape (outputs, inputs). b is None if the network has no biases.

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
        """Return the network's outputs, of shape (rows, outputs).

        They are float32 if X is float32, and otherwise float64.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        X : array-like or sparse matrix of shape (rows, features)
        """
        features = checked_features(X, self.widths[0])
        backend = make_backend(self._architecture, Squared(), features.dtype)
        theta = checked_vector("theta", theta, self.n_parameters)
        return backend.predictor(theta, "outputs")(features)

    def jacobian(self, theta: ArrayLike, X: ArrayLike) -> Floats:
        """Return the outputs' exact derivatives with respect to the features.

        The result has the shape (rows, outputs, features).

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        X : array-like or sparse matrix of shape (rows, features)
        """
        p = self._architecture.views(checked_vector("theta", theta, self.n_parameters))
        features = dense(checked_features(X, self.widths[0])).astype(np.float64)
        jacobian = scores_jacobian(self._architecture, p, features)
        return through_output(self.output, self.trace(theta, features)[-1].s, jacobian)

    def trace(
        self,
        theta: ArrayLike,
        X: ArrayLike,
        Y: ArrayLike | None = None,
        loss: Formula = "squared",
        **options: Any,
    ) -> list[Layer]:
        """Return each layer's `s`, `z` and `delta` from a forward and a backward pass.

        `s` is the pre-activation, `z` the layer's output, and `delta` the derivative of each row's
        loss with respect to s. So the gradient of the sum of losses with respect to a layer's W is
        `delta.T @ z`, where z is the previous layer's output, or X for the first layer.

        Parameters
        ----------
        theta : array-like of shape (n_parameters,)
        X : array-like or sparse matrix of shape (rows, features)
        Y : array-like of shape (rows, outputs), optional
            The targets. Without them, `delta` is None.
        loss : str or callable, default="squared"
        **options : keywords
            The loss's `delta`, `quantiles` or `power`, as in `Objective`.
        """
        if unknown := options.keys() - {"delta", "quantiles", "power"}:
            raise TypeError(f"trace got an unexpected keyword argument {min(unknown)!r}.")
        checked = make_loss(loss, options | {"output": self.output})
        net = ArrayNetwork(self._architecture, checked, np.dtype(np.float64))
        p = net.unpack(checked_vector("theta", theta, self.n_parameters))
        forward = net.forward(p, net.array(checked_features(X, self.widths[0])))
        deltas: list[Any] = [None] * self._architecture.n_layers
        if Y is not None:
            targets = checked_data(self._architecture, net.loss, forward.features, Y, None).targets
            deltas[-1] = net.losses(forward.scores, targets)[1]
            for m in reversed(range(len(deltas) - 1)):
                deltas[m] = deltas[m + 1] @ p["weights", m + 1].T * forward.derivatives[m]
        outputs = [*forward.inputs[1:], net.apply_output(self.output, forward.scores)]
        return list(map(Layer, [*forward.sums, forward.scores], outputs, deltas))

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
