"""The engine behind the interface of `core/backend.py`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.curvature import Curvature
from tightknit.backends.cpu.exchanging import ExchangingStepper
from tightknit.backends.cpu.jacobian import Jacobian
from tightknit.backends.cpu.memory import Buffer, Layout
from tightknit.backends.cpu.passes import Pass
from tightknit.backends.cpu.plans import Plans
from tightknit.backends.cpu.predictor import NetworkPredictor
from tightknit.backends.cpu.sources import DataBuffers, Form
from tightknit.backends.cpu.stepper import EngineStepper
from tightknit.backends.cpu.team import Team
from tightknit.core.architecture import Architecture
from tightknit.core.backend import WORK_AT_A_TIME, Depth, Stepping
from tightknit.core.data import DataSet
from tightknit.core.losses import Loss
from tightknit.kernels.targets import current_target

# Work is counted in multiply-adds of the forward pass.
_WORK_TO_WAKE_A_THREAD = 4_000_000
_WORK_BETWEEN_INTERRUPTS = 1_000_000_000  # compiled code cannot see Ctrl-C
BLOCK_ROWS = 192


class Engine:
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
        return Engine, (self.architecture, self.loss, self.dtype, self.max_threads)

    def predictor(self, theta: NDArray[Any], depth: Depth) -> NetworkPredictor:
        return NetworkPredictor(self, theta, depth)

    def loss_sum(self, theta: NDArray[Any], data: DataSet) -> float:
        return self._sum(theta, data, with_gradient=False)[0]

    def loss_sum_and_gradient(self, theta: NDArray[Any], data: DataSet) -> tuple[float, Any]:
        return self._sum(theta, data, with_gradient=True)

    def curvature(self, theta: NDArray[Any], data: DataSet, exact: bool) -> Curvature:
        return Curvature(self, theta, data, exact)

    def jacobian(self, theta: NDArray[Any], features: NDArray[Any]) -> NDArray[Any]:
        with self._plans.borrowed(Jacobian, self) as plan:
            return plan.compute(theta, features)

    def stepper(self, stepping: Stepping) -> EngineStepper:
        return (ExchangingStepper if stepping.exchange else EngineStepper)(self, stepping)

    def steps_at_a_time(self, work: int) -> int:
        return max(1, WORK_AT_A_TIME // work)

    def threads_for(self, n_rows: int, row_work: int, least: int = _WORK_TO_WAKE_A_THREAD) -> int:
        return max(1, min(self.max_threads, n_rows, n_rows * row_work // least))

    def spans(self, n_rows: int, row_work: int, n_threads: int) -> Iterator[tuple[int, int]]:
        """Runs of rows, each short enough that Ctrl-C is soon seen."""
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
        """Runs over all the rows. Returns the loss, and the sum of the threads' planes."""
        loss, total = 0.0, None
        for first, stop in self.spans(n_rows, row_work, team.n_threads):
            team.clear_gradients()
            team.run_rows(first, stop)
            loss += team.loss
            if planes is not None:
                total = planes.sum(axis=0) if total is None else total + planes.sum(axis=0)
        return loss, None if total is None else self.layout.unpack(total)

    def _sum(self, theta: NDArray[Any], data: DataSet, with_gradient: bool) -> tuple[float, Any]:
        work, form = self.architecture.row_work(data.density), Form.of(data.in_place()[0])
        n_threads = self.threads_for(len(data), work * (3 if with_gradient else 1))
        with self._plans.borrowed(_Sums, self, n_threads, form, with_gradient) as plan:
            return plan.compute(self, theta, data, work)


class _Sums:
    """The loss over all rows, and its gradient. Threads meet only at the end.

    It does not keep its engine, since a cycle would hold their memory until it was collected.
    """

    def __init__(self, engine: Engine, n_threads: int, form: Form, with_gradient: bool):
        self._data = DataBuffers(engine.layout, form)
        self._theta = engine.layout.planes(1)[0]
        self._gradients = engine.layout.planes(n_threads) if with_gradient else None
        passes = [engine.new_pass(self._theta, self._data) for _ in range(n_threads)]
        for rank, own in enumerate(passes):
            deltas = own.loss(engine.loss, own.scores(with_gradient))
            if self._gradients is not None:
                own.backward(deltas, self._gradients[rank])
        self._team = Team([own.programs for own in passes], passes[0].block_rows)

    def compute(
        self, engine: Engine, theta: NDArray[Any], data: DataSet, row_work: int
    ) -> tuple[float, Any]:
        whole, rows = data.in_place()
        engine.layout.pack(theta, self._theta)
        self._data.point_at(whole)
        self._team.follow(rows)
        sums = engine.summed(self._team, len(data), row_work, self._gradients)
        self._data.release()
        return sums
