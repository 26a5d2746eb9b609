"""The commands' arguments and flags. Most flags are generated from the library's settings."""

import os
from collections.abc import Callable, Iterable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from tightknit.cli.terminal import flag_of
from tightknit.files.options import Files
from tightknit.runtime.settings import Setting, settings_of
from tightknit.tasks.catalogue import all_settings
from tightknit.tasks.entry import TaskEntry

SETTINGS, FILE_FLAGS = all_settings(), settings_of(Files)
# The flags of every command that runs a model on files.
RUNNING = {name: SETTINGS[name] for name in ("n_jobs", "device", "text_model")}
RUNNING |= {name: row for name, row in FILE_FLAGS.items() if row.scope != "training"}
# The flags of the commands that turn probabilities into classes.
DECIDING = {name: SETTINGS[name] for name in ("positive", "threshold", "costs")}

Data = Annotated[
    list[Path], Argument(metavar="DATA", help="A table's files or folder, or - for standard input.")
]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file.")]


def flag(metavar: str, text: str, *names: str, **more: Any) -> Any:
    """Return an optional flag whose help is `text`. Its value is None unless it is given."""
    return Option(None, *names, metavar=metavar, help=text, show_default=False, **more)


def with_flags(table: dict[str, Setting]) -> Callable[[Any], Any]:
    """Return a decorator that gives a command a flag for each setting in `table`.

    A setting whose `flags` is an empty tuple gets none. The command receives the values in its
    `**flags`, with None for each flag that was not given.
    """

    def add(command: Any) -> Any:
        *written, _ = signature(command).parameters.values()
        added = [_parameter(name, row) for name, row in table.items() if row.flags != ()]
        command.__signature__ = Signature([*written, *added])
        return command

    return add


def _parameter(name: str, row: Setting) -> Parameter:
    """Return the keyword parameter from which Typer builds a setting's flag."""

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
    """Separate a command's flags into file-reading options and model settings.

    Return a `Files` with the paths and the reading options, and a dict of the other flags that were
    given.
    """
    given = {name: value for name, value in flags.items() if value is not None}
    if os.name == "nt":  # Windows shells do not expand wildcards.
        paths = [found for path in paths for found in _expanded(path)]
    return Files(paths, **{name: given.pop(name) for name in FILE_FLAGS if name in given}), given


def _expanded(path: Path) -> list[Path]:
    """Return the paths that match `*` or `?` in the path's last part, or else the path itself."""
    is_pattern = "*" in path.name or "?" in path.name
    return sorted(path.parent.glob(path.name) if is_pattern else ()) or [path]


def given_flags(method: Callable[..., Any], entry: TaskEntry, **flags: Any) -> dict[str, Any]:
    """Return the flags that were given, as keywords for a method of the task `entry`.

    The method's signature says which flags apply to the task, and any other is an error.
    """
    given = {k: v for k, v in flags.items() if v is not None and v is not False and v != []}
    refuse_flags(entry, **{name: name not in signature(method).parameters for name in given})
    return given


def refuse_flags(entry: TaskEntry, **flags: Any) -> None:
    """Raise an error if any of these flags, which do not apply to the task `entry`, was given."""
    if names := [name for name, value in flags.items() if value]:
        raise ValueError(f"{flag_of(names[0], '')} does not apply to {entry.name}.")


def check_one_threshold(settings: dict[str, Any]) -> None:
    """Refuse `--costs` beside `--threshold`, in a command that has no score for them to price."""
    if settings.get("costs") is not None and settings.get("threshold") is not None:
        raise ValueError("--threshold and --costs both set the threshold. Give only one.")


def check_applies(settings: Iterable[str], entry: TaskEntry, advice: str = "") -> None:
    """Raise an error if one of the named settings does not apply to the task `entry`."""
    if foreign := set(settings) - settings_of(entry.settings).keys():
        raise ValueError(f"{flag_of(min(foreign), '')} does not apply to {entry.name}.{advice}")
