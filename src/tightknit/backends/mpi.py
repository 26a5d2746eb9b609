"""Data-parallel training of one network on rows that are spread over MPI ranks.

Every rank runs the same solver on the same weights. The solver exchanges sums over rows, and not
the rows themselves.
"""

import builtins
import os
import pickle
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import DataSet, Exchange, Leg, Walk
from tightknit.runtime.diagnostics import InputError
from tightknit.runtime.ranks import Ranks
from tightknit.runtime.signals import catching_signals, uninterrupted
from tightknit.runtime.threads import resolve_threads
from tightknit.runtime.version import __version__

T = TypeVar("T")

# Codes for the collective calls; an all-reduce uses its array's size.
_GATHERING, _AGREEING, _LEAVING = -1, -2, -3
_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))


class Communicator(Ranks):
    """The MPI ranks of an mpi4py communicator, with errors propagated so that no rank hangs.

    Before each collective call, the ranks *meet*: a small all-reduce in which each announces the
    call that it is about to make. A rank that has failed reports that at the next meeting instead,
    so the others never wait in vain.
    """

    def __init__(self, comm: Any, own_clock: Any) -> None:
        from mpi4py import MPI
        from mpi4py.util import pkl5

        self._mpi, self._comm = MPI, comm
        self._objects = pkl5.Intracomm(comm)  # Before MPI-4, a plain message is limited to 2 GiB.
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._own_clock, self._began, self._now = own_clock, own_clock(), 0.0
        self._is_inside = self._is_ending = False

    @contextmanager
    def together(self) -> Iterator[None]:
        if self._is_inside:
            yield
            return
        with catching_signals():
            self._is_inside, self._is_ending = True, False
            try:
                yield
                with self._meeting(_LEAVING):
                    self._is_inside = False
            except BaseException as error:
                if self._is_inside:
                    with uninterrupted():
                        self._end_all(error)
                raise
            finally:
                self._is_inside = False

    def gathered(self, value: T) -> list[T]:
        packed = _packed(value)
        with self._meeting(_GATHERING):
            gathered = self._objects.allgather(packed)
        return list(map(pickle.loads, gathered))

    def agreed(self, value: T) -> T:
        packed = _packed(value if self.rank == 0 else None)
        with self._meeting(_AGREEING):
            packed = self._objects.bcast(packed)
        first: T = pickle.loads(packed)
        return first

    def add_up(self, values: NDArray[Any]) -> None:
        """Sum an array over all ranks, in place."""
        with self._meeting(values.size):
            self._reduce(values, self._mpi.SUM)

    def clock(self) -> float:
        """Return the elapsed seconds as of the last collective call, the same on every rank.

        All ranks therefore see a deadline pass at the same step.
        """
        return self._now

    def threads(self, n_jobs: int | None) -> int:
        """Return this rank's thread count.

        Unless `n_jobs` is positive, ranks with the same host and CPU affinity divide those cores.
        """
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        places, n_threads = self.gathered((socket.gethostname(), cores)), resolve_threads(n_jobs)
        if n_jobs is not None and n_jobs > 0:
            return n_threads
        share = len(cores or range(os.cpu_count() or 1)) // places.count(places[self.rank])
        return max(1, min(n_threads, share))

    def with_others(self, local: DataSet) -> DataSet:
        return Shards(local, self)

    @contextmanager
    def _meeting(self, purpose: int) -> Iterator[None]:
        with uninterrupted():
            if not self._meet(purpose):
                raise self._failure(None)
            yield

    def _meet(self, purpose: int, has_failed: bool = False) -> bool:
        """Check in with the other ranks before a collective call, and synchronise the clock.

        `purpose` is a code for the call. Return True if no rank has failed and all gave the same
        code.
        """
        news = np.array([has_failed, purpose, -purpose, self._own_clock() - self._began], float)
        self._reduce(news, self._mpi.MAX)
        self._now = float(news[3])
        return not news[0] and news[1] == -news[2]

    def _failure(self, error: BaseException | None) -> BaseException:
        """Exchange errors between ranks, and return the one that this rank should raise.

        It has the message of the lowest-numbered rank that failed, and the closest built-in
        exception type. If no rank failed, it says that the ranks made different calls.
        """
        self._is_ending = True
        parts = error.parts if isinstance(error, InputError) else [str(error)]
        kinds = filter(_takes_a_message, type(error).__mro__)
        reports = self._comm.allgather(None if error is None else (next(kinds), parts))
        for rank, (kind, parts) in ((i, report) for i, report in enumerate(reports) if report):
            worded = InputError(f"On rank {rank}: ", *parts)
            return worded if kind is ValueError else kind(str(worded))
        return RuntimeError("The ranks are out of step. All must make the same calls, in order.")

    def _end_all(self, error: BaseException) -> None:
        """Report this rank's error to the others, and wait until all are ready to stop."""
        if not self._is_ending:
            self._meet(_LEAVING, has_failed=True)
            self._failure(error)
        # Wait for all: mpiexec kills the rest when one exits, and rank 0 may be writing a
        # checkpoint.
        self._reduce(np.zeros(1), self._mpi.MAX)

    def _reduce(self, values: NDArray[Any], operation: Any) -> None:
        # MPI's blocking wait spins, which starves other ranks if they outnumber the cores.
        request = self._comm.Iallreduce(self._mpi.IN_PLACE, values, operation)
        while not request.Test():
            _give_way()


def _packed(value: Any) -> bytes:
    """Pickle a value before the ranks check in with each other for a collective call.

    mpi4py would pickle it after that check, where a failure would leave the other ranks waiting.
    """
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _takes_a_message(kind: type) -> bool:
    is_built_in = getattr(builtins, kind.__name__, None) is kind
    return is_built_in and not issubclass(kind, UnicodeError | BaseExceptionGroup)


class Shards(DataSet):
    """A data set whose rows are spread over MPI ranks.

    Each rank contributes to a mini-batch in proportion to its number of rows.
    """

    def __init__(self, local: DataSet, ranks: Communicator) -> None:
        from tightknit.kernels.targets import current_target

        # Different builds would lay out and round the weights differently.
        build = {"tightknit's version": __version__, "TIGHTKNIT_TARGET": current_target().name}
        ranks.require_same(build)
        facts = ranks.gathered((len(local), local.total_weight, local.density))
        self._local, self._ranks = local, ranks
        self._sizes, self._weights, self._densities = zip(*facts, strict=True)

    def __len__(self) -> int:
        return int(sum(self._sizes))

    @property
    def total_weight(self) -> float:
        return float(sum(self._weights))

    @property
    def density(self) -> float:
        return float(max(self._densities))

    @property
    def exchange(self) -> Exchange:
        return self._ranks.add_up

    def parts(self) -> Iterator[DataSet]:
        return self._local.parts()

    def walk(self, generator: np.random.Generator) -> Walk:
        local_walk, n_rows = self._local.walk(self._local_generator(generator)), len(self._local)
        start, n_in_all = sum(self._sizes[: self._ranks.rank]), len(self)

        def legs(bounds: NDArray[np.int64]) -> Iterator[Leg]:
            # Use Python's integers, since the product may exceed 2^63.
            shares = np.array([bound * n_rows // n_in_all for bound in bounds.tolist()])
            return (leg._replace(start=start + leg.start) for leg in local_walk(shares))

        return legs

    def sample(self, size: int, generator: np.random.Generator) -> DataSet:
        share = -(-size * len(self._local) // len(self))
        return Shards(self._local.sample(share, self._local_generator(generator)), self._ranks)

    def _local_generator(self, generator: np.random.Generator) -> np.random.Generator:
        return np.random.default_rng([int(generator.integers(2**63)), self._ranks.rank])
