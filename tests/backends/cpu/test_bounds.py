"""Kernels check no bounds, so here every array that they get lies against a forbidden page.

A stray read or write ends the process, and Python's fault handler shows where.
"""

import ctypes
import math
import mmap
import pkgutil
import sys
from importlib import import_module
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from cases import assert_close, problem, smooth_table
from scipy.sparse import csr_array

from tightknit import Network, Objective, Regressor, minimize
from tightknit.backends import cpu
from tightknit.backends.cpu import engine, memory
from tightknit.core.updates import Sgd
from tightknit.kernels.targets import CACHE_LINE, TARGETS, current_target
from tightknit.solvers.minibatch import MiniBatch

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect"),
    pytest.mark.filterwarnings("ignore:.*constant"),
]
targets = pytest.mark.parametrize("name", TARGETS)
NAN_BYTE = 255
MAKERS = "zeros", "empty", "ones", "full", "arange", "array", "ascontiguousarray", "column_stack"


def fenced_zeros(shape, dtype, at_end):
    n_bytes, page = math.prod(np.atleast_1d(shape)) * np.dtype(dtype).itemsize, mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, memory.round_up(n_bytes, page) + 2 * page), np.uint8)
    for fence in (pages[:page], pages[-page:]):
        assert _libc.mprotect(ctypes.c_void_p(fence.ctypes.data), ctypes.c_size_t(page), 0) == 0
    start = len(pages) - page - n_bytes if at_end else page
    return pages[start : start + n_bytes].view(dtype).reshape(shape)


_libc = None if sys.platform == "win32" else ctypes.CDLL(None)


@pytest.fixture(params=[False, True], ids=["start", "end"])
def fenced(request, name, monkeypatch):
    """Fences the engine's own arrays, and gives a function that fences a copy of the caller's."""

    def zeros(shape, dtype=float):
        return fenced_zeros(shape, dtype, request.param)

    def copy(array):
        (own := zeros(array.shape, array.dtype))[:] = array
        return own

    def fencing(make):
        return lambda *arguments, **options: copy(make(*arguments, **options))

    def with_guard_zone(shape, dtype):
        """Kernels may read a little past these. They must neither write there nor use it."""
        n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
        raw = zeros(memory.round_up(n_bytes + memory._READ_PAST_THE_END, CACHE_LINE), np.uint8)
        raw[n_bytes:] = NAN_BYTE
        guard_zones.append(raw[n_bytes:])
        return raw[:n_bytes].view(dtype).reshape(shape)

    guard_zones = []
    monkeypatch.setattr(memory, "aligned_zeros", with_guard_zone)
    makers = {name: fencing(getattr(np, name)) for name in MAKERS}
    for found in pkgutil.iter_modules(cpu.__path__, f"{cpu.__name__}."):
        monkeypatch.setattr(
            import_module(found.name), "np", SimpleNamespace(**vars(np) | makers), False
        )
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)
    monkeypatch.setenv("TIGHTKNIT_TARGET", name)
    yield copy
    assert guard_zones and all((zone == NAN_BYTE).all() for zone in guard_zones)


def results(network, arrays, batch_size, **options):
    X, y, weights = arrays
    f = Objective(network, X, y, "cross_entropy", 5.0, sample_weight=weights, **options)
    theta = network.init(0) + 0.01
    moved = minimize(f, theta, "sgd", max_iter=1, batch_size=batch_size, momentum=0.5, seed=0).theta
    return f.gradient(theta), moved - theta


SHAPES = [
    ((1, 2), 1, 1),
    ((1, 1, 1, 2), 2, 1),
    ((15, 17, 16, 3), 7, 3),
    ((16, 64, 33, 17), 193, 193),
    ((65, 129, 257, 2), 49, 40),
    ((260, 128, 130), 9, 2),
    ((70, 263, 270, 2), 41, 30),
    ((263, 270, 2), 301, 301),
]


def training_cases():
    """Most need many kernels of their own, which `make test` has no time to compile."""
    for name, dtype in product(TARGETS, (np.float32, np.float64)):
        is_usual = TARGETS[name] == current_target() and dtype == np.float32
        yield pytest.param(name, dtype, marks=() if is_usual else pytest.mark.slow)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "dtype"), list(training_cases()))
def test_training(fenced, dtype):
    generator = np.random.default_rng(0)
    for widths, n_rows, batch_size in SHAPES:
        network = Network(widths, "relu", "softmax")
        X, y = generator.normal(size=(n_rows, widths[0])), generator.integers(2, size=n_rows)
        arrays = [fenced(array.astype(dtype)) for array in (X, y, 1 + y)]
        expected = results(network, arrays, batch_size, backend="reference")
        for n_jobs in (1, 3):
            ours = results(network, arrays, batch_size, n_jobs=n_jobs)
            for actual, exact in zip(ours, expected, strict=True):
                assert_close(actual, exact, 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["avx512"])
def test_bfloat16(fenced):
    for widths, n_rows, batch_size in SHAPES:
        f, theta = problem(widths, "tanh", n_rows=n_rows, dtype=np.float32, n_jobs=3)
        moves = []
        for bfloat16 in (True, False):
            solver = MiniBatch(Sgd(momentum=0.5), 1e-3, batch_size, bfloat16=bfloat16)
            run = solver.start(f._problem, theta.astype(np.float32))
            run.step(f._problem, 0.0)
            moves.append(run.stepper.read(1))
        assert_close(*moves, 0.03)


@pytest.mark.slow
@targets
def test_curvature(fenced):
    generator = np.random.default_rng(0)
    for widths, n_rows, _ in SHAPES[:4]:
        network = Network(widths, "tanh")
        X, Y = (fenced(generator.normal(size=(n_rows, widths[i]))) for i in (0, -1))
        theta = network.init(0)
        ours, exact = (Objective(network, X, Y, backend=b, n_jobs=3) for b in ("cpu", "reference"))
        assert_close(ours.hessian(theta) @ theta, exact.hessian(theta) @ theta, 1e-9)
        jacobians = (f._problem.backend.jacobian(theta, X[-5:]) for f in (ours, exact))
        assert_close(*jacobians, 1e-9)


@pytest.mark.slow
@targets
def test_whole_models(fenced):
    """Embeddings, sparse rows with lazy updates, and the program that predicts from raw numbers."""
    X, y = smooth_table(197)
    gappy, sparse = fenced(np.where(X > 2, np.nan, X)[:, :3]), csr_array(X * (X > 0))
    sparse.data, sparse.indices, sparse.indptr = map(
        fenced, (sparse.data, sparse.indices, sparse.indptr)
    )
    for rows in (gappy, sparse):
        model = Regressor(hidden=(17, 5), epochs=2, n_members=1, n_jobs=3).fit(rows, y)
        assert_close(model.predict(rows[-3:]), model.predict(rows)[-3:], 1e-4)
    days = pd.Timestamp("2020", tz="Asia/Tokyo") + pd.to_timedelta(300 * X[:, 0], "D")
    frame = pd.DataFrame({"day": days, "x": gappy[:, 1], "few": X[:, 2].round().astype(str)})
    frame = frame.astype({"few": "category"}).assign(many=pd.Categorical(np.arange(197) % 19))
    model.fit(frame, y)
    assert_close(model.predict(frame[-3:]), model.predict(frame)[-3:], 1e-4)
