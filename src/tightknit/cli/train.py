"""The `train` command, which fits a model to a table and saves it."""

import sys
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from tightknit.cli.evaluate import as_lines, with_targets
from tightknit.cli.files import load_model
from tightknit.cli.flags import (
    DECIDING,
    FILE_FLAGS,
    SETTINGS,
    Data,
    check_applies,
    flag,
    given_flags,
    refuse_flags,
    split,
    with_flags,
)
from tightknit.cli.forecast import train_on_history
from tightknit.cli.reporting import NAMING, naming_flags
from tightknit.cli.saving import check_outputs, check_replaceable, save_model
from tightknit.cli.terminal import MISTAKES, Warnings, show, tell
from tightknit.files.options import Files
from tightknit.runtime.checks import check_choice, require
from tightknit.runtime.diagnostics import listing, noting_warnings, without_warnings
from tightknit.tasks.catalogue import TASKS
from tightknit.tasks.entry import TaskEntry

_MODEL = "model.safetensors"


@with_flags(NAMING | SETTINGS | FILE_FLAGS)
def train(
    data: Data,
    target: list[str] | None = flag("COLUMN", "What to predict. Repeatable."),
    event: str | None = flag("COLUMN", "Whether the event that ends the target happened."),
    out: Path | None = flag("MODEL", f"Where to save the model [{_MODEL}].", "-o", "--out"),
    test: Path | None = flag("DATA", "Score the model on this file."),
    report: Path | None = flag("FILE.html", "Write a report on the model."),
    task: str | None = flag("TASK", ", ".join(entry.name for entry in TASKS) + "."),
    validation: Path | None = flag("DATA", "Validate on this file."),
    increasing: list[str] | None = flag(
        "COLUMN", "Predictions never fall as it rises. Repeatable."
    ),
    decreasing: list[str] | None = flag(
        "COLUMN", "Predictions never rise as it rises. Repeatable."
    ),
    start_from: Path | None = flag("MODEL", "Begin from this model's weights."),
    distributed: bool = flag("", "Train on all of mpiexec's ranks.", "--distributed"),
    quiet: bool = flag("", "Print no progress.", "-q", "--quiet"),
    **flags: Any,
) -> None:
    """Train a model on a table, and save it. The seed is 0 unless given."""
    from tightknit.backends.choice import check_device
    from tightknit.files.source import Source
    from tightknit.files.survey import Survey
    from tightknit.loading import entry_of
    from tightknit.report.naming import check_column_names

    is_chosen, out = out is not None, out or Path(_MODEL)
    with _launched(distributed) as ranks, noting_warnings():
        naming = naming_flags(flags, report)
        files, settings = split(data, flags)
        if both := set(increasing or ()) & set(decreasing or ()):
            raise ValueError(f"--increasing and --decreasing both name {listing(sorted(both))}.")
        if signs := dict.fromkeys(increasing or (), 1) | dict.fromkeys(decreasing or (), -1):
            settings["monotone"] = signs
        test_files = replace(files, paths=test) if test else None
        validation_files = replace(files, paths=validation) if validation else None
        if "." in settings.get("output", ""):
            raise ValueError("--output is the last layer's function. For the model's path, use -o.")
        check_device(settings.get("device", "cpu"))  # Report a missing GPU before reading data.
        if ranks.rank == 0:
            outputs = {"model": out, "report": report, "checkpoint": settings.get("checkpoint")}
            check_outputs(outputs, list(filter(None, [files, test_files, validation_files])))

        columns = {"event": event} if event else {}
        entry = _given_task(task, settings | columns)
        target = _all_targets(entry, target, columns)
        if entry and entry.takes_history:
            refuse_flags(entry, validation=validation, start_from=start_from, **naming)
            refuse_flags(
                entry, distributed=distributed, increasing=increasing, decreasing=decreasing
            )
            if not is_chosen:
                check_replaceable(out, tuple(target or ()))
            train_on_history(entry, files, target or [], settings, test_files, out, report, quiet)
            return
        given = {"X_val": validation_files, "comm": ranks if distributed else None}
        if entry:
            given_flags(resolve_name(entry.estimator).fit, entry, **given)
            refuse_flags(entry, target=entry.task_type.target_type == "none" and target)
        if start_from:
            task = entry.name if entry and columns else task
            model, survey = _warm_estimator(start_from, settings, task), None
            target = target or list(model.target_names_)
        else:  # The choice of estimator depends on the targets, so the table is read first.
            source = Source.of(files, n_jobs=settings.get("n_jobs"))
            survey = Survey(source, target or [], entry and entry.task_type.target_type, ranks)
            entry = entry or next(e for e in TASKS if e.task_type.target_type == survey.target_type)
            model = _new_estimator(entry, {"random_state": 0} | settings, survey.rows.y.values)
            summary = survey.describe(entry.name)
        if ranks.rank == 0 and not is_chosen:
            check_replaceable(out, survey.rows.y.names if survey else model.target_names_)
        if ranks.rank == 0 and not quiet and survey:
            tell(summary)
        given_flags(model.report, entry_of(model), **naming)
        if survey and "column_names" in naming:  # A misspelling should not waste the fit.
            origin = survey.schema.origin
            known = [*survey.rows.table.schema.by_name(), *origin.left_out, *survey.rows.y.names]
            check_column_names(naming["column_names"], known)
        tested = None
        if ranks.rank == 0 and survey and test_files:
            # Read the test file before training, so that a mistake in it does not waste the fit.
            tested = _test_rows(survey, test_files)
            entry_of(model).task_type.make_rows(tested, model)  # which may check the targets
        model.set_params(verbose=int(not quiet))
        given = given_flags(model.fit, entry_of(model), **given)
        model.fit(survey or files, target, assess=True, **given)
        if start_from:
            model.set_params(warm_start=False)
    if ranks.rank > 0:
        return

    save_model(model, out, quiet)
    rows = in_files = with_targets(test_files, model) if test_files else ()
    if tested:
        rows = (tested.table, tested.y) if in_files[1:] else (tested,)
    if test:
        show(as_lines(model.evaluate(*(in_files if files.max_memory else rows))))
    if report:
        name = "standard input" if str(test) == "-" else test and test.name
        model.report(report, *rows, **naming, **{"name": name} if name else {})


def _given_task(name: str | None, settings: dict[str, Any]) -> TaskEntry | None:
    """Return the task that `--task` names or the other flags imply, if there is one."""
    if name is None:
        implied = [entry for entry in TASKS if entry.is_implied_by(settings)]
        return max(
            implied, key=lambda entry: (entry.takes_history, entry.target_flags), default=None
        )
    by_name = {entry.name: entry for entry in TASKS}
    return by_name[check_choice("task", name, by_name)]


def _all_targets(
    entry: TaskEntry | None, target: list[str] | None, columns: dict[str, str]
) -> list[str] | None:
    """Return the columns of `--target`, followed by any that other flags name for this task."""
    if entry and entry.target_flags and not columns and len(target or ()) == 1:
        raise ValueError(f"For {entry.name}, give --{entry.target_flags[0]} too.")
    if not (entry and columns):
        return target
    refuse_flags(entry, **{name: name not in entry.target_flags for name in columns})
    if len(target or ()) != 1:
        raise ValueError(f"With --{min(columns)}, give one --target.")
    return [*(target or ()), *columns.values()]


def _test_rows(survey: Any, files: Files) -> Any:
    """Read and validate the `--test` file, and return its rows (a sample, under `--max-memory`)."""
    from tightknit.tables.origin import Notes

    if (source := survey.source_of(files)).budget is None:
        return survey.schema.sampled_rows(source, Notes())
    source.check_rereadable("max_memory")
    with without_warnings():  # The warnings are issued later, when the file is scored.
        deque(survey.schema.rows(source, Notes()), 0)
        return survey.schema.sampled_rows(source, Notes())


def _warm_estimator(path: Path, settings: dict[str, Any], task: str | None) -> Any:
    """Return the estimator in the `--start-from` file, set up for a warm start with `settings`."""
    from tightknit.loading import as_estimator, entry_of

    text_model = settings.pop("text_model", None)
    deciding = {name: settings[name] for name in settings.keys() & DECIDING.keys()}
    model = as_estimator(load_model(path, warm_start=True, text_model=text_model, **deciding))
    if task not in (None, (entry := entry_of(model)).name):
        raise ValueError(f"The model in {path} is not for {task}.")
    check_applies(settings, entry, f" That is the task of the model in {path}.")
    return model.set_params(**entry.from_flags(settings, model, None))


def _new_estimator(entry: TaskEntry, settings: dict[str, Any], y: Any) -> Any:
    """Return an unfitted estimator for the task `entry`, with these settings.

    `y` holds the training targets, which the task may need in order to read its flags.
    """
    check_applies(settings, entry, " If the task was misjudged, give --task.")
    model = resolve_name(entry.estimator)()
    return model.set_params(**entry.from_flags(settings, model, y))


@contextmanager
def _launched(distributed: bool) -> Iterator[Any]:
    """Yield the MPI ranks, or the single process. Under MPI, only rank 0 prints messages."""
    from tightknit.backends.choice import ranks_of

    if not distributed:
        yield ranks_of(None)
        return
    require("mpi")
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise ValueError(
            f"mpi4py found no MPI library. pip install mpich has one. {error}"
        ) from None
    ranks = ranks_of(MPI.COMM_WORLD)
    warnings.showwarning = shown = Warnings(is_shown=ranks.rank == 0)
    try:
        with ranks.together():
            yield ranks
            # Rank 0 prints any warning that only other ranks issued. Repeats are skipped.
            for message in chain(*ranks.gathered(list(shown.said))):
                shown(message)
    except MISTAKES:
        if ranks.rank > 0:
            sys.exit(2)
        raise
