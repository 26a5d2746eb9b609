"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import math
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tightknit.runtime.diagnostics import say
from tightknit.solvers.driver import Deadline, Iteration

_QUIET_SECONDS = 10.0


class Silence:
    """The base class of the progress displays, which itself shows nothing."""

    def advance(self, member: int, iteration: Iteration) -> None:
        """Show that a member has finished an epoch. It is called from that member's thread."""

    def finish(self, member: int) -> None:
        """Show that a member has stopped, perhaps early."""


class Lines(Silence):
    """Prints a line for each member's last epoch, and one every ten seconds in between."""

    def __init__(self, n_members: int, n_epochs: int) -> None:
        self._n_members, self._n_epochs = n_members, n_epochs
        self._unsaid: dict[int, Iteration] = {}
        self._said_at = time.monotonic()

    def advance(self, member: int, iteration: Iteration) -> None:
        self._unsaid[member] = iteration
        if time.monotonic() - self._said_at >= _QUIET_SECONDS:
            self._say(member)

    def finish(self, member: int) -> None:
        if member in self._unsaid:
            self._say(member)

    def _say(self, member: int) -> None:
        self._said_at, iteration = time.monotonic(), self._unsaid.pop(member)
        label = f"member {member + 1}/{self._n_members}  " * (self._n_members > 1)
        epoch = f"epoch {iteration.number}/{self._n_epochs}"
        say(f"{label}{epoch}  {_losses(iteration)}  {iteration.seconds:.1f} s\n")


class _Bar(Silence):
    def __init__(self, display: Any, n_members: int, n_epochs: int, deadline: Deadline) -> None:
        self._deadline = deadline
        self._began: float | None = None
        self._display, self._n_epochs, self._done = display, n_epochs, [0] * n_members
        self._task, self._total = display.add_task("", total=1), n_members * n_epochs

    def advance(self, member: int, iteration: Iteration) -> None:
        self._done[member] = iteration.number
        if self._began is None:
            self._began = self._deadline.elapsed - iteration.seconds
        spent = max(self._deadline.elapsed - self._began, 1e-9)
        left = max(0, min(spent * (self._total / sum(self._done) - 1), self._deadline.left))
        minutes, seconds = divmod(math.ceil(left), 60)
        text = f"{_losses(iteration)}  at most {minutes}:{seconds:02} left"
        self._display.update(self._task, completed=spent / (spent + left), description=text)

    def finish(self, member: int) -> None:
        self._total -= self._n_epochs - self._done[member]


@contextmanager
def showing_progress(
    verbose: bool, n_members: int, n_epochs: int, deadline: Deadline
) -> Iterator[Silence]:
    if not (verbose and sys.stderr.isatty()) or os.environ.get("TERM") in ("dumb", "unknown"):
        yield Lines(n_members, n_epochs) if verbose else Silence()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = BarColumn(None), "{task.description}"
    options: dict[str, Any] = {"refresh_per_second": 5, "transient": True, "expand": True}
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, **options) as bar:
        yield _Bar(bar, n_members, n_epochs, deadline)


def _losses(iteration: Iteration) -> str:
    held_out = iteration.validation_value
    validation = "" if held_out is None else f"  validation {held_out:.4g}"
    return f"loss {iteration.value:.4g}{validation}"
