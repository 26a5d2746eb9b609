"""Flags from the tables of settings, and the files, model and outputs that they name."""

import os
import sys
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, BadParameter, Option

import tightknit
from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.model.settings import SETTINGS
from tightknit.runtime.atomic_files import check_folder
from tightknit.runtime.settings import Setting, settings_of

FILE_FLAGS = settings_of(Files)
# Those of every command that runs a model on files.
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
    """Gives a command's `**flags` a flag for each setting. One that was not given is None."""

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
    """The files, to be read as the flags say, and the estimator's settings."""
    given = {name: value for name, value in flags.items() if value is not None}
    if os.name == "nt":  # whose shells expand no wildcards
        paths = [found for path in paths for found in _expanded(path)]
    return Files(paths, **{name: given.pop(name) for name in FILE_FLAGS if name in given}), given


def _expanded(path: Path) -> list[Path]:
    is_pattern = "*" in path.name or "?" in path.name
    return sorted(path.parent.glob(path.name) if is_pattern else ()) or [path]


def load_model(path: Path, **settings: Any) -> Any:
    from tightknit.backends.choice import check_device

    check_device(settings.get("device", "cpu"))
    model = tightknit.load(path, text_model=settings.pop("text_model", None))
    if not hasattr(model, "predict"):
        raise ValueError(f"{path} holds a function's approximation. Open it with tightknit.load.")
    if "threshold" in settings and not hasattr(model, "classes_"):
        raise ValueError("--threshold does not apply to regression.")
    return cast(Any, model).set_params(**settings)


def check_output(path: Path, inputs: Iterable[Path], tables: Iterable[Files] = ()) -> None:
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
