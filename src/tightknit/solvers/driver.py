"""The solver interface, and the driver loop that runs any solver and reports why it stopped."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from tightknit.core.problem import Problem, Vector
from tightknit.runtime.turns import offer_turn

State = dict[str, NDArray[Any]]


class Progress(NamedTuple):
    """The outcome of one call to `Run.step`. It is empty in the middle of an iteration."""

    value: float | None = None  # the objective's value, once an iteration or epoch is complete
    stop_reason: str | None = None


class Run(Protocol):
    """An optimisation in progress, which holds the current parameters and the solver's state."""

    @property
    def theta(self) -> Vector: ...

    def step(self, problem: Problem, time_used: float) -> Progress:
        """Do a bounded amount of work. `time_used` is the fraction of any time limit spent."""

    def state(self) -> State:
        """Return, as plain arrays, all the state needed to resume between two iterations."""

    def restore(self, state: State) -> None: ...


class Solver(Protocol):
    """A solver's immutable settings, from which runs are started."""

    def start(self, problem: Problem, theta: Vector) -> Run: ...


class Iteration(NamedTuple):
    """The record of one completed iteration or epoch."""

    number: int  # counted from 1
    value: float
    validation_value: float | None
    seconds: float  # since the run began


class Watcher(Protocol):
    """A monitor that inspects the run after each iteration, and may stop it early."""

    def watch(self, run: Run, value: float) -> tuple[float | None, str | None]:
        """Inspect the run after an iteration whose training objective is `value`.

        Return the validation value and a reason to stop. Either may be None.
        """


@dataclass
class Deadline:
    """A cancellable time limit, which starts counting when it is created."""

    seconds: float = math.inf
    clock: Callable[[], float] = time.monotonic
    cancelled: bool = False

    def __post_init__(self) -> None:
        self._began = self.clock()

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the start as wall-clock time, the only clock that another process shares."""
        return self.__dict__ | {"_began": time.time() - self.elapsed}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._began += self.clock() - time.time()

    def spend(self, seconds: float) -> None:
        """Count `seconds` as already elapsed, as when a run resumes from a checkpoint."""
        self._began -= seconds

    @property
    def elapsed(self) -> float:
        return self.clock() - self._began

    @property
    def left(self) -> float:
        return 0.0 if self.cancelled else self.seconds - self.elapsed


@dataclass
class Driver:
    """The loop that steps a run until it converges, diverges, reaches a limit or is stopped.

    `history` is updated after every iteration, so it survives Ctrl-C.
    """

    max_iter: int
    deadline: Deadline = field(default_factory=Deadline)
    watcher: Watcher | None = None
    report: Callable[[Iteration], None] | None = None
    ceiling: float = math.inf  # a value above this counts as divergence
    history: list[Iteration] = field(default_factory=list)  # non-empty at first if resuming
    keep: Callable[[Run], None] | None = None  # called at each point where a run can be resumed
    # The user's callback; True stops the run.
    callback: Callable[[Iteration, Run], bool] | None = None

    def drive(self, run: Run, problem: Problem) -> str:
        """Step the run until it should stop, and return the reason."""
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
            offer_turn()
            left = self.deadline.left
            if left <= 0 and len(self.history) < self.max_iter:
                return "time_limit"
            if allowed < math.inf:
                time_used = 1 - left / max(allowed, 1e-9)
        return "max_iter"


def asks_to_stop(callback: Callable[[Any], Any], argument: Any) -> bool:
    """Call the user's callback, and return whether it raised StopIteration."""
    try:
        callback(argument)
    except StopIteration:
        return True
    return False


@dataclass
class KeepLatest:
    """A watcher that keeps the parameters of the last iteration that did not diverge."""

    theta: Vector | None = None

    def watch(self, run: Run, value: float) -> tuple[float | None, str | None]:
        self.theta = run.theta
        return None, None
