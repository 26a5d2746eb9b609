"""The `tightknit` command."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence

from tightknit.cli.commands import app
from tightknit.cli.terminal import show_warning, tell


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command, and exits with 0, with 2 after a user's mistake or with 130 on Ctrl-C."""
    if arguments is None:
        _spare_the_collector()
    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            app(arguments, prog_name="tightknit")
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        except (ValueError, FloatingPointError, ModuleNotFoundError) as error:
            cause = str(error)
        except MemoryError as error:
            cause = f"Out of memory. {error}"
    tell(f"Error: {cause}")
    sys.exit(2)


def _spare_the_collector() -> None:
    """Searching the libraries' objects for cycles, as they load and at exit, takes a second."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
