"""The parts of `train` and `predict` for a model that is given a history, such as a forecaster."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tightknit.cli.flags import check_applies
from tightknit.cli.terminal import flag_of, tell
from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.tasks.entry import TaskEntry


def refuse_flags(entry: TaskEntry, **given: Any) -> None:
    """Raise an error if any of these flags, which do not apply to the task, has been given."""
    if names := [name for name, value in given.items() if value]:
        raise ValueError(f"--{names[0].replace('_', '-')} does not apply to {entry.name}.")


def trained_on_history(
    entry: TaskEntry, files: Files, target: list[str], settings: dict[str, Any], quiet: bool
) -> Any:
    """Return the estimator of `entry`, fitted to the files."""
    check_applies(settings, entry)
    for name in (name for name in ("horizon", "time_column") if name not in settings):
        raise ValueError(f"For {entry.name}, give {flag_of(name, '')}.")
    if len(target) != 1:
        raise ValueError(f"For {entry.name}, give one --target.")
    model = resolve_name(entry.estimator)(**{"random_state": 0} | settings, verbose=int(not quiet))
    facts = model.fit(files, target[0]).describe()
    if not quiet:
        found = {name: facts["overview"][name] for name in ("frequency", "seasons")}
        tell("\n".join(f"{name}: {text}" for name, text in (found | facts["columns"]).items()))
    return model


def check_read_twice(paths: list[Path]) -> None:
    if STANDARD_INPUT in map(str, paths):
        raise ValueError("--test and --report read the history again, so it must be in a file.")
