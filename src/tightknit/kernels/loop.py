"""The compiled loop that each thread runs: whole runs of steps, with no Python between them."""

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
    atomic_read,
    call_kernel,
    flush_denormals,
    pointer_to,
    restore_float_mode,
    wait_a_moment,
)

_CALL_BYTES, _THREAD_BYTES, _STEP_BYTES = CALL.itemsize, THREAD.itemsize, STEP.itemsize
_ARRIVALS, _CANCELLED = (dict(JOB.fields or {})[name][1] for name in ("arrivals", "cancelled"))
# A few microseconds. After that, the thread that we wait for may be waiting for our core.
_SPINS_BEFORE_YIELDING = 200


@register_jitable
def _run_program(call: int, thread_address: int) -> None:
    while atomic_read(call):
        call_kernel(atomic_read(call), call + 8, thread_address)
        call += _CALL_BYTES


@register_jitable
def _barrier(job_address: int, n_threads: int, yield_function: int) -> bool:
    """Waits for every thread. False means that the job was cancelled."""
    if n_threads == 1:
        return True
    everyone = (atomic_increment(job_address + _ARRIVALS) // n_threads + 1) * n_threads
    spins = 0
    while atomic_read(job_address + _ARRIVALS) < everyone:
        if atomic_read(job_address + _CANCELLED):
            return False
        spins += 1
        wait_a_moment(yield_function if spins > _SPINS_BEFORE_YIELDING else 0)
    return True


def _run_steps(job_address: int, rank: int) -> None:
    job = carray(pointer_to(job_address), 1, JOB)[0]
    address = job.threads + rank * _THREAD_BYTES
    thread = carray(pointer_to(address), 1, THREAD)[0]
    n_threads, n_steps = job.n_threads, job.n_steps
    bounds = carray(pointer_to(job.bounds), n_steps + 1, np.int64)
    sums = carray(pointer_to(job.sums), (n_threads, n_steps, 2), np.float64)
    thread.order, thread.seed, thread.last = job.order, job.seed, bounds[n_steps] - 1
    float_mode = flush_denormals()

    for step in range(n_steps):
        thread.step = job.steps + step * _STEP_BYTES
        thread.loss = thread.squares = 0.0
        batch_rows = bounds[step + 1] - bounds[step]
        first = bounds[step] + batch_rows * rank // n_threads
        n_rows = bounds[step] + batch_rows * (rank + 1) // n_threads - first
        # A thread with no rows still runs one empty block, which clears its gradient.
        n_blocks = max(1, (n_rows + job.block_rows - 1) // job.block_rows)

        _run_program(thread.before, address)
        for block in range(n_blocks):
            thread.first = first + n_rows * block // n_blocks
            thread.rows = first + n_rows * (block + 1) // n_blocks - thread.first
            thread.place = thread.first - (bounds[step] if thread.update else 0)
            is_last = block == n_blocks - 1
            thread.coming = first + batch_rows if is_last else thread.first + thread.rows
            _run_program(thread.each_block, address)
            thread.fresh = 0
        _run_program(thread.after, address)

        if thread.update:
            if not _barrier(job_address, n_threads, job.yield_function):
                break
            # An update's block is the whole batch.
            thread.first, thread.place, thread.rows, thread.fresh = bounds[step], 0, batch_rows, 1
            _run_program(thread.update, address)
            if not _barrier(job_address, n_threads, job.yield_function):
                break
        if job.sums:
            sums[rank, step, 0], sums[rank, step, 1] = thread.loss, thread.squares

    restore_float_mode(float_mode)


@cache
def compiled_loop() -> Callable[[int, int], None]:
    """run(job's address, thread's rank). ctypes lets go of the GIL for the call."""
    compiled = compile_function(_run_steps, "run_steps")
    run = compiled.ctypes
    run.owner = compiled  # keeps the machine code alive
    return run
