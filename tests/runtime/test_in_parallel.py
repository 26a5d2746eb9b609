"""Work that is shared between threads outside the engine."""

import threading
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from cases import smooth_table, weights_of

from tightknit import Regressor
from tightknit.runtime import turns
from tightknit.runtime.caching import cached_property
from tightknit.runtime.threads import in_parallel, thread_limit

LARGE = 10**6


def most_at_once(n_threads, nested=False, size=LARGE, n_bytes=0):
    running, counts = [], []

    def leaf(item):
        running.append(item)
        time.sleep(0.02)
        counts.append(len(running))
        running.pop()
        return -item

    def branch(item):
        return in_parallel(leaf, [item] * 4, LARGE)[0]

    with thread_limit(n_threads):
        results = in_parallel(branch if nested else leaf, range(6), size, n_bytes)
    assert results == [0, -1, -2, -3, -4, -5]
    return max(counts)


def test_it_keeps_the_order_and_the_limits_on_threads_and_memory():
    assert most_at_once(1) == most_at_once(4, size=10) == most_at_once(4, n_bytes=np.inf) == 1
    assert most_at_once(4) <= 4 and most_at_once(3, nested=True) <= 3
    assert most_at_once(6, n_bytes=200e6) <= 2


def test_calls_run_at_once_even_in_a_cached_property():
    meeting = threading.Barrier(3, timeout=30)

    @dataclass(frozen=True)
    class Fold:
        @cached_property
        def place(self):
            return meeting.wait()

    with thread_limit(3):
        assert sorted(in_parallel(lambda _: Fold().place, range(3), LARGE)) == [0, 1, 2]


def test_an_error_reaches_the_caller():
    with thread_limit(2), pytest.raises(ZeroDivisionError):
        in_parallel(lambda n: 1 / n, [2, 1, 0, 3], LARGE)


@pytest.mark.slow
def test_a_fit_encodes_alike_on_any_number_of_threads():
    generator, n_rows = np.random.default_rng(0), 21_000
    words = np.array([f"w{i}x" for i in range(200)])
    drawn = generator.integers(200, size=(n_rows, 3))
    X = pd.DataFrame({"x": generator.normal(size=n_rows), "shop": words[drawn[:, 0] % 40]})
    X["note"] = [" ".join(row) for row in words[drawn]]
    y = X.x + generator.normal(size=200)[drawn].sum(axis=1)
    settings = {"preset": "fast", "epochs": 1, "kinds": {"note": "text"}, "random_state": 0}
    models = (Regressor(**settings, n_jobs=n).fit(X, y)._model for n in (1, 4))
    rows = (m.encoder.transform(m.reader.read(X[:50]), np.dtype(float)) for m in models)
    np.testing.assert_allclose(*rows, atol=1e-3)


def test_threads_take_turns_in_order(monkeypatch):
    monkeypatch.setattr(turns, "_TURN_SECONDS", -1.0)
    queue, order = turns.Turns(1), []

    def work(name):
        with queue.taken():
            for _ in range(3):
                order.append(name)
                turns.offer_turn()

    threads = [threading.Thread(target=work, args=(name,)) for name in "abc"]
    with queue.taken():
        for n_waiting, thread in enumerate(threads, 1):
            thread.start()
            while len(queue._waiting) < n_waiting:
                time.sleep(0.001)
    for thread in threads:
        thread.join()
    assert "".join(order) == "abc" * 3


@pytest.mark.slow
def test_five_members_get_the_same_bits_on_up_to_five_threads():
    X, y = smooth_table(3000)
    fits = (Regressor(epochs=4, n_jobs=n, random_state=0).fit(X, y) for n in (1, 2, 3, 5))
    first, *others = map(weights_of, fits)
    assert len(first) == 5 and all((weights == first).all() for weights in others)
