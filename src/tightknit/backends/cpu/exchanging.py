"""Mini-batch steps whose gradient other processes add to."""

import numpy as np

from tightknit.backends.cpu.planner import Planner
from tightknit.backends.cpu.program import Program
from tightknit.backends.cpu.sources import DataBuffers, Form
from tightknit.backends.cpu.stepper import EngineStepper
from tightknit.backends.cpu.team import Programs, Team
from tightknit.core.backend import Batches, Stepping, StepSums
from tightknit.core.data import DataSet

_PARAMETERS_TO_WAKE_A_THREAD = 200_000


class ExchangingStepper(EngineStepper):
    """A step is two jobs, with the exchange between them: the whole gradient, and the update."""

    def __init__(self, engine: Planner, stepping: Stepping) -> None:
        assert stepping.exchange and not stepping.lazy
        super().__init__(engine, stepping)
        self._exchange = stepping.exchange
        self._gradients = engine.layout.planes(engine.max_threads)
        self._differentiators: dict[tuple[Form, int], tuple[Team, DataBuffers]] = {}
        self._updater = self._plan_update()

    def run(self, data: DataSet, batches: Batches) -> StepSums:
        work = 3 * self._engine.architecture.row_work(data.density)
        key = Form.of(data), self._engine.threads_for(batches.most_rows, work)
        if key not in self._differentiators:
            self._differentiators[key] = self._plan_gradient(*key)
        team, buffers = self._differentiators[key]
        buffers.point_at(data)
        sums, (total, *others) = np.zeros((2, len(batches.steps))), self._gradients[: key[1]]
        for i in range(len(batches.steps)):
            bounds, step = batches.bounds[i : i + 2], batches.steps[i : i + 1]
            batch = Batches(batches.order, bounds, step, batches.seed)
            if bounds[0] == bounds[1]:
                total[:] = 0
            else:
                sums[0, i] = team.run_batches(batch)[0, 0]
                for other in others:
                    total += other
            self._exchange(total)
            sums[1, i] = self._updater.run_batches(batch)[0, 1]
        buffers.release()
        return StepSums(*sums)

    def _plan_gradient(self, form: Form, n_threads: int) -> tuple[Team, DataBuffers]:
        data = DataBuffers(self._layout, form)
        passes = [self._engine.new_pass(self._state[0], data) for _ in range(n_threads)]
        for pass_, gradient in zip(passes, self._gradients, strict=False):
            self._there_and_back(pass_, gradient, set())
        return Team([pass_.programs for pass_ in passes], passes[0].block_rows), data

    def _plan_update(self) -> Team:
        engine, programs = self._engine, []
        n_threads = engine.threads_for(
            engine.architecture.n_parameters, 1, _PARAMETERS_TO_WAKE_A_THREAD
        )
        for rank in range(n_threads):
            nothing, update = (Program(engine.target, engine.dtype) for _ in range(2))
            for key in engine.architecture.parts:
                self._add_summing_update(update, key, self._gradients[:1], rank, n_threads)
            programs.append(Programs(nothing, nothing, nothing, update))
        return Team(programs, engine.block_rows)
