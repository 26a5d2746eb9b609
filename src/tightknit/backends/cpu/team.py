"""Programs, which are lists of kernel calls, and the team of threads that runs them."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.cpu.memory import Buffer, address_of, aligned_zeros
from tightknit.core.backend import Batches
from tightknit.kernels.compiler import Kernel, compile_kernel, runtime_parameters
from tightknit.kernels.loop import compiled_loop
from tightknit.kernels.records import CALL, JOB, THREAD
from tightknit.kernels.system import yield_function
from tightknit.kernels.targets import Target
from tightknit.runtime.caching import cached_property
from tightknit.runtime.threads import run_together

_yield_function = cache(yield_function)


class Program:
    """A list of kernel calls with their arguments, for the compiled loop to run in order."""

    def __init__(self, target: Target, dtype: np.dtype[Any]) -> None:
        self._target, self._dtype = target, dtype
        self._calls: list[tuple[Any, tuple[Buffer | float, ...]]] = []

    def add(self, kernel: Kernel, *arguments: Buffer | float, **options: Any) -> None:
        """Append a kernel call. Each set of options is compiled separately, on first use."""
        assert len(arguments) == len(runtime_parameters(kernel)), kernel.__name__
        options = (kernel.__kwdefaults__ or {}) | options
        compiled = compile_kernel(kernel, self._target, self._dtype, **options)
        self._calls.append((compiled, arguments))

    def __len__(self) -> int:
        return len(self._calls)

    def __getitem__(self, span: slice) -> "Program":
        part = Program(self._target, self._dtype)
        part._calls = self._calls[span]
        return part

    def extend(self, other: "Program") -> None:
        self._calls += other._calls

    @cached_property
    def address(self) -> int:
        """The address of the program's call records. Calls added after this is read are lost."""
        self._records = np.zeros(len(self._calls) + 1, CALL)
        for i, (compiled, arguments) in enumerate(self._calls):
            self._records["kernel"][i] = compiled.address
            self._records["arguments"][i, : len(arguments)] = [_slot(a) for a in arguments]
        return address_of(self._records)


def _slot(argument: Buffer | float) -> int:
    """Encode a kernel argument as 64 bits: a buffer's address, a float's bits, or an integer."""
    if isinstance(argument, Buffer):
        return argument.address
    if isinstance(argument, float):
        return int(np.float64(argument).view(np.int64))
    return argument


class Programs(NamedTuple):
    """The lists of kernel calls that one parallel task runs in one stage of a step.

    `each_block` runs on each block of the task's own rows, and `before` and `after` run once around
    that loop. `whole_batch` runs last, on all the batch's rows.
    """

    before: Program
    each_block: Program
    after: Program
    whole_batch: Program | None = None


class Team:
    """A group of threads that runs a fixed set of tasks, one job at a time.

    By default there is one thread for each task.
    """

    def __init__(
        self,
        programs: Sequence[Programs],
        block_rows: int,
        earlier: Sequence[Sequence[Programs]] = (),
        n_threads: int | None = None,
    ) -> None:
        """Build the records that tell the compiled loop which programs each thread runs.

        A task is one parallel share of the work. `programs` has each task's programs for the last
        stage, and `earlier` has such a list for each stage before it. A task works through its rows
        in blocks of at most `block_rows`.
        """
        self.n_tasks, self.n_threads = len(programs), n_threads or len(programs)
        self._stages, self._loop = [*earlier, programs], compiled_loop()
        self._tasks = aligned_zeros((len(self._stages), self.n_tasks), THREAD)
        phases = []
        for records, stage in zip(self._tasks, self._stages, strict=True):
            for record, planned in zip(records, stage, strict=True):
                for name, program in planned._asdict().items():
                    record[name] = 0 if program is None else program.address
            if any(len(p.before) + len(p.each_block) + len(p.after) for p in stage):
                phases.append((address_of(records), 0))
            if stage[0].whole_batch is not None:
                phases.append((address_of(records), 1))
        self._phases, self._losses = np.array(phases, np.int64), self._tasks["loss"][-1]
        self._span = np.zeros(2, np.int64)
        job = aligned_zeros((1,), JOB)
        self._job, self._job_address = job[0], address_of(job)
        self._job["n_threads"], self._job["n_tasks"] = self.n_threads, self.n_tasks
        self._job["n_phases"], self._job["phases"] = len(phases), address_of(self._phases)
        self._job["block_rows"], self._job["yield_function"] = block_rows, _yield_function()
        self._job["n_steps"], self._job["bounds"] = 1, address_of(self._span)
        self._order: NDArray[np.int64] | None = None  # kept alive for the job
        self._n_running = self.n_threads

    def clear_gradients(self) -> None:
        """Reset the gradients, so that each task's next block of rows overwrites them."""
        self._tasks["fresh"] = 1

    def follow(self, order: NDArray[np.int64] | None) -> None:
        """Set the row indices that the ranges given to `run_rows` refer to.

        With None, those ranges refer to the data's rows directly.
        """
        self._order, self._job["order"] = order, 0 if order is None else address_of(order)

    def run_rows(self, first: int, stop: int) -> None:
        """Run the programs once over the rows from `first` to `stop`.

        A team that is used for `run_batches` must not call this.
        """
        self._span[0], self._span[1] = first, stop
        self._run()

    @property
    def loss(self) -> float:
        """The total loss from the last call of `run_rows`."""
        return float(sum(self._losses.tolist()))

    def run_batches(self, batches: Batches, n_threads: int | None = None) -> NDArray[np.float64]:
        """Run mini-batch steps, and return each step's loss and its sum of squared weights.

        The result has the shape (steps, 2), and is bit-for-bit the same on fewer threads.
        """
        n_steps = len(batches.steps)
        sums = np.zeros((self.n_tasks, n_steps, 2))
        job = self._job
        job["n_threads"] = self._n_running = n_threads or self.n_threads
        job["n_steps"], job["seed"] = n_steps, batches.seed
        job["bounds"], job["order"] = address_of(batches.bounds), address_of(batches.order)
        job["steps"], job["sums"] = address_of(batches.steps), address_of(sums)
        self.clear_gradients()
        self._run()
        return sums[0] if self.n_tasks == 1 else sums.sum(axis=0)

    def _run(self) -> None:
        if self._n_running == 1:
            self._loop(self._job_address, 0)
            return
        self._job["finished"] = self._tasks["claimed"] = 0
        run_together(partial(self._loop, self._job_address), self._n_running)
