"""The `compile` command, which fills the kernel cache ahead of use."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from tightknit.cli.terminal import tell

_Models = Annotated[
    list[Path] | None,
    Argument(metavar="[MODEL]...", help="Compile only what these need to predict."),
]


def compile(models: _Models = None) -> None:
    """Compile kernels now, so that no later run waits for them."""
    from tightknit.precompiling import precompile

    tell(f"The kernels are in {precompile(*models or ())}.")
