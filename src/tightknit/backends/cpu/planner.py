"""What the CPU engine needs to build its programs: memory layout, CPU target and thread counts."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer, DataBuffers, Layout
from tightknit.backends.cpu.passes import Pass
from tightknit.backends.cpu.team import Team
from tightknit.core.architecture import Architecture
from tightknit.core.losses import Loss
from tightknit.kernels.targets import current_target

Plan = TypeVar("Plan")

# Work is counted in multiply-adds of the forward pass.
_WORK_TO_WAKE_A_THREAD = 4_000_000
_WORK_BETWEEN_INTERRUPTS = 1_000_000_000  # compiled code cannot see Ctrl-C
BLOCK_ROWS = 192


class Plans:
    """A thread-safe pool of compiled programs with their buffers, called plans.

    Each plan is lent to one caller at a time, and is then reused.
    """

    def __init__(self) -> None:
        self._idle: dict[Hashable, list[Any]] = {}

    @contextmanager
    def borrowed(self, make: Callable[..., Plan], owner: Any, *key: Hashable) -> Iterator[Plan]:
        """Lend a cached plan (a compiled program with its buffers) for the duration of the block.

        If none is free for this `make` and `key`, a new one is built by `make(owner, *key)`.
        """
        idle = self._idle.setdefault((make, key), [])
        try:
            plan = idle.pop()
        except IndexError:
            plan = make(owner, *key)
        yield plan
        idle.append(plan)


class Planner:
    """The CPU engine's base class, holding the network, loss, memory layout and thread limit."""

    block_rows = BLOCK_ROWS

    def __init__(
        self, architecture: Architecture, loss: Loss, dtype: np.dtype[Any], max_threads: int
    ) -> None:
        self.architecture, self.loss, self.dtype = architecture, loss, dtype
        self.max_threads = max_threads
        self.target = current_target()
        self.layout = Layout(architecture, dtype, self.target.vector_bytes // dtype.itemsize)
        self._plans = Plans()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.architecture, self.loss, self.dtype, self.max_threads)

    def threads_for(self, n_rows: int, row_work: int, least: int = _WORK_TO_WAKE_A_THREAD) -> int:
        """Return how many threads to use, so that each gets at least `least` multiply-adds.

        `row_work` is the cost of one row, in multiply-adds.
        """
        return max(1, min(self.max_threads, n_rows, n_rows * row_work // least))

    def spans(self, n_rows: int, row_work: int, n_threads: int) -> Iterator[tuple[int, int]]:
        """Split the rows into (first, stop) ranges, each short enough to notice Ctrl-C soon."""
        length = n_threads * max(BLOCK_ROWS, _WORK_BETWEEN_INTERRUPTS // row_work)
        return ((first, min(first + length, n_rows)) for first in range(0, n_rows, length))

    def new_pass(
        self,
        theta: NDArray[Any],
        data: DataBuffers,
        most_rows: int = BLOCK_ROWS,
        room: Callable[[int], Buffer] | None = None,
    ) -> Pass:
        return Pass(self.layout, self.target, min(most_rows, BLOCK_ROWS), theta, data, room)

    def summed(
        self, team: Team, n_rows: int, row_work: int, planes: NDArray[Any] | None
    ) -> tuple[float, Any]:
        """Return the loss over all rows, and the summed gradient or curvature-vector product.

        Each of the team's threads writes its part to one row of `planes`. Their sum is returned as
        a flat vector like theta, or as None if `planes` is None.
        """
        loss, total = 0.0, None
        for first, stop in self.spans(n_rows, row_work, team.n_threads):
            team.clear_gradients()
            team.run_rows(first, stop)
            loss += team.loss
            if planes is not None:
                total = planes.sum(axis=0) if total is None else total + planes.sum(axis=0)
        return loss, None if total is None else self.layout.unpack(total)
