"""The processes that work on one problem. `backends/mpi.py` has more than one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tightknit.runtime.threads import resolve_threads

T = TypeVar("T")


class Ranks:
    """One process alone. Where there are more, all must make the same calls in the same order."""

    rank, size = 0, 1

    @contextmanager
    def together(self) -> Iterator[None]:
        """An error that one rank raises in here is raised on all."""
        yield

    def gathered(self, value: T) -> list[T]:
        """Every rank's value, in order."""
        return [value]

    def agreed(self, value: T) -> T:
        """The first rank's value."""
        return value

    def threads(self, n_jobs: int | None) -> int:
        return resolve_threads(n_jobs)

    def with_others(self, local: Any) -> Any:
        """From this rank's `DataSet` to every rank's rows."""
        return local

    def require_same(self, values: dict[str, Any]) -> None:
        first, *others = self.gathered(values)
        for rank, other in enumerate(others, 1):
            for name in (name for name in first | other if first.get(name) != other.get(name)):
                raise ValueError(
                    f"The ranks differ in {name}: rank 0 has {first.get(name)!r}, "
                    f"and rank {rank} has {other.get(name)!r}."
                )


ALONE = Ranks()
