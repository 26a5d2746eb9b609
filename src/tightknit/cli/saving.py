"""Saving what `train` makes, and checking beforehand that nothing else would be overwritten."""

from contextlib import suppress
from itertools import combinations
from pathlib import Path
from typing import Any

from tightknit.cli.files import check_output, load_model
from tightknit.cli.inspect import held_out_summary
from tightknit.cli.terminal import tell
from tightknit.files.options import Files
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import counted, listing


def check_outputs(outputs: dict[str, Path | None], inputs: list[Files]) -> None:
    """Raise an error if an output cannot be written, or is also an input or another output."""
    given = {name: path for name, path in outputs.items() if path}
    if "report" in given:
        require("report")
    for path in given.values():
        check_output(path, [], inputs)
    for first, second in combinations(given, 2):
        if given[first].resolve() == given[second].resolve():
            raise ValueError(
                f"The {first} and the {second} cannot both be written to {given[first]}."
            )


def check_replaceable(path: Path, targets: tuple[str, ...]) -> None:
    """Raise an error if `path` is a safetensors file other than a model of `targets`."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy"):
            pass
    except (OSError, SafetensorError):
        return
    theirs = None
    with suppress(ValueError):
        theirs = load_model(path).target_names_
    if theirs is None or set(theirs) != set(targets):
        held = f"a model of {listing(theirs)}" if theirs else "another kind of model"
        raise ValueError(
            f"{path} holds {held}. Give another path with -o, or -o {path} to replace it."
        )


def save_model(model: Any, out: Path, quiet: bool) -> None:
    is_replaced = out.exists()
    model.save(out)
    if is_replaced:
        tell(f"Replaced the earlier {out}.")
    if not quiet:
        if model.scores_:
            tell(held_out_summary(model))
        tell(f"Saved {out} after {counted(len(model.history_), 'epoch')}.")
