"""What a back end must offer. `backends/reference/` shows what each part means."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture, Key
from tightknit.core.arrays import Array
from tightknit.core.data import DataSet, Exchange
from tightknit.core.losses import Loss
from tightknit.core.updates import MAX_COEFFICIENTS, Rule

# Where a forward pass stops: at the last hidden layer, the last layer's s, or the output z.
Depth = Literal["features", "scores", "outputs"]

# Multiply-adds of the forward pass: about a tenth of a second, with the way back, on one core.
WORK_AT_A_TIME = 1_200_000_000

# The numbers that may change from one mini-batch step to the next.
STEP = np.dtype(
    [
        ("loss_scale", "f8"),  # multiplies the batch's weighted sum of losses
        ("weight_penalty", "f8"),  # times theta, added to the gradient
        ("bias_penalty", "f8"),
        ("learning_rate", "f8"),
        ("shrinkage", "f8"),  # the share of theta that decoupled decay takes away
        ("dropout", "f8"),
        ("coefficients", "f8", MAX_COEFFICIENTS),  # the update rule's
    ]
)


class Factors(NamedTuple):
    """What one part of theta multiplies the step's learning rate and shrinkage by."""

    learning_rate: float = 1.0
    shrinkage: float = 1.0


class Stepping(NamedTuple):
    """What stays the same from step to step."""

    rule: Rule
    factors: dict[Key, Factors]
    dropout: bool = False
    # For sparse features: a step leaves out the weights of those that are zero throughout its
    # batch. They keep their moments, do not decay, and are not in `StepSums.squares`.
    lazy: bool = False
    bfloat16: bool = False  # the layers' products may round their factors to it
    exchange: Exchange | None = None  # applied to each batch's gradient, before the update
    bounded: bool = False  # each update ends by clipping theta. It cannot be lazy too.


@dataclass(frozen=True)
class Batches:
    """Step i takes the rows order[bounds[i]:bounds[i + 1]], with the numbers steps[i]."""

    order: NDArray[np.int64]
    bounds: NDArray[np.int64]
    steps: NDArray[np.void]
    seed: int = 0  # for dropout; below 2^31

    @property
    def most_rows(self) -> int:
        return int((self.bounds[1:] - self.bounds[:-1]).max())


class StepSums(NamedTuple):
    """For each step, as they were before its update."""

    losses: NDArray[np.float64]  # the batch's weighted sum
    squares: NDArray[np.float64]  # the sum of the squared parameters, biases aside


class Stepper(Protocol):
    """Holds theta and an update rule's moments in the back end's own layout.

    Index 0 is theta, and the moments follow, and then any lower and upper bounds. Each is read and
    written as a flat copy.
    """

    def run(self, data: DataSet, batches: Batches) -> StepSums: ...

    def read(self, index: int) -> NDArray[Any]: ...

    def write(self, index: int, values: NDArray[Any]) -> None: ...


class Predictor(Protocol):
    """A function from features to the values at some depth, safe to call from any thread."""

    @property
    def parameters(self) -> dict[Key, Array]:
        """Its own copy of each part of theta, which may be overwritten."""

    def __call__(self, features: Array, /) -> NDArray[Any]: ...


class Backend(Protocol):
    """A network and a loss, computed in one precision."""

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
        """Multiplies by the loss sum's Hessian or, unless `exact`, its Gauss-Newton matrix.

        This and `jacobian` are for architectures with no embeddings, scales or mixes.
        """

    def jacobian(self, theta: Array, features: Array) -> NDArray[Any]:
        """Of the outputs in theta, for dense features: (rows, outputs, parameters)."""

    def stepper(self, stepping: Stepping) -> Stepper:
        """A stepper whose theta and moments are zero."""

    def steps_at_a_time(self, work: int) -> int:
        """How many steps of that many multiply-adds to run between two looks at the clock."""
