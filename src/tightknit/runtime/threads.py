"""The thread pool, and limits on the number of threads that we and BLAS use.

We have our own pool because Numba's `prange` is unsafe after a fork and under concurrent callers.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from importlib import import_module
from numbers import Integral
from queue import SimpleQueue
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from tightknit.runtime.checks import refuse_setting
from tightknit.runtime.signals import deferring_signals

T = TypeVar("T")
R = TypeVar("R")

_ACCELERATE = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_SINGLE_THREADED = 1
# On smaller arrays, threads spend longer handing the GIL over than NumPy does without it.
ELEMENTS_TO_SHARE = 20_000
_SPARE_BYTES = 256e6  # the most memory that working in parallel may add


@cache
def _usable_cores() -> int:
    """Return the number of cores available, respecting CPU affinity and container quotas."""
    return int(joblib.cpu_count())


def resolve_threads(n_jobs: Any = None) -> int:
    """Return the number of threads for `n_jobs`.

    None and -1 mean every core that the process may use, -2 means all but one, and so on. If
    OMP_NUM_THREADS is set, it caps that number of cores.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        refuse_setting("n_jobs", "be a whole number other than 0", n_jobs)
    wanted = -1 if n_jobs is None else int(n_jobs)
    if wanted > 0:
        return wanted
    cores = _usable_cores()
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    # joblib sets this in its workers, to share the cores out among them.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if limit.isdecimal() and int(limit) > 0:
        cores = min(cores, int(limit))
    return max(1, cores + 1 + wanted)


# The BLAS thread limit is process-wide, so the last caller to leave restores the original one.
_blas_limits: list[Any] = []
_limit: ContextVar[int] = ContextVar("thread_limit", default=1)


@contextmanager
def thread_limit(n_threads: int) -> Iterator[None]:
    """Let `in_parallel`, and NumPy's and SciPy's BLAS, use `n_threads` threads in the block."""
    with _blas_lock:
        _blas_limits.append(_controller().limit(limits=n_threads, user_api="blas"))
    token = _limit.set(n_threads)
    try:
        with _accelerate_threads(n_threads):
            yield
    finally:
        _limit.reset(token)
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


def in_parallel(
    function: Callable[[T], R], items: Iterable[T], size: float, n_bytes: float = 0
) -> list[R]:
    """Return `function` of each item, computed on the threads that `thread_limit` allows.

    `size` is about how many elements the function's arrays have, and `n_bytes` the memory that a
    call takes while it runs. The calls divide the threads among themselves, so they may nest. They
    must not warn or meet other ranks, as their order varies.
    """
    items, n_threads = list(items), _limit.get()
    n_workers = min(n_threads, len(items), 1 + int(_SPARE_BYTES / max(n_bytes, 1)))
    if n_workers < 2 or size < ELEMENTS_TO_SHARE:
        return list(map(function, items))
    share = n_threads // n_workers

    def call(item: T) -> R:
        with _accelerate_threads(share):
            return function(item)

    with thread_limit(share), ThreadPoolExecutor(n_workers, "tightknit") as pool:
        contexts = [copy_context() for _ in items]
        return list(pool.map(lambda context, item: context.run(call, item), contexts, items))


@contextmanager
def _accelerate_threads(n_threads: int) -> Iterator[None]:
    """Make Apple's Accelerate BLAS single-threaded, unless `n_threads` covers every core.

    Accelerate accepts no thread count. From macOS 15, it has a per-thread single-threaded mode.
    """
    library = _accelerate()
    if not hasattr(library, "BLASSetThreading") or n_threads >= _usable_cores():
        yield
        return
    before = library.BLASGetThreading()
    library.BLASSetThreading(_SINGLE_THREADED)
    try:
        yield
    finally:
        library.BLASSetThreading(before)


@cache
def _accelerate() -> Any:
    return ctypes.CDLL(_ACCELERATE) if sys.platform == "darwin" else None


_blas_lock = threading.Lock()


@cache
def _controller() -> ThreadpoolController:
    import_module("scipy.linalg")  # SciPy's own BLAS is detected only once it is loaded
    return ThreadpoolController()


class _Worker:
    def __init__(self) -> None:
        self.tasks: SimpleQueue[tuple[Callable[[int], None], int, Any]] = SimpleQueue()
        threading.Thread(target=self._serve, name="tightknit", daemon=True).start()

    def _serve(self) -> None:
        while True:
            task, rank, done = self.tasks.get()
            task(rank)
            del task  # the task holds references to the job's memory
            _idle.append(self)
            done.release()


# The pool of idle workers. Each caller takes its own, so that none waits for another caller's job.
_idle: list[_Worker] = []


def _idle_worker() -> _Worker:
    try:
        return _idle.pop()
    except IndexError:
        return _Worker()


def run_together(task: Callable[[int], None], n_threads: int) -> None:
    """Run `task(i)` for each i below `n_threads`, all at once. The calling thread runs task 0.

    No task outlives the call, even after Ctrl-C, because its memory is then freed or reused.
    """
    finished, running, is_cancelled = [], set(), False

    def unless_cancelled(rank: int) -> None:
        running.add(rank)
        if not is_cancelled:
            task(rank)
        running.remove(rank)

    try:
        for rank in range(1, n_threads):
            done = threading.Lock()  # an Event takes far longer to wake its waiter
            done.acquire()
            _idle_worker().tasks.put((unless_cancelled, rank, done))
            finished.append(done)
        task(0)
        for done in finished:
            done.acquire()
    except BaseException:
        is_cancelled = True
        with deferring_signals():
            while running:
                time.sleep(0.001)
        raise


def ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """Yield the items while a background thread prefetches the next. No item may be None."""
    with ThreadPoolExecutor(1, "tightknit-reader") as reader:
        coming = reader.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = reader.submit(lambda: next(items, None))
            yield item


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
    os.register_at_fork(
        before=_blas_lock.acquire,
        after_in_parent=_blas_lock.release,
        after_in_child=_blas_lock.release,
    )
