"""The user's callback, which all the members of a fit share."""

from collections.abc import Callable
from threading import Lock
from typing import Any

from tightknit.runtime.ranks import Ranks
from tightknit.solvers.driver import Deadline, Iteration, asks_to_stop


class SharedCallback:
    """Calls the user's callback from one member at a time. If it asks to stop, all of them do."""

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
