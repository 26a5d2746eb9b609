"""Threads that take turns on fewer cores, so that five members keep two cores busy to the end."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_TURN_SECONDS = 0.02  # long enough to repay refilling a core's cache

_held: ContextVar[tuple["Turns", float] | None] = ContextVar("turn", default=None)


class Turns:
    """A semaphore that serves its waiters in order, which Python's own does not."""

    def __init__(self, n_at_once: int) -> None:
        self._n_free, self._lock = n_at_once, threading.Lock()
        self._waiting: deque[threading.Event] = deque()

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Wait for a turn, and keep it within the block, apart from calls of `offer_turn`."""
        self._acquire()
        token = _held.set((self, time.monotonic()))
        try:
            yield
        finally:
            _held.reset(token)
            self._release()

    def _acquire(self) -> None:
        with self._lock:
            if self._n_free:
                self._n_free -= 1
                return
            self._waiting.append(called := threading.Event())
        called.wait()

    def _release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._n_free += 1


def offer_turn() -> None:
    """Go to the back of the queue, if this thread has had a turn for long enough."""
    if (held := _held.get()) and time.monotonic() - held[1] > _TURN_SECONDS:
        turns = held[0]
        turns._release()
        turns._acquire()
        _held.set((turns, time.monotonic()))
