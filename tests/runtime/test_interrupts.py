"""Ctrl-C is never lost, and leaves nothing half done."""

import signal
import threading
import time

import numpy as np
import pytest
from cases import smooth_table

from tightknit import Regressor
from tightknit.kernels.compiler import compile_kernel
from tightknit.kernels.targets import current_target
from tightknit.runtime import threads
from tightknit.runtime.signals import deferring_signals

pytestmark = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def usual_handler():
    """A shell has its background jobs ignore the signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def ctrl_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


def test_a_deferred_signal_reaches_the_users_own_handler():
    events = []
    signal.signal(signal.SIGINT, lambda *_: events.append("handled"))
    with deferring_signals():
        ctrl_c()
        events.append("finished")
    ctrl_c()
    assert events == ["finished", "handled", "handled"]


def test_compiling_is_not_cut_short(monkeypatch, tmp_path):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def kernel(e):
        ctrl_c()

    with pytest.raises(KeyboardInterrupt):
        compile_kernel(kernel, current_target(), np.dtype(np.float32))
    assert len(list(tmp_path.rglob("kernel_*"))) == 1


def test_no_worker_outlasts_a_caller_who_was_waiting_for_it():
    waiting, ended = threading.Event(), []

    def task(rank):
        if rank == 0:
            return waiting.set()
        waiting.wait()
        time.sleep(0.02)
        ctrl_c()
        time.sleep(0.2)
        time.sleep(0.02)
        return ended.append(rank)

    with pytest.raises(KeyboardInterrupt):
        threads.run_together(task, 2)
    assert ended == [1]


@pytest.mark.slow
@pytest.mark.parametrize("n_members", [1, 2])
def test_after_ctrl_c_the_same_fit_gives_the_same_bits(n_members):
    X, y = smooth_table(600)
    model = Regressor(epochs=8, n_members=n_members, n_jobs=2, random_state=0)
    expected = model.fit(X, y).predict(X)
    for delay in np.random.default_rng(0).uniform(0, 0.05, 4):
        timer = threading.Timer(delay, ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            Regressor(epochs=10_000, n_members=n_members, n_jobs=2).fit(X, y)
            timer.join()
        assert (model.fit(X, y).predict(X) == expected).all()
