"""The CPU's float32 multiply-add peak, from a loop that touches no memory, and a step's work."""

import time
from itertools import pairwise

import numpy as np
from harness import Shape, mlp_settings

from tightknit.backends.choice import make_backend
from tightknit.backends.cpu.gradients import skipping_pays
from tightknit.backends.cpu.memory import Buffer, aligned_zeros
from tightknit.backends.cpu.team import Program, Programs, Team
from tightknit.core.architecture import Architecture
from tightknit.core.losses import CrossEntropy
from tightknit.kernels.emitter import Emitter, Matrix, Variable
from tightknit.kernels.targets import current_target
from tightknit.sklearn import MLPClassifier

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


def active_shares(shape: Shape) -> np.ndarray:
    """Of each hidden layer's ReLU units, as a mean over the run."""
    (X, y), mlp, shares = shape.data(), MLPClassifier(**mlp_settings(shape)), []
    for _ in range(shape.epochs):
        z = X[:2000]
        mlp.partial_fit(X, y, classes=np.unique(y))
        for weights, bias in zip(mlp.coefs_[:-1], mlp.intercepts_, strict=False):
            z = np.maximum(z @ weights + bias, 0)
            shares.append(np.mean(z > 0))
    return np.reshape(shares, (shape.epochs, -1)).mean(axis=0)


def flops_done(shape: Shape) -> float:
    """In one step's products, less those with the zeros that the engine skips."""
    architecture = Architecture.checked(shape.widths, shape.activation, "softmax", True)
    layout = make_backend(architecture, CrossEntropy(), np.dtype(shape.precision)).layout
    active, total = [1.0, *active_shares(shape), 1.0], 0.0
    for layer, (n_in, n_out) in enumerate(pairwise(shape.widths)):
        below, above = active[layer : layer + 2]
        forward = below if skipping_pays(layout, n_in, n_out) else 1
        backward = above if skipping_pays(layout, n_out, n_in) else 1
        gradient = above if skipping_pays(layout, shape.batch_size, n_in) else 1
        total += n_in * n_out * (forward + gradient + backward * (layer > 0))
    return 2 * shape.batch_size * total
