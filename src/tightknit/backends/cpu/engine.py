"""The CPU engine's implementation of the back-end interface in `core/backend.py`."""

from typing import Any

from numpy.typing import NDArray

from tightknit.backends.cpu.curvature import Curvature, Jacobian
from tightknit.backends.cpu.memory import DataBuffers, Form
from tightknit.backends.cpu.planner import Planner
from tightknit.backends.cpu.predictor import NetworkPredictor
from tightknit.backends.cpu.stepper import EngineStepper, ExchangingStepper
from tightknit.backends.cpu.team import Team
from tightknit.core.backend import WORK_AT_A_TIME, Depth, Stepping
from tightknit.core.data import DataSet


class Engine(Planner):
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

    def _sum(self, theta: NDArray[Any], data: DataSet, with_gradient: bool) -> tuple[float, Any]:
        (whole, rows), work = data.in_place(), self.architecture.row_work(data.density)
        n_threads = self.threads_for(len(data), work * (3 if with_gradient else 1))
        form = Form.of(whole, self.architecture)
        with self._plans.borrowed(_Sums, self, n_threads, form, with_gradient) as plan:
            self.layout.pack(theta, plan.theta)
            plan.data.point_at(whole)
            plan.team.follow(rows)
            sums = self.summed(plan.team, len(data), work, plan.gradients)
            plan.data.release()
            return sums


class _Sums:
    """A reusable compiled program that sums the loss, and optionally its gradient, over all rows.

    Threads synchronise only at the end. It keeps no reference to its engine, since a reference
    cycle would hold their memory until the garbage collector ran.
    """

    def __init__(self, engine: Engine, n_threads: int, form: Form, with_gradient: bool):
        self.data = DataBuffers(engine.layout, form)
        self.theta = engine.layout.planes(1)[0]
        self.gradients = engine.layout.planes(n_threads) if with_gradient else None
        passes = [engine.new_pass(self.theta, self.data) for _ in range(n_threads)]
        for rank, pass_ in enumerate(passes):
            deltas = pass_.loss(engine.loss, pass_.scores(with_gradient))
            if self.gradients is not None:
                pass_.backward(deltas, self.gradients[rank])
        self.team = Team([pass_.programs for pass_ in passes], passes[0].block_rows)
