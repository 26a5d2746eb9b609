"""The user's callback, which all the members of a fit share."""

from collections.abc import Callable
from threading import Lock
from typing import Any

from tightknit.runtime.ranks import Ranks
from tightknit.solvers.driver import Deadline, Iteration, asks_to_stop


class SharedCallback:
    """A thread-safe wrapper of the user's callback. If that asks to stop, every member stops."""

    def __init__(self, callback: Callable[[Any], Any], deadline: Deadline, ranks: Ranks) -> None:
        self._callback, self._deadline, self._ranks = callback, deadline, ranks
        self._lock, self._has_stopped = Lock(), False

    def __call__(self, member: int, iteration: Iteration) -> bool:
        names = "member", "epoch", "train_loss", "validation_loss", "seconds"
        entry = dict(zip(names, (member, *iteration), strict=True))
        with self._lock:
            if not self._has_stopped:
                self._has_stopped = any(self._ranks.gathered(asks_to_stop(self._callback, entry)))
            if self._has_stopped:
                self._deadline.seconds = 0.0
            return self._has_stopped
