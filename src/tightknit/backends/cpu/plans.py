"""Planned programs, kept for the next call."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

Plan = TypeVar("Plan")


class Plans:
    """Each caller takes a plan for itself and puts it back, so that threads never share one."""

    def __init__(self) -> None:
        self._idle: dict[Hashable, list[Any]] = {}

    @contextmanager
    def borrowed(self, make: Callable[..., Plan], owner: Any, *key: Hashable) -> Iterator[Plan]:
        idle = self._idle.setdefault((make, key), [])
        try:
            plan = idle.pop()
        except IndexError:
            plan = make(owner, *key)
        yield plan
        idle.append(plan)
