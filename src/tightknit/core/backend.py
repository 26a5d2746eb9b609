"""The interface that every back end implements. `backends/reference/` is the readable example."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture, Key
from tightknit.core.arrays import Array
from tightknit.core.corruption import Corruption
from tightknit.core.data import DataSet, Exchange
from tightknit.core.losses import Loss
from tightknit.core.updates import MAX_COEFFICIENTS, Rule

# Where a forward pass stops: at the last hidden layer's outputs ("features"), at the last layer's
# pre-activations s ("scores"), or after the output function ("outputs").
Depth = Literal["features", "scores", "outputs"]

# The work between checks of the clock, in multiply-adds of the forward pass. With the backward
# pass, it takes about a thirtieth of a second on one core.
WORK_AT_A_TIME = 400_000_000

# The hyperparameters that may change from one mini-batch step to the next.
STEP = np.dtype(
    [
        ("loss_scale", "f8"),  # multiplies the batch's weighted sum of losses
        ("weight_penalty", "f8"),  # the L2 strength: this times theta is added to the gradient
        ("bias_penalty", "f8"),
        ("learning_rate", "f8"),
        ("shrinkage", "f8"),  # the fraction of theta that decoupled weight decay removes
        ("dropout", "f8"),
        ("coefficients", "f8", MAX_COEFFICIENTS),  # from `Rule.coefficients`
    ]
)


class Factors(NamedTuple):
    """The multipliers of the learning rate and of the weight decay for one parameter array."""

    learning_rate: float = 1.0
    shrinkage: float = 1.0


class Stepping(NamedTuple):
    """The settings of mini-batch training that stay the same from step to step."""

    rule: Rule
    factors: dict[Key, Factors]
    dropout: bool = False
    # Lazy updates, for sparse features: a step skips the weights of features that are zero
    # throughout its batch. Those weights keep their moments, do not decay, and are not counted in
    # `StepSums.squares`.
    lazy: bool = False
    bfloat16: bool = False  # whether matrix products may round their operands to bfloat16
    exchange: Exchange | None = None  # sums each batch's gradient over ranks, before the update
    bounded: bool = False  # whether each update ends by clipping theta; not with `lazy`
    corruption: Corruption | None = None  # of each batch's rows, which must be dense


@dataclass(frozen=True)
class Batches:
    """A sequence of mini-batches, with the hyperparameters of each step.

    Step i trains on the rows `order[bounds[i]:bounds[i + 1]]`, with the `STEP` record `steps[i]`.
    """

    order: NDArray[np.int64]
    bounds: NDArray[np.int64]
    steps: NDArray[np.void]
    seed: int = 0  # for dropout and corruption; below 2^31

    @property
    def most_rows(self) -> int:
        return int((self.bounds[1:] - self.bounds[:-1]).max())


class StepSums(NamedTuple):
    """The loss and the squared weight norm of each step, measured before its update."""

    losses: NDArray[np.float64]  # the weighted sum of the batch's losses
    squares: NDArray[np.float64]  # the sum of the squared parameters, excluding biases


class Stepper(Protocol):
    """An optimiser that runs mini-batch steps, holding its state in the back end's own layout.

    The state is a list of vectors: theta at index 0, then the update rule's moments, then any lower
    and upper bounds. `read` and `write` copy one of them as a flat vector.
    """

    def run(self, data: DataSet, batches: Batches) -> StepSums: ...

    def read(self, index: int) -> NDArray[Any]: ...

    def write(self, index: int, values: NDArray[Any]) -> None: ...


class Predictor(Protocol):
    """A thread-safe function that runs a network's forward pass on a feature matrix.

    It returns the last hidden layer's outputs, the last layer's pre-activations or the final
    outputs, according to the `Depth` that it was created with.
    """

    @property
    def parameters(self) -> dict[Key, Array]:
        """The predictor's own copy of each parameter array, which callers may overwrite."""

    def __call__(self, features: Array, /) -> NDArray[Any]: ...


class Backend(Protocol):
    """An implementation of one network and one loss, in one floating-point precision."""

    @property
    def architecture(self) -> Architecture: ...

    @property
    def loss(self) -> Loss: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def predictor(self, theta: Array, depth: Depth) -> Predictor: ...

    def loss_sum(self, theta: Array, data: DataSet) -> float: ...

    def loss_sum_and_gradient(self, theta: Array, data: DataSet) -> tuple[float, Array]: ...

    def curvature(self, theta: Array, data: DataSet, exact: bool) -> Callable[[Array], Array]:
        """Return a function that multiplies a vector by the Hessian of the sum of losses.

        Unless `exact`, it multiplies by the Gauss-Newton matrix instead. Neither this method nor
        `jacobian` supports architectures with embeddings, input scales or mixed activations.
        """

    def jacobian(self, theta: Array, features: Array) -> NDArray[Any]:
        """Return the outputs' Jacobian with respect to theta, as (rows, outputs, parameters).

        The features must be dense.
        """

    def stepper(self, stepping: Stepping) -> Stepper:
        """Return a new mini-batch optimiser, with its parameters and moments set to zero."""

    def steps_at_a_time(self, work: int) -> int:
        """Return how many mini-batch steps to run between checks of the time limit.

        `work` is the cost of one step, in multiply-adds.
        """
