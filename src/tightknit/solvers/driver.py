"""What a solver offers, and the one loop that runs them all and says why it stopped."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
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


class Iteration(NamedTuple):
    number: int  # from 1
    value: float
    validation_value: float | None
    seconds: float  # since the run began


class Watcher(Protocol):
    """Looks at the run after each iteration, and may end it."""

    def watch(self, run: Run, value: float) -> tuple[float | None, str | None]:
        """The value on held-out rows, if there are any, and a reason to stop, if there is one."""


@dataclass
class Deadline:
    seconds: float = math.inf
    clock: Callable[[], float] = time.monotonic
    cancelled: bool = False

    def __post_init__(self) -> None:
        self._began = self.clock()

    def __getstate__(self) -> dict[str, Any]:
        """In another process, only the time of day means the same."""
        return self.__dict__ | {"_began": time.time() - self.elapsed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._began += self.clock() - time.time()

    def spend(self, seconds: float) -> None:
        self._began -= seconds

    @property
    def elapsed(self) -> float:
        return self.clock() - self._began

    @property
    def left(self) -> float:
        return 0.0 if self.cancelled else self.seconds - self.elapsed


@dataclass
class Driver:
    """Its history is up to date at every moment, so it survives Ctrl-C."""

    max_iter: int
    deadline: Deadline = field(default_factory=Deadline)
    watcher: Watcher | None = None
    report: Callable[[Iteration], None] | None = None
    ceiling: float = math.inf  # a value above this has diverged
    history: list[Iteration] = field(default_factory=list)  # of a run that goes on, so far
    keep: Callable[[Run], None] | None = None  # called at each point that a run can go on from
    callback: Callable[[Iteration, Run], bool] | None = None  # the user's; True ends the run

    def drive(self, run: Run, problem: Problem) -> str:
        """Returns the stop reason."""
        began = self.deadline.clock() - (self.history[-1].seconds if self.history else 0)
        allowed = self.deadline.left
        time_used = 0.0
        while len(self.history) < self.max_iter:
            value, stop_reason = run.step(problem, time_used)
            if value is not None:
                if not (math.isfinite(value) and value <= self.ceiling):
                    return "diverged"
                held_out, verdict = self.watcher.watch(run, value) if self.watcher else (None, None)
                seconds = self.deadline.clock() - began
                self.history.append(Iteration(len(self.history) + 1, value, held_out, seconds))
                if self.report:
                    self.report(self.history[-1])
                if self.callback and self.callback(self.history[-1], run):
                    return "callback"
                stop_reason = stop_reason or verdict
                if self.keep and not stop_reason:
                    self.keep(run)
            if stop_reason:
                return stop_reason
            left = self.deadline.left
            if left <= 0 and len(self.history) < self.max_iter:
                return "time_limit"
            if allowed < math.inf:
                time_used = 1 - left / max(allowed, 1e-9)
        return "max_iter"


def asks_to_stop(callback: Callable[[Any], Any], argument: Any) -> bool:
    try:
        callback(argument)
    except StopIteration:
        return True
    return False


@dataclass
class KeepLatest:
    """Keeps the weights of the last iteration that ended soundly."""

    theta: Vector | None = None

    def watch(self, run: Run, value: float) -> tuple[float | None, str | None]:
        self.theta = run.theta
        return None, None
