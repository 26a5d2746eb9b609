"""Loading the model file that a command names, and checking the paths that it will write."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tightknit.cli.flags import check_applies
from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.runtime.atomic_files import check_folder


def load_model(path: Path, **settings: Any) -> Any:
    """Load a model file's predictor, and override its stored settings with `settings`."""
    from tightknit.backends.choice import check_device
    from tightknit.loading import entry_of, load_predictor
    from tightknit.prediction.fitted import FittedModel

    check_device(settings.get("device", "cpu"))
    if not isinstance(model := load_predictor(path, settings.pop("text_model", None)), FittedModel):
        raise ValueError(f"{path} holds a function's approximation. Open it with tightknit.load.")
    check_applies(settings, entry_of(model))
    if "costs" in settings:  # They would be overruled by a threshold that the file holds.
        settings.setdefault("threshold", None)
    if "positive" in settings:
        _check_keeps_meaning(model, settings)
    vars(model).update(settings)
    return model


def holds_model(path: Path) -> bool:
    """Return whether a file is meant as a model, by its name or by a safetensors header."""
    if path.suffix == ".safetensors" or not path.is_file():
        return path.suffix == ".safetensors"
    with path.open("rb") as file:
        return file.read(9)[5:] == b"\0\0\0{"


def _check_keeps_meaning(model: Any, settings: dict[str, Any]) -> None:
    """Raise an error if `--positive` would turn a stored threshold or costs to the other class."""
    verbs = {"threshold": "is", "costs": "are"}
    if kept := [name for name in verbs if name not in settings and getattr(model, name)]:
        name, stored, model.positive = kept[0], model.positive_, settings["positive"]
        if model.positive_ != stored:
            raise ValueError(f"The model's {name} {verbs[name]} for {stored!r}. Give --{name} too.")


def check_output(path: Path, inputs: Iterable[Path], tables: Iterable[Files] = ()) -> None:
    """Raise an error if a path cannot be written, or is one of the command's inputs."""
    if path.exists():
        from tightknit.files.source import Source

        inputs = [*inputs, *(file for table in tables for file, _ in Source.of(table).paths)]
        if any(_is_same(path, other) for other in inputs):
            raise ValueError(
                f"{path} is also an input of this command. Give the output another name."
            )
        # The finished file is renamed into place, which would replace a device or a pipe.
        if not path.is_file():
            raise ValueError(f"Cannot write {path}: it is not a regular file.")
        if not os.access(path, os.W_OK):
            raise ValueError(f"Cannot write {path}: it is read-only.")
    check_folder(path, str(path))


def _is_same(path: Path, other: Path) -> bool:
    """Return whether two paths are the same file. `other` may be "-", for standard input."""
    try:
        is_piped = str(other) == STANDARD_INPUT
        theirs = os.fstat(sys.stdin.fileno()) if is_piped else other.stat()
        if not theirs.st_ino:  # Network drives on Windows have no inode numbers.
            return not is_piped and path.resolve() == other.resolve()
        return os.path.samestat(path.stat(), theirs)
    except OSError:
        return False
