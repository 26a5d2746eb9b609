"""The interface to the MPI ranks that share a fit, implemented here for a single process."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from tightknit.runtime.threads import resolve_threads

T = TypeVar("T")


class Ranks:
    """The group of processes (MPI ranks) that work on one problem.

    This base class is a single process, and `backends/mpi.py` has the subclass for several. All
    ranks must then make the same calls in the same order.
    """

    rank, size = 0, 1

    def together(self) -> AbstractContextManager[None]:
        """Return a context in which an error raised on one rank is raised on all ranks."""
        return nullcontext()

    def gathered(self, value: T) -> list[T]:
        """Return every rank's value, in rank order (an all-gather)."""
        return [value]

    def agreed(self, value: T) -> T:
        """Return rank 0's value on every rank (a broadcast)."""
        return value

    def threads(self, n_jobs: int | None) -> int:
        """Return the number of threads that this rank should use."""
        return resolve_threads(n_jobs)

    def with_others(self, local: Any) -> Any:
        """Return a `DataSet` that represents all ranks' rows, given this rank's own."""
        return local

    def require_same(self, values: dict[str, Any]) -> None:
        """Raise an error if any of these named values differs between ranks."""
        first, *others = self.gathered(values)
        for rank, other in enumerate(others, 1):
            for name in (name for name in first | other if first.get(name) != other.get(name)):
                raise ValueError(
                    f"The ranks differ in {name}: rank 0 has {first.get(name)!r}, "
                    f"and rank {rank} has {other.get(name)!r}."
                )


ALONE = Ranks()
