"""The engine behind the interface of `core/backend.py`."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.curvature import Curvature
from tightknit.backends.cpu.jacobian import Jacobian
from tightknit.backends.cpu.memory import Buffer, Layout
from tightknit.backends.cpu.passes import Pass
from tightknit.backends.cpu.sources import DataBuffers, Form, index_bits
from tightknit.backends.cpu.stepper import EngineStepper
from tightknit.backends.cpu.team import Team
from tightknit.core.architecture import Architecture, Key
from tightknit.core.backend import Depth, Factors
from tightknit.core.data import DataSet
from tightknit.core.losses import Loss
from tightknit.core.updates import Rule
from tightknit.kernels import rows
from tightknit.kernels.targets import current_target

# Work is counted in multiply-adds of the forward pass.
_WORK_TO_WAKE_A_THREAD = 4_000_000
_WORK_BETWEEN_INTERRUPTS = 1_000_000_000  # compiled code cannot see Ctrl-C
BLOCK_ROWS = 192

Plan = TypeVar("Plan")


class _Plans:
    """Each caller takes a plan for itself and puts it back, so that threads never share one."""

    def __init__(self) -> None:
        self._idle: dict[Hashable, list[Any]] = {}

    @contextmanager
    def borrowed(self, make: Callable[..., Plan], owner: Any, *key: Hashable) -> Iterator[Plan]:
        idle = self._idle.setdefault((make, key), [])
        try:
            plan = idle.pop()
        except IndexError:
            plan = make(owner, *key)
        yield plan
        idle.append(plan)


class Engine:
    block_rows = BLOCK_ROWS

    def __init__(
        self, architecture: Architecture, loss: Loss, dtype: np.dtype[Any], max_threads: int
    ) -> None:
        self.architecture, self.loss, self.dtype = architecture, loss, dtype
        self.max_threads = max_threads
        self.target = current_target()
        self.layout = Layout(architecture, dtype, self.target.vector_bytes // dtype.itemsize)
        self.row_work = architecture.n_weights + 20 * sum(architecture.widths)
        self._plans = _Plans()

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.architecture, self.loss, self.dtype, self.max_threads)

    def predictor(self, theta: NDArray[Any], depth: Depth) -> "Predictor":
        return Predictor(self, theta, depth)

    def loss_sum(self, theta: NDArray[Any], data: DataSet) -> float:
        return self._sum(theta, data, with_gradient=False)[0]

    def loss_sum_and_gradient(self, theta: NDArray[Any], data: DataSet) -> tuple[float, Any]:
        return self._sum(theta, data, with_gradient=True)

    def curvature(self, theta: NDArray[Any], data: DataSet, exact: bool) -> Curvature:
        return Curvature(self, theta, data, exact)

    def jacobian(self, theta: NDArray[Any], features: NDArray[Any]) -> NDArray[Any]:
        with self._plans.borrowed(Jacobian, self) as plan:
            return plan.compute(theta, features)

    def stepper(self, rule: Rule, factors: dict[Key, Factors], dropout: bool) -> EngineStepper:
        return EngineStepper(self, rule, factors, dropout)

    def threads_for(self, n_rows: int, work_each: int = _WORK_TO_WAKE_A_THREAD) -> int:
        return max(1, min(self.max_threads, n_rows, n_rows * self.row_work // work_each))

    def spans(self, n_rows: int, n_threads: int) -> Iterator[tuple[int, int]]:
        """Runs of rows, each short enough that Ctrl-C is soon seen."""
        length = n_threads * max(BLOCK_ROWS, _WORK_BETWEEN_INTERRUPTS // self.row_work)
        return ((first, min(first + length, n_rows)) for first in range(0, n_rows, length))

    def new_pass(
        self,
        theta: NDArray[Any],
        data: DataBuffers,
        most_rows: int = BLOCK_ROWS,
        room: Callable[[int], Buffer] | None = None,
    ) -> Pass:
        return Pass(self.layout, self.target, min(most_rows, BLOCK_ROWS), theta, data, room)

    def summed(self, team: Team, n_rows: int, planes: NDArray[Any] | None) -> tuple[float, Any]:
        """Runs over all the rows. Returns the loss, and the sum of the threads' planes."""
        loss, total = 0.0, None
        for first, stop in self.spans(n_rows, team.n_threads):
            team.clear_gradients()
            team.run_rows(first, stop)
            loss += team.loss
            if planes is not None:
                total = planes.sum(axis=0) if total is None else total + planes.sum(axis=0)
        return loss, None if total is None else self.layout.unpack(total)

    def _sum(self, theta: NDArray[Any], data: DataSet, with_gradient: bool) -> tuple[float, Any]:
        n_threads = self.threads_for(len(data) * (3 if with_gradient else 1))
        with self._plans.borrowed(_Sums, self, n_threads, Form.of(data), with_gradient) as plan:
            return plan.compute(theta, data)


class _Sums:
    """The loss over all rows, and its gradient. Threads meet only at the end."""

    def __init__(self, engine: Engine, n_threads: int, form: Form, with_gradient: bool):
        self._engine, self._data = engine, DataBuffers(engine.layout, form)
        self._theta = engine.layout.planes(1)[0]
        self._gradients = engine.layout.planes(n_threads) if with_gradient else None
        passes = [engine.new_pass(self._theta, self._data) for _ in range(n_threads)]
        for rank, own in enumerate(passes):
            deltas = own.loss(engine.loss, own.scores(with_gradient))
            if self._gradients is not None:
                own.backward(deltas, self._gradients[rank])
        self._team = Team([own.programs for own in passes], passes[0].block_rows)

    def compute(self, theta: NDArray[Any], data: DataSet) -> tuple[float, Any]:
        self._engine.layout.pack(theta, self._theta)
        self._data.point_at(data)
        return self._engine.summed(self._team, len(data), self._gradients)


class Predictor:
    def __init__(self, engine: Engine, theta: NDArray[Any], depth: Depth) -> None:
        self._engine, self._depth = engine, depth
        self._theta = engine.layout.planes(1)[0]
        engine.layout.pack(theta, self._theta)
        self._width = engine.architecture.widths[-2 if depth == "features" else -1]
        self._plans = _Plans()

    def __call__(self, features: Any) -> NDArray[Any]:
        n_rows, bits = features.shape[0], index_bits(features)
        if bits and self._depth == "features" and self._engine.architecture.n_layers == 1:
            return np.asarray(features.toarray())
        results = np.empty((n_rows, self._width), self._engine.dtype)
        n_threads = self._engine.threads_for(n_rows)
        with self._plans.borrowed(Predictor._plan, self, n_threads, bits) as (team, data):
            data.point_at_features(features)
            data.results.point_at(results)
            for first, stop in self._engine.spans(n_rows, n_threads):
                team.run_rows(first, stop)
            data.release()
        return results

    def _plan(self, n_threads: int, bits: int) -> tuple[Team, DataBuffers]:
        data = DataBuffers(self._engine.layout, Form(bits))
        passes = [self._engine.new_pass(self._theta, data) for _ in range(n_threads)]
        for own in passes:
            own.add(rows.scatter, getattr(own, self._depth)(), data.results)
        return Team([own.programs for own in passes], passes[0].block_rows), data
