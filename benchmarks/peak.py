"""The CPU's float32 multiply-add peak, from a loop that touches no memory."""

import time

import numpy as np

from tightknit.backends.cpu.memory import Buffer, aligned_zeros
from tightknit.backends.cpu.team import Program, Programs, Team
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.targets import current_target

CHAINS, ROUNDS = 12, 5_000_000


def multiply_adds(e: Emitter, numbers: Matrix) -> None:
    factor = numbers.row(CHAINS).vector()
    sums = [Variable(numbers.row(i).vector()) for i in range(CHAINS)]
    for _ in e.range(0, ROUNDS):
        for total in sums:
            total.value = factor.apply("fmuladd", total.value, factor)
    for i, total in enumerate(sums):
        numbers.row(i).store(0, total.value)


def peak_flops(n_threads: int) -> float:
    target, dtype = current_target(), np.dtype(np.float32)
    lanes = target.vector_bytes // dtype.itemsize
    programs = [Programs(*(Program(target, dtype) for _ in range(3))) for _ in range(n_threads)]
    for own in programs:
        numbers = aligned_zeros((CHAINS + 1, lanes), dtype)
        numbers[:] = 0.5
        own.before.add(multiply_adds, Buffer(numbers))
    team = Team(programs, block_rows=1)
    best = np.inf
    for _ in range(20):
        start = time.perf_counter()
        team.run_rows(0, 0)
        best = min(best, time.perf_counter() - start)
    return 2 * CHAINS * ROUNDS * lanes * n_threads / best
