"""The commands, gathered. Each imports its libraries only as it runs, so `--help` is quick."""

from typing import Annotated

import typer

from tightknit import __version__
from tightknit.cli.evaluate import evaluate
from tightknit.cli.export import export
from tightknit.cli.inspect import inspect
from tightknit.cli.predict import predict
from tightknit.cli.terminal import show
from tightknit.cli.train import train

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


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


for command in (train, predict, evaluate, inspect, export):
    app.command()(command)
