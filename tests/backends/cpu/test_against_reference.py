"""The engine gives the reference's numbers, on every row of the CPU table."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import array_api_strict
import numpy as np
import pytest
from cases import EVERY_TARGET, HEADS, assert_close, problem

from tightknit import minimize
from tightknit.backends.cpu import engine, planner
from tightknit.backends.reference.backend import Reference
from tightknit.core.activations import ACTIVATIONS
from tightknit.core.data import Subset
from tightknit.core.updates import Adam
from tightknit.kernels.targets import TARGETS
from tightknit.solvers.minibatch import MiniBatch

TOLERANCE = {np.float32: 3e-5, np.float64: 1e-12}
precisions = pytest.mark.parametrize("dtype", TOLERANCE)


@pytest.fixture(autouse=True)
def threads_for_any_amount_of_work(monkeypatch):
    monkeypatch.setattr(engine.Engine, "threads_for", lambda self, *_: self.max_threads)


def around(*edges):
    return sorted({edge + offset for edge in edges for offset in (-1, 0, 1)} - {0})


def assert_same_gradient(n_jobs, **settings):
    f, theta = problem(n_jobs=n_jobs, **settings)
    value, gradient = problem(backend="reference", **settings)[0].value_and_gradient(theta)
    tolerance = TOLERANCE[settings["dtype"]]
    assert f.value(theta) == pytest.approx(value, rel=tolerance, abs=tolerance)
    assert_close(f.gradient(theta), gradient, tolerance)


@pytest.mark.slow
@precisions
@pytest.mark.parametrize("name", EVERY_TARGET)
def test_every_tile_edge(name, dtype, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", name)
    target = TARGETS[name]
    lanes, widest = target.vector_bytes // np.dtype(dtype).itemsize, len(target.tile_rows)
    depth = target.panel_bytes // (widest * target.vector_bytes)
    widths = around(1, *range(lanes, (widest + 2) * lanes, lanes), *target.tile_rows, depth)
    batches = around(1, 4, *target.tile_rows, 2 * max(target.tile_rows), planner.BLOCK_ROWS)
    for n_jobs in (1, 3):
        settings = {"activation": "relu", "loss": "cross_entropy", "dtype": dtype, "weighted": True}
        for i, width in enumerate(widths):
            shape = width, widths[i - 1], width, max(2, widths[i - 2])
            assert_same_gradient(n_jobs, widths=shape, n_rows=13, **settings)
        for n_rows in batches:
            assert_same_gradient(
                n_jobs, widths=(5, widest * lanes + 1, 3), n_rows=n_rows, **settings
            )


@precisions
@pytest.mark.parametrize("name", EVERY_TARGET)
def test_training_with_dropout_on_every_target(name, dtype, monkeypatch):
    monkeypatch.setenv("TIGHTKNIT_TARGET", name)
    settings = {"widths": (7, 33, 18, 3), "activation": ("relu", "silu"), "n_rows": 50, "C": 5.0}
    options = {"max_iter": 3, "batch_size": 16, "dropout": 0.2, "weight_decay": 0.1, "seed": 0}
    exact = minimize(*problem(backend="reference", dtype=dtype, **settings), "adam", **options)
    for n_jobs in (1, 2, 5):
        ours = minimize(*problem(n_jobs=n_jobs, dtype=dtype, **settings), "adam", **options)
        assert_close(ours.theta, exact.theta, TOLERANCE[dtype])


@pytest.mark.slow
@precisions
@pytest.mark.parametrize("name", EVERY_TARGET)
def test_large_relu_layers_on_every_target(name, dtype, monkeypatch):
    """These skip zeros, and share a layer's gradient out by weights."""
    monkeypatch.setenv("TIGHTKNIT_TARGET", name)
    settings = {"activation": "relu", "loss": "cross_entropy", "dtype": dtype, "C": 50.0}
    for widths, n_rows, batch_size in (
        ((127, 257, 121, 3), 450, 450),
        ((260, 128, 255, 130), 90, 31),
        ((100, 129, 2), 9, 2),
        ((9, 261, 530), 60, 40),
        ((70, 67, 131, 2), 9, 5),
    ):
        settings |= {"widths": widths, "n_rows": n_rows}
        options = {"max_iter": 2, "batch_size": batch_size, "momentum": 0.5, "seed": 0}
        f, theta = problem(backend="reference", **settings)
        exact = minimize(f, theta, "sgd", **options).theta
        for n_jobs in (1, 2, 6, 16):
            assert_same_gradient(n_jobs, **settings)
            ours = minimize(*problem(n_jobs=n_jobs, **settings), "sgd", **options).theta
            assert_close(ours - theta, exact - theta, 10 * TOLERANCE[dtype])


@pytest.mark.parametrize("weighted", [False, True])
def test_a_subset_gives_what_its_copy_does_and_copies_nothing(weighted):
    f, theta = problem(n_rows=500, weighted=weighted, n_jobs=2)
    whole, rows = f._problem, np.random.default_rng(0).permutation(500)[:410]
    subset = Subset(whole.data, rows)

    def results(data):
        own, solver = replace(whole, data=data), MiniBatch(Adam(), 0.01, 64, dropout=0.1)
        run = solver.start(own, theta)
        run.step(own, 0.0)
        return np.hstack([run.theta, *own.value_and_gradient(theta), whole.value(theta)])

    assert (results(subset) == results(whole.data.take(rows))).all()
    assert "features" not in vars(subset)


@precisions
@pytest.mark.parametrize(("loss", "output"), HEADS)
def test_every_loss(loss, output, dtype):
    for n_outputs in (2, 17):
        settings = {"loss": loss, "output": output, "dtype": dtype, "weighted": True}
        assert_same_gradient(2, widths=(3, 9, n_outputs), n_rows=37, **settings)


@precisions
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(activation, dtype):
    assert_same_gradient(1, widths=(3, 19, 2), activation=activation, dtype=dtype, bias=False)


def test_the_same_seed_and_threads_give_the_same_bits():
    f, theta = problem((20, 70, 70, 3), n_rows=500, dtype=np.float32, n_jobs=3)
    with ThreadPoolExecutor(3) as callers:
        runs = callers.map(
            lambda s: minimize(f, theta, "adam", max_iter=3, seed=s).theta, [1, 1, 2]
        )
    first, again, other = runs
    assert first.tobytes() == again.tobytes() != other.tobytes()


def test_the_callers_floating_point_mode_is_restored():
    minimize(*problem(), "adam", max_iter=1)
    assert np.float32(1e-38) / np.float32(100) > 0


@pytest.mark.parametrize("loss", ["cross_entropy", "huber"])
def test_the_reference_keeps_to_the_array_api(loss):
    f, theta = problem(loss=loss, weighted=True)
    backend, data = f._problem.backend, f._problem.data
    strict = Reference(backend.architecture, backend.loss, backend.dtype, array_api_strict)
    gradient = strict.loss_sum_and_gradient(theta, data)[1]
    assert_close(gradient, backend.loss_sum_and_gradient(theta, data)[1], 1e-12)
