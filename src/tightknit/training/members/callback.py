"""The user's callback, which all the members of a fit share."""

from collections.abc import Callable
from threading import Lock
from typing import Any

from tightknit.runtime.ranks import Ranks
from tightknit.solvers.driver import Deadline, Iteration, asks_to_stop


class SharedCallback:
    """A thread-safe wrapper of the user's callback.

    If that asks to stop or raises an error, every member stops, and it is not called again.
    """

    def __init__(self, callback: Callable[[Any], Any], deadline: Deadline, ranks: Ranks) -> None:
        self._callback, self._deadline, self._ranks = callback, deadline, ranks
        self._lock, self._has_stopped = Lock(), False
        self._error: Exception | None = None

    def __call__(self, member: int, iteration: Iteration) -> bool:
        names = "member", "epoch", "train_loss", "validation_loss", "seconds"
        entry = dict(zip(names, (member, *iteration), strict=True))
        with self._lock:
            if self._error:  # Other members' threads may run on after `fit` has raised it.
                raise self._error
            if not self._has_stopped:
                try:
                    wants_to_stop = asks_to_stop(self._callback, entry)
                except Exception as error:
                    self._error = error
                    raise
                self._has_stopped = any(self._ranks.gathered(wants_to_stop))
            if self._has_stopped:
                self._deadline.seconds = 0.0
            return self._has_stopped
