"""The `tightknit` command."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence

from tightknit.cli.app import app
from tightknit.cli.terminal import MISTAKES, Warnings, tell, worded


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command, and exits with 0, with 2 after a user's mistake or with 130 on Ctrl-C."""
    if arguments is None:
        _spare_the_collector()
    with warnings.catch_warnings():
        warnings.showwarning = Warnings()
        try:
            app(arguments, prog_name="tightknit")
        except MISTAKES as error:
            tell(f"Error: {_cause(error)}")
            sys.exit(2)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else worded(error)


def _spare_the_collector() -> None:
    """Searching the libraries' objects for cycles, as they load and at exit, takes a second."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
