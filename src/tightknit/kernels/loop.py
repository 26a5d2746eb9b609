"""The compiled loop that each thread runs: whole runs of steps, with no Python between them.

A step is a series of phases, and a phase is a fixed set of tasks. A thread does its own tasks, and
then any that a slower thread has not begun. Each task has its own sums, so the results do not
depend on which thread did it.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import carray
from numba.extending import register_jitable

from tightknit.core.backend import STEP
from tightknit.kernels.compiler import compile_function
from tightknit.kernels.records import CALL, JOB, THREAD
from tightknit.kernels.system import (
    atomic_increment,
    atomic_raise,
    atomic_read,
    call_kernel,
    flush_denormals,
    pointer_to,
    restore_float_mode,
    wait_a_moment,
)

_CALL_BYTES, _THREAD_BYTES, _STEP_BYTES = CALL.itemsize, THREAD.itemsize, STEP.itemsize
_FINISHED, _CLAIMED = dict(JOB.fields or {})["finished"][1], dict(THREAD.fields or {})["claimed"][1]
_SPINS_BEFORE_HELPING = 50  # A thread that is only a little late has its task's data in cache.
# A few microseconds. After that, the thread that we wait for may be waiting for our core.
_SPINS_BEFORE_YIELDING = 200


@register_jitable
def _run_program(call: int, thread_address: int) -> None:
    while atomic_read(call):
        call_kernel(atomic_read(call), call + 8, thread_address)
        call += _CALL_BYTES


@register_jitable
def _run_task(job_address: int, address: int, task: int, step: int, is_whole: bool) -> None:
    """On the whole batch, or on the task's own rows of it."""
    job, thread = (
        carray(pointer_to(job_address), 1, JOB)[0],
        carray(pointer_to(address), 1, THREAD)[0],
    )
    bounds = carray(pointer_to(job.bounds), job.n_steps + 1, np.int64)
    thread.order, thread.seed, thread.last = job.order, job.seed, bounds[job.n_steps] - 1
    thread.step, thread.loss, thread.squares = job.steps + step * _STEP_BYTES, 0.0, 0.0
    batch_rows = bounds[step + 1] - bounds[step]
    if is_whole:
        thread.first, thread.place, thread.rows, thread.fresh = bounds[step], 0, batch_rows, 1
        _run_program(thread.whole_batch, address)
    else:
        first = bounds[step] + batch_rows * task // job.n_tasks
        n_rows = bounds[step] + batch_rows * (task + 1) // job.n_tasks - first
        # A task with no rows still runs one empty block, which clears its gradient.
        n_blocks = max(1, (n_rows + job.block_rows - 1) // job.block_rows)
        _run_program(thread.before, address)
        for block in range(n_blocks):
            thread.first = first + n_rows * block // n_blocks
            thread.rows = first + n_rows * (block + 1) // n_blocks - thread.first
            thread.place = thread.first - (bounds[step] if thread.whole_batch else 0)
            is_last = block == n_blocks - 1
            thread.coming = first + batch_rows if is_last else thread.first + thread.rows
            _run_program(thread.each_block, address)
            thread.fresh = 0
        _run_program(thread.after, address)
    if job.sums:
        sums = carray(pointer_to(job.sums), (job.n_tasks, job.n_steps, 2), np.float64)
        sums[task, step, 0] += thread.loss
        sums[task, step, 1] += thread.squares


@register_jitable
def _run_phase(
    job_address: int, rank: int, phase: int, tasks: int, step: int, is_whole: bool
) -> None:
    """Returns once all the tasks are done. It waits for no thread that has not claimed one."""
    job = carray(pointer_to(job_address), 1, JOB)[0]
    n_tasks, is_alone = job.n_tasks, job.n_threads == 1
    first, stop = n_tasks * rank // job.n_threads, n_tasks * (rank + 1) // job.n_threads
    for turn in range(n_tasks):
        if turn == stop - first and _await(job_address, phase * n_tasks, _SPINS_BEFORE_HELPING):
            break
        # Others' tasks are taken from the end that their owners reach last.
        task = first + turn if turn < stop - first else (stop - 1 - turn + n_tasks) % n_tasks
        address = tasks + task * _THREAD_BYTES
        if is_alone or _claim(address, phase):
            _run_task(job_address, address, task, step, is_whole)
            if not is_alone:
                atomic_increment(job_address + _FINISHED)
    if not (is_alone or _await(job_address, phase * n_tasks, _SPINS_BEFORE_YIELDING)):
        while atomic_read(job_address + _FINISHED) < phase * n_tasks:
            wait_a_moment(job.yield_function)


@register_jitable
def _claim(address: int, phase: int) -> bool:
    claimed = address + _CLAIMED
    return bool(atomic_read(claimed) < phase and atomic_raise(claimed, phase) < phase)


@register_jitable
def _await(job_address: int, n_finished: int, most_spins: int) -> bool:
    for _ in range(most_spins):
        if atomic_read(job_address + _FINISHED) >= n_finished:
            return True
        wait_a_moment(0)
    return False


def _run_steps(job_address: int, rank: int) -> None:
    job = carray(pointer_to(job_address), 1, JOB)[0]
    phases = carray(pointer_to(job.phases), (job.n_phases, 2), np.int64)
    float_mode = flush_denormals()
    for step in range(job.n_steps):
        for i in range(job.n_phases):
            phase = step * job.n_phases + i + 1
            _run_phase(job_address, rank, phase, phases[i, 0], step, phases[i, 1] > 0)
    restore_float_mode(float_mode)


@cache
def compiled_loop() -> Callable[[int, int], None]:
    """run(job's address, thread's rank). ctypes lets go of the GIL for the call."""
    compiled = compile_function(_run_steps, "run_steps")
    run = compiled.ctypes
    run.owner = compiled  # keeps the machine code alive
    return run
