"""Threads, forks and long lives."""

import gc
import multiprocessing
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest
from cases import problem, smooth_table

from tightknit import Regressor
from tightknit.backends.cpu import memory
from tightknit.kernels.locking import using_numba
from tightknit.runtime import threads
from tightknit.training.fit import Fit

X, y = smooth_table(400)


def fitted(seed=0):
    return Regressor(hidden=(64, 64), epochs=5, n_members=2, n_jobs=2, random_state=seed).fit(X, y)


def predictions(seed=0):
    return fitted(seed).predict(X)


def test_fits_side_by_side_give_what_they_give_alone():
    alone = [predictions(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(predictions, range(4))), alone)


def test_threads_share_a_model_from_its_first_prediction():
    sizes, shared, own = [1, 400, 7, 17, 200] * 20, fitted(), fitted()
    with ThreadPoolExecutor(5) as pool:
        for n, result in zip(sizes, pool.map(lambda n: shared.predict(X[:n]), sizes), strict=True):
            assert (result == own.predict(X[:n])).all()


@pytest.mark.slow
def test_fits_leave_no_objects_behind():
    def n_alive_after(n_fits):
        for _ in range(n_fits):
            predictions()
        gc.collect()
        return sum(type(thing) is memory.Buffer for thing in gc.get_objects())

    assert n_alive_after(1) >= n_alive_after(5)


def test_workers_are_used_again():
    for _ in range(2):
        before = set(threading.enumerate())
        threads.run_together(lambda rank: time.sleep(0.01), 3)
    assert set(threading.enumerate()) <= before


def succeeds_in_a_fork(work, lock):
    """While another thread holds the lock, which it gives up soon or once the fork is made."""
    held, forked = threading.Event(), threading.Event()

    def hold():
        with lock:
            held.set()
            forked.wait(0.3)

    def in_child():
        with ThreadPoolExecutor(1) as pool:  # a new thread may get the identity of the lost one
            sys.exit(not (work() and pool.submit(work).result()))

    (holder := threading.Thread(target=hold)).start()
    held.wait()
    (child := multiprocessing.get_context("fork").Process(target=in_child)).start()
    forked.set()
    holder.join()
    child.join(60)
    child.kill()
    return child.exitcode == 0


@pytest.mark.slow
@pytest.mark.alone
@pytest.mark.skipif(sys.platform != "linux", reason="needs a fork that is safe with threads")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("name", ["compiler", "blas", "curvature"])
def test_a_fork_inherits_no_lock_that_is_held(name):
    f, theta = problem()
    multiply = f._problem.backend.curvature(theta, f._problem.data, False)
    expected, product = predictions(), multiply(theta)
    locks = {
        "compiler": using_numba(),
        "blas": threads._blas_lock,
        "curvature": next(iter(multiply._locks.values())),
    }

    def work():
        with using_numba():
            pass
        return (predictions() == expected).all() and (multiply(theta) == product).all()

    assert succeeds_in_a_fork(work, locks[name])


@pytest.mark.slow
@pytest.mark.alone
def test_a_spawned_process_fits_and_predicts_the_same():
    model = fitted()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert (pool.submit(model.predict, X).result() == model.predict(X)).all()
        assert (pool.submit(model.fit, X, y).result().predict(X) == model.predict(X)).all()


def test_fits_in_threads_leave_the_warning_filters_alone(monkeypatch):
    seen, run, before = [], Fit.run, list(warnings.filters)
    monkeypatch.setattr(Fit, "run", lambda fit: seen.append(list(warnings.filters)) or run(fit))
    models = [Regressor(preset="fast", time_column=0, n_jobs=1, random_state=0) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda model: model.fit(X, y), models))
    assert seen == [before] * 4 and warnings.filters == before  # in each fit, and in its trial
