"""The `tightknit` command line. Commands import their libraries lazily, so `--help` is quick."""

import atexit
import gc
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from tightknit import __version__
from tightknit.cli.check import check
from tightknit.cli.compile import compile
from tightknit.cli.distill import distill
from tightknit.cli.evaluate import evaluate
from tightknit.cli.export import export
from tightknit.cli.impute import impute
from tightknit.cli.inspect import inspect
from tightknit.cli.predict import predict
from tightknit.cli.serve import serve
from tightknit.cli.terminal import MISTAKES, Warnings, drop_unwritten_messages, show, tell, worded
from tightknit.cli.train import train

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command, and exit with 0 on success, 2 after a user's mistake, or 130 on Ctrl-C."""
    if arguments is None:
        _spare_the_collector()
        atexit.register(drop_unwritten_messages)
    with warnings.catch_warnings():  # noqa: TID251 (a command has the process to itself)
        warnings.showwarning = Warnings()
        try:
            # On Windows, Typer would otherwise expand `--missing "*"` into a list of files.
            app(arguments, prog_name="tightknit", windows_expand_args=False)
        except MISTAKES as error:
            tell(f"Error: {_cause(error)}")
            sys.exit(2)


def _cause(error: Exception) -> str:
    """Return the message that the user sees for an error."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"Out of memory. {error}" if isinstance(error, MemoryError) else worded(error)


def _spare_the_collector() -> None:
    """Make garbage collection rare, and skip it at exit.

    Searching the libraries' objects for cycles, as they load and at exit, would take a second.
    """
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)


def _show_version(wanted: bool) -> None:
    if wanted:
        show(f"tightknit {__version__}")
        raise typer.Exit


@app.callback()
def tightknit(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Train fully-connected neural networks on tables."""


for command in (train, predict, impute, evaluate, check, serve, inspect, export, distill, compile):
    app.command()(command)
