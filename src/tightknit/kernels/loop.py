"""The compiled loop that each thread runs: whole runs of steps, with no Python between them.

A step is a series of phases, and a phase is a fixed set of tasks. A thread does its own tasks, and
then any that a slower thread has not begun. Each task has its own sums, so the results do not
depend on which thread did it.
"""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from llvmlite import ir

from tightknit.core.backend import STEP
from tightknit.kernels import vector_math as xp
from tightknit.kernels.compiler import compile_function
from tightknit.kernels.emitter import Emitter, Record, Variable
from tightknit.kernels.records import CALL, JOB, THREAD
from tightknit.kernels.system import atomic_read, atomic_update, call_at, flushing_denormals, pause
from tightknit.kernels.targets import TARGETS
from tightknit.kernels.values import I64, Pointer, Value

_SPINS_BEFORE_HELPING = 50  # A thread that is only a little late has its task's data in cache.
# A few microseconds. After that, the thread that we wait for may be waiting for our core.
_SPINS_BEFORE_YIELDING = 200


def _run_steps(job_address: Value, rank: Value) -> None:
    e = Emitter(rank.builder, TARGETS["generic"], np.dtype(np.float64), rank.like(0))
    job = Record(job_address, JOB)
    phases = Pointer(job["phases"], I64, 1)
    with flushing_denormals(e.builder):
        for step in e.range(0, job["n_steps"]):
            for i in e.range(0, job["n_phases"]):
                tasks, is_whole = phases.scalar(2 * i), phases.scalar(2 * i + 1) > 0
                _run_phase(e, job, rank, step * job["n_phases"] + i + 1, tasks, step, is_whole)


def _run_phase(
    e: Emitter, job: Record, rank: Value, phase: Value, tasks: Value, step: Value, is_whole: Value
) -> None:
    """Ends once all the tasks are done. It waits for no thread that has not claimed one."""
    n_tasks, n_threads, finished = job["n_tasks"], job["n_threads"], job.pointer("finished")
    first, stop = n_tasks * rank // n_threads, n_tasks * (rank + 1) // n_threads
    is_shared, n_turns = n_threads > 1, Variable(n_tasks)

    def is_pending() -> Value:
        return atomic_read(finished) < phase * n_tasks

    def spin(most: int) -> None:
        for _ in e.loop(e.integer(0), lambda n: (n < most) & is_pending(), lambda n: n + 1):
            pause(e.builder)

    for turn in e.loop(e.integer(0), lambda turn: turn < n_turns.value, lambda turn: turn + 1):
        with e.when(turn.equals(stop - first)):
            spin(_SPINS_BEFORE_HELPING)
            n_turns.value = xp.where(is_pending(), n_tasks, turn)
        # Others' tasks are taken from the end that their owners reach last.
        task = xp.where(turn < stop - first, first + turn, stop - 1 - turn)
        task += xp.where(task < 0, n_tasks, 0)
        address, is_ours = tasks + task * THREAD.itemsize, Variable(turn < n_turns.value)
        with e.when(is_ours.value & is_shared):
            is_ours.value = _claim(e, Record(address, THREAD).pointer("claimed"), phase)
        with e.when(is_ours.value):
            _run_task(e, job, address, task, step, is_whole)
            with e.when(is_shared):
                atomic_update(finished, "add", e.integer(1))
    with e.when(is_shared):
        spin(_SPINS_BEFORE_YIELDING)
        for _ in e.loop(phase, lambda _: is_pending(), lambda same: same):
            call_at(job["yield_function"])


def _claim(e: Emitter, claimed: Pointer, phase: Value) -> Value:
    """Whether this thread is the first to take a task in this phase."""
    is_first = Variable(atomic_read(claimed) < phase)  # Reading leaves the line in others' caches.
    with e.when(is_first.value):
        is_first.value = atomic_update(claimed, "max", phase) < phase
    return is_first.value


def _run_task(
    e: Emitter, job: Record, address: Value, task: Value, step: Value, is_whole: Value
) -> None:
    """On the whole batch, or on the task's own rows of it."""
    thread, bounds = Record(address, THREAD), Pointer(job["bounds"], I64, 1)
    thread["order"], thread["seed"] = job["order"], job["seed"]
    thread["last"] = bounds.scalar(job["n_steps"]) - 1
    thread["step"] = job["steps"] + step * STEP.itemsize
    thread["loss"] = thread["squares"] = e.integer(0)
    start = bounds.scalar(step)
    batch_rows = bounds.scalar(step + 1) - start

    def run(program: str) -> None:
        def has_kernel(call: Value) -> Value:
            return Pointer(call, I64, 1).scalar() > 0

        for call in e.loop(thread[program], has_kernel, lambda call: call + CALL.itemsize):
            call_at(Pointer(call, I64, 1).scalar(), call + 8, address)

    with e.when(is_whole):
        thread["first"], thread["rows"] = start, batch_rows
        thread["place"], thread["fresh"] = e.integer(0), e.integer(1)
        run("whole_batch")
    with e.when(is_whole.equals(0)):
        first = start + batch_rows * task // job["n_tasks"]
        n_rows = start + batch_rows * (task + 1) // job["n_tasks"] - first
        # A task with no rows still runs one empty block, which clears its gradient.
        n_blocks = xp.maximum((n_rows + job["block_rows"] - 1) // job["block_rows"], 1)
        run("before")
        for block in e.range(0, n_blocks):
            low, high = (first + n_rows * edge // n_blocks for edge in (block, block + 1))
            thread["first"], thread["rows"] = low, high - low
            thread["place"] = low - xp.where(thread["whole_batch"] > 0, start, 0)
            thread["coming"] = xp.where(block + 1 < n_blocks, high, first + batch_rows)
            run("each_block")
            thread["fresh"] = e.integer(0)
        run("after")
    with e.when(job["sums"] > 0):
        sums = Pointer(job["sums"], ir.DoubleType(), 1) + 2 * (task * job["n_steps"] + step)
        for i, name in enumerate(("loss", "squares")):
            sums.store(i, sums.scalar(i) + thread[name])


@cache
def compiled_loop() -> Callable[[int, int], None]:
    """run(job's address, thread's rank). ctypes lets go of the GIL for the call."""
    compiled = compile_function(_run_steps, "run_steps()")
    run = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(compiled.address)
    vars(run)["owner"] = compiled  # keeps the machine code alive
    return run
