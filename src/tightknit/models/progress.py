"""Progress on standard error: a bar on a terminal, and plain lines elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tightknit.solvers.driver import Iteration


class Silence:
    def advance(self, member: int, iteration: Iteration) -> None:
        """Members call this from their own threads."""

    def finish(self, member: int) -> None:
        """The member has stopped, perhaps early."""


class Lines(Silence):
    def __init__(self, n_members: int, n_epochs: int) -> None:
        self._n_members, self._n_epochs = n_members, n_epochs

    def advance(self, member: int, iteration: Iteration) -> None:
        if iteration.number % max(1, self._n_epochs // 10) == 0:
            label = f"member {member + 1}/{self._n_members}  " * (self._n_members > 1)
            epoch = f"epoch {iteration.number}/{self._n_epochs}"
            sys.stderr.write(f"{label}{epoch}  {_losses(iteration)}  {iteration.seconds:.1f} s\n")


class _Bar(Silence):
    def __init__(self, display: Any, n_members: int, n_epochs: int) -> None:
        self._display, self._n_epochs, self._done = display, n_epochs, [0] * n_members
        self._task = display.add_task("", total=n_members * n_epochs)

    def advance(self, member: int, iteration: Iteration) -> None:
        self._done[member] = iteration.number
        self._display.update(self._task, completed=sum(self._done), description=_losses(iteration))

    def finish(self, member: int) -> None:
        # Epochs that it did not need leave the total, so that they do not count as speed.
        spared = self._n_epochs - self._done[member]
        self._display.update(self._task, total=self._display.tasks[0].total - spared)


@contextmanager
def showing_progress(verbose: bool, n_members: int, n_epochs: int) -> Iterator[Silence]:
    if not (verbose and sys.stderr.isatty()):
        yield Lines(n_members, n_epochs) if verbose else Silence()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = BarColumn(None), "{task.description}", "  at most", TimeRemainingColumn(True), "left"
    options: dict[str, Any] = {"refresh_per_second": 5, "transient": True, "expand": True}
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False, **options) as bar:
        yield _Bar(bar, n_members, n_epochs)


def _losses(iteration: Iteration) -> str:
    held_out = iteration.validation_value
    return f"loss {iteration.value:.4g}" + (
        "" if held_out is None else f"  validation {held_out:.4g}"
    )
