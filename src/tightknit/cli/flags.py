"""Flags from the tables of settings, and what several commands make of them."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, BadParameter, Option

import tightknit
from tightknit.files.options import Files
from tightknit.model.settings import SETTINGS
from tightknit.runtime.settings import Setting, settings_of

FILE_FLAGS = settings_of(Files)
# Those of every command that runs a model on files.
RUNNING_FLAGS = {name: SETTINGS[name] for name in ("n_jobs", "device")} | {
    name: row for name, row in FILE_FLAGS.items() if row.scope != "training"
}

Data = Annotated[
    list[Path], Argument(metavar="DATA", help="A table's files or folder, or - for standard input.")
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]


def option(metavar: str, text: str, *names: str, **more: Any) -> Any:
    return Option(*names, metavar=metavar, help=text, show_default=False, **more)


def with_flags(table: dict[str, Setting]) -> Callable[[Any], Any]:
    """Gives a command's `**flags` a flag for each setting. One that was not given is None."""

    def add(command: Any) -> Any:
        *written, _ = inspect.signature(command).parameters.values()
        added = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=_flag(row)
            )
            for name, row in table.items()
            if row.flags != ()
        ]
        command.__signature__ = inspect.Signature([*written, *added])
        return command

    return add


def _flag(row: Setting) -> Any:
    def parse(text: str) -> Any:
        try:
            return row.parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from None

    kind: Any = list[str] if row.parse is list else row.parse
    text, names = row.help + " Repeatable." * (row.parse is list), row.flags or ()
    if isinstance(row.parse, type):
        return Annotated[kind | None, option(row.metavar, text, *names)]
    return Annotated[Any, option(row.metavar, text, *names, parser=parse)]


def split(paths: list[Path], flags: dict[str, Any]) -> tuple[Files, dict[str, Any]]:
    """The files, to be read as the flags say, and the estimator's settings."""
    given = {name: value for name, value in flags.items() if value is not None}
    return Files(paths, **{name: given.pop(name) for name in FILE_FLAGS if name in given}), given


def load_estimator(path: Path, **settings: Any) -> Any:
    from tightknit.backends.choice import check_device

    check_device(settings.get("device", "cpu"))
    if not hasattr(model := tightknit.load(path), "predict"):
        raise ValueError(f"{path} holds a function's approximation. Open it with tightknit.load.")
    return cast(Any, model).set_params(**settings)
