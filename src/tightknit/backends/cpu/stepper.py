"""Multithreaded mini-batch steps, in one process or with gradients summed over MPI ranks."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.corruption import Corrupter
from tightknit.backends.cpu.gradients import Piece, even_share, share_of
from tightknit.backends.cpu.memory import Buffer, DataBuffers, Form, shared_room
from tightknit.backends.cpu.pacing import Pacer
from tightknit.backends.cpu.passes import Pass, Slabs
from tightknit.backends.cpu.planner import Planner
from tightknit.backends.cpu.sharing import Sharing
from tightknit.backends.cpu.team import Program, Programs, Team
from tightknit.core.architecture import Key
from tightknit.core.backend import Batches, Stepping, StepSums
from tightknit.core.data import DataSet
from tightknit.core.updates import RULES
from tightknit.kernels import sparse
from tightknit.kernels.update import update, update_from_rows

_FEW_ROWS = 3
_PARAMETERS_TO_WAKE_A_THREAD = 200_000


class EngineStepper:
    """The CPU engine's mini-batch optimiser, which runs many steps in one compiled loop.

    Each parallel task runs the forward and backward passes on its share of a batch, and then
    updates its share of the parameters. For a large layer, a task instead computes the gradient of
    its own share of the weights from the whole batch (see `Sharing`).
    """

    def __init__(self, engine: Planner, stepping: Stepping) -> None:
        self._engine, self._layout = engine, engine.layout
        rule, self._factors, self._dropout, self._lazy, self._bfloat16, _, bounded = stepping[:7]
        self._corruption = stepping.corruption
        # Rules that differ only in their coefficients share a kernel.
        self._rule = next(name for name, kind in RULES.items() if kind.direction is rule.direction)
        self._options = {"rule": self._rule, "bounded": bounded}  # of the update kernels
        self._state = engine.layout.planes(1 + rule.n_moments + 2 * bounded)
        self._plans: dict[Form, tuple[int, Pacer, DataBuffers]] = {}

    def run(self, data: DataSet, batches: Batches) -> StepSums:
        form, batch_size = Form.of(data, self._engine.architecture), batches.most_rows
        if form not in self._plans or self._plans[form][0] < batch_size:
            self._plans[form] = batch_size, *self._plan(form, batch_size, data.density)
        _, pacer, buffers = self._plans[form]
        buffers.point_at(data)
        sums = pacer.run(batches)
        buffers.release()
        return StepSums(sums[:, 0], sums[:, 1])

    def read(self, index: int) -> NDArray[Any]:
        return self._layout.unpack(self._state[index])

    def write(self, index: int, values: NDArray[Any]) -> None:
        self._layout.pack(values, self._state[index])

    def _plan(self, form: Form, batch_size: int, density: float) -> tuple[Pacer, DataBuffers]:
        engine, data = self._engine, DataBuffers(self._layout, form)
        assert form.index_bits or not self._lazy
        work = engine.architecture.row_work(density if self._lazy else 1.0)
        sharing = Sharing.of(engine, batch_size, work, bool(form.index_bits), self._lazy)
        n_tasks, large = sharing.n_tasks, sharing.large
        gradients, common, tasks = self._layout.planes(n_tasks), list[Buffer](), []
        for task, gradient in enumerate(gradients):
            room = shared_room(partial(self._layout.kept, batch_size), common) if large else None
            pass_ = engine.new_pass(self._state[0], data, -(-batch_size // n_tasks), room)
            pass_.slabs = Slabs(sharing.in_slabs, task, n_tasks, batch_size)
            deltas = self._there_and_back(pass_, gradient, large)
            program = Program(engine.target, engine.dtype)
            for key in engine.architecture.parts:
                if key == ("weights", 0) and self._lazy:
                    self._add_lazy_update(program, data, deltas[0], task, n_tasks)
                elif key[0] == "weights" and key[1] in large:
                    share = share_of(self._layout, key[1], task, n_tasks)
                    self._add_share(program, pass_, key[1], deltas[key[1]], share, batch_size)
                else:
                    self._add_summing_update(program, key, gradients, task, n_tasks)
            tasks.append(pass_.stages(program))
        *earlier, last = zip(*tasks, strict=True)
        return Pacer(Team(last, pass_.block_rows, earlier, sharing.n_threads)), data

    def _there_and_back(self, pass_: Pass, gradient: NDArray[Any], leaving: set[int]) -> Any:
        """Add the kernel calls for the forward and backward passes to `pass_`.

        Return the loss's derivatives with respect to each layer's pre-activations. The weight
        gradients of the layers in `leaving` are skipped.
        """
        pass_.bfloat16 = self._bfloat16
        pass_.corrupter = Corrupter(self._corruption, self._layout, pass_.add)
        scores = pass_.scores(training=True, dropout=self._dropout)
        return pass_.backward(pass_.loss(self._engine.loss, scores), gradient, leaving=leaving)

    def _add_share(
        self, program: Program, pass_: Pass, layer: int, deltas: Buffer, share: Piece, n_rows: int
    ) -> None:
        """Add the kernel calls that update one block, `share`, of a large layer's weights.

        They compute the block's gradient from the whole batch, and then apply it.
        """
        key: Key = "weights", layer
        theta = self._layout.views(self._state[0])[key]
        if n_rows <= _FEW_ROWS and not self._bfloat16:
            factors = pass_.inputs[layer].columns(share.inputs), deltas.columns(share.outputs)
            scalars = self._state.shape[1], *map(float, self._factors[key])
            program.add(update_from_rows, Buffer(theta[share]), *factors, *scalars, **self._options)
            return
        for piece, values in pass_.weight_gradient(layer, deltas, n_rows).in_pieces(program, share):
            self._add_update(program, key, theta[piece], values, 1)

    def _add_lazy_update(
        self, program: Program, data: DataBuffers, deltas: Buffer, task: int, n_tasks: int
    ) -> None:
        """Add kernel calls that update only the first-layer weights of the features in the batch.

        The gradient buffer has room for every feature, but the operating system allocates only the
        pages that a batch writes to.
        """
        theta = self._layout.views(self._state[0])["weights", 0][task::n_tasks]
        gradient = Buffer(self._layout.matrix(1 + len(theta), theta.shape[1]))
        ledger = Buffer(np.zeros((2, 1 + len(theta)), np.int32))
        arguments = data.sparse, deltas, gradient, ledger, task, n_tasks
        program.add(sparse.touched_gradient, *arguments, index_bits=data.index_bits)
        buffers = Buffer(theta), gradient, ledger
        scalars = self._state.shape[1], *map(float, self._factors["weights", 0])
        program.add(sparse.update_touched, *buffers, *scalars, rule=self._rule)

    def _add_summing_update(
        self, program: Program, key: Key, gradients: NDArray[Any], task: int, n_tasks: int
    ) -> None:
        """Add a kernel call that sums all the parallel tasks' gradients and applies the update.

        It covers only this task's share of the parameter array `key`.
        """
        layout, (_, rows, columns) = self._layout, self._engine.architecture.parts[key]
        share = even_share(rows * layout.stride(columns), layout.line, task, n_tasks)
        theta = self._state[:1, layout.spans[key]][:, share]
        first = gradients[:1, layout.spans[key]][:, share]
        self._add_update(program, key, theta, Buffer(first), len(gradients))

    def _add_update(
        self, program: Program, key: Key, theta: NDArray[Any], gradient: Buffer, n_gradients: int
    ) -> None:
        sizes = self._state.shape[1], n_gradients, int(key[0] == "bias")
        factors = map(float, self._factors[key])
        program.add(update, Buffer(theta), gradient, *sizes, *factors, **self._options)


class ExchangingStepper(EngineStepper):
    """A stepper for MPI: each step computes the whole gradient, all-reduces it, then updates."""

    def __init__(self, engine: Planner, stepping: Stepping) -> None:
        assert stepping.exchange and not stepping.lazy
        super().__init__(engine, stepping)
        self._exchange = stepping.exchange
        self._gradients = engine.layout.planes(engine.max_threads)
        self._differentiators: dict[tuple[Form, int], tuple[Team, DataBuffers]] = {}
        self._updater = self._plan_update()

    def run(self, data: DataSet, batches: Batches) -> StepSums:
        work = 3 * self._engine.architecture.row_work(data.density)
        form = Form.of(data, self._engine.architecture)
        key = form, self._engine.threads_for(batches.most_rows, work)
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
        n_parameters = engine.architecture.n_parameters
        n_threads = engine.threads_for(n_parameters, 1, _PARAMETERS_TO_WAKE_A_THREAD)
        for rank in range(n_threads):
            nothing, update = (Program(engine.target, engine.dtype) for _ in range(2))
            for key in engine.architecture.parts:
                self._add_summing_update(update, key, self._gradients[:1], rank, n_threads)
            programs.append(Programs(nothing, nothing, nothing, update))
        return Team(programs, engine.block_rows)
