"""The commands' flags, which are made from the settings, and the files that they name."""

import os
import sys
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from tightknit.cli.terminal import flag_of
from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.runtime.atomic_files import check_folder
from tightknit.runtime.settings import Setting, settings_of
from tightknit.tasks.catalogue import all_settings
from tightknit.tasks.entry import TaskEntry

SETTINGS, FILE_FLAGS = all_settings(), settings_of(Files)
# The flags of every command that runs a model on files.
RUNNING = {name: SETTINGS[name] for name in ("n_jobs", "device", "text_model")}
RUNNING |= {name: row for name, row in FILE_FLAGS.items() if row.scope != "training"}
DECIDING = {"threshold": SETTINGS["threshold"]}

Data = Annotated[
    list[Path], Argument(metavar="DATA", help="A table's files or folder, or - for standard input.")
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]


def flag(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return Option(None, *names, metavar=metavar, help=text, show_default=False, **more)


def with_flags(table: dict[str, Setting]) -> Callable[[Any], Any]:
    """Return a decorator that adds a flag for each setting. One that is not given is None."""

    def add(command: Any) -> Any:
        *written, _ = signature(command).parameters.values()
        added = [_parameter(name, row) for name, row in table.items() if row.flags != ()]
        command.__signature__ = Signature([*written, *added])
        return command

    return add


def _parameter(name: str, row: Setting) -> Parameter:
    def parse(text: str) -> Any:
        try:
            return row.parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from None

    kind: Any = row.parse if isinstance(row.parse, type) else Any
    text = row.help + " Repeatable." * (row.parse is list)
    default = flag(row.metavar, text, *row.flags or (), parser=parse if kind is Any else None)
    annotation = list[str] if kind is list else kind
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def split(paths: list[Path], flags: dict[str, Any]) -> tuple[Files, dict[str, Any]]:
    """Return the files with the flags that say how to read them, and the other flags."""
    given = {name: value for name, value in flags.items() if value is not None}
    if os.name == "nt":  # whose shells expand no wildcards
        paths = [found for path in paths for found in _expanded(path)]
    return Files(paths, **{name: given.pop(name) for name in FILE_FLAGS if name in given}), given


def _expanded(path: Path) -> list[Path]:
    is_pattern = "*" in path.name or "?" in path.name
    return sorted(path.parent.glob(path.name) if is_pattern else ()) or [path]


def load_model(path: Path, **settings: Any) -> Any:
    """Return a model file's predictor, with these settings in place of its own."""
    from tightknit.backends.choice import check_device
    from tightknit.loading import entry_of, load_predictor
    from tightknit.prediction.predictor import Predictor

    check_device(settings.get("device", "cpu"))
    if not isinstance(model := load_predictor(path, settings.pop("text_model", None)), Predictor):
        raise ValueError(f"{path} holds a function's approximation. Open it with tightknit.load.")
    check_applies(settings, entry_of(model))
    vars(model).update(settings)
    return model


def check_applies(settings: Iterable[str], entry: TaskEntry, advice: str = "") -> None:
    """Raise an error for a flag that belongs to another task."""
    if foreign := set(settings) - settings_of(entry.settings).keys():
        raise ValueError(f"{flag_of(min(foreign), '')} does not apply to {entry.name}.{advice}")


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
    try:
        is_piped = str(other) == STANDARD_INPUT
        theirs = os.fstat(sys.stdin.fileno()) if is_piped else other.stat()
        if not theirs.st_ino:  # as on Windows's network drives
            return not is_piped and path.resolve() == other.resolve()
        return os.path.samestat(path.stat(), theirs)
    except OSError:
        return False
