"""What the driver asks of a solver."""

from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tightknit.core.problem import Problem, Vector

State = dict[str, NDArray[Any]]


class Progress(NamedTuple):
    value: float | None = None  # of the problem, once an iteration (or an epoch) is complete
    stop_reason: str | None = None


class Run(Protocol):
    """A solver under way."""

    @property
    def theta(self) -> Vector: ...

    def step(self, problem: Problem, time_used: float) -> Progress:
        """A bounded piece of work. `time_used` is the share of any time limit that has gone."""

    def state(self) -> State:
        """All that is needed to go on between two iterations, as plain arrays."""

    def restore(self, state: State) -> None: ...


class Solver(Protocol):
    """Frozen settings."""

    def start(self, problem: Problem, theta: Vector) -> Run: ...
