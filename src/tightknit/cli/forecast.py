"""The `train` command for a model that is given a history, such as a forecaster."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tightknit.cli.evaluate import as_lines
from tightknit.cli.flags import check_applies
from tightknit.cli.saving import save_model
from tightknit.cli.terminal import flag_of, show, tell
from tightknit.files.options import STANDARD_INPUT, Files
from tightknit.tables.rules import each
from tightknit.tasks.entry import TaskEntry


def train_on_history(
    entry: TaskEntry,
    files: Files,
    target: list[str],
    settings: dict[str, Any],
    test: Files | None,
    out: Path,
    report: Path | None,
    quiet: bool,
) -> None:
    """Fit the estimator of `entry` to the files and save it. Then score it and report, if asked."""
    check_applies(settings, entry)
    if (test or report) and STANDARD_INPUT in map(str, each(files.paths)):
        raise ValueError("--test and --report read the history again, so it must be in a file.")
    for name in (name for name in ("horizon", "time_column") if name not in settings):
        raise ValueError(f"For {entry.name}, give {flag_of(name, '')}.")
    if len(target) != 1:
        raise ValueError(f"For {entry.name}, give one --target.")
    model = resolve_name(entry.estimator)(**{"random_state": 0} | settings, verbose=int(not quiet))
    facts = model.fit(files, target[0]).describe()
    if not quiet:
        found = {name: facts["overview"][name] for name in ("frequency", "seasons")}
        tell("\n".join(f"{name}: {text}" for name, text in (found | facts["columns"]).items()))
    save_model(model, out, quiet)
    if test:
        show(as_lines(model.evaluate(files, test)))
    if report:
        model.report(report, files, test)
