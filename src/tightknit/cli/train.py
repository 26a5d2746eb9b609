"""The `train` command."""

import sys
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import StrEnum
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import tightknit
from tightknit.cli.evaluate import as_lines
from tightknit.cli.flags import FILE_FLAGS, Data, check_output, flag, load_model, split, with_flags
from tightknit.cli.inspect import held_out_summary
from tightknit.cli.terminal import MISTAKES, Warnings, flag_of, show, tell
from tightknit.files.options import Files
from tightknit.model.settings import SETTINGS
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import (
    counted,
    listing,
    noting_warnings,
    suggestion,
    without_warnings,
)
from tightknit.tables.origin import Notes

_MODEL = "model.safetensors"


class Task(StrEnum):
    classification = "classification"
    regression = "regression"


@with_flags(SETTINGS | FILE_FLAGS)
def train(
    data: Data,
    target: list[str] | None = flag("COLUMN", "What to predict. Repeatable."),
    out: Path | None = flag("MODEL", f"Where to save the model [{_MODEL}].", "-o", "--out"),
    test: Path | None = flag("DATA", "Score the model on this file."),
    report: Path | None = flag("FILE.html", "Write a report on the model."),
    task: Task | None = flag("TASK", "classification or regression."),
    validation: Path | None = flag("DATA", "Validate on this file."),
    increasing: list[str] | None = flag("COLUMN", "Never fall as it rises. Repeatable."),
    decreasing: list[str] | None = flag("COLUMN", "Never rise as it rises. Repeatable."),
    start_from: Path | None = flag("MODEL", "Begin from this model's weights."),
    distributed: bool = flag("", "Train on all of mpiexec's ranks.", "--distributed"),
    quiet: bool = flag("", "Print no progress.", "-q", "--quiet"),
    **flags: Any,
) -> None:
    """Train a model to predict columns of a table from the others. The seed is 0 unless given."""
    from tightknit.backends.choice import check_device
    from tightknit.files.source import Source
    from tightknit.files.survey import Survey

    is_chosen, out = out is not None, out or Path(_MODEL)
    with _launched(distributed) as ranks, noting_warnings():
        files, settings = split(data, flags)
        if both := set(increasing or ()) & set(decreasing or ()):
            raise ValueError(f"--increasing and --decreasing both name {listing(sorted(both))}.")
        if signs := dict.fromkeys(increasing or (), 1) | dict.fromkeys(decreasing or (), -1):
            settings["monotone"] = signs
        test_files = replace(files, paths=test) if test else None
        validation_files = replace(files, paths=validation) if validation else None
        if "." in settings.get("output", ""):
            raise ValueError("--output is the last layer's function. For the model's path, use -o.")
        if validation and (files.group or "validation_fraction" in settings):
            raise ValueError(
                "--validation gives the validation rows, so --group and --validation-fraction "
                "cannot be used with it."
            )
        check_device(settings.get("device", "cpu"))  # its absence should not wait for the reading
        if ranks.rank == 0:
            outputs = {"model": out, "report": report, "checkpoint": settings.get("checkpoint")}
            _check_outputs(outputs, list(filter(None, [files, test_files, validation_files])))

        if start_from:
            model, survey = _warm_estimator(start_from, settings, task), None
            target = target or list(model.target_names_)
        else:  # The targets decide which estimator it takes, so the table is read first.
            source = Source.of(files, n_jobs=settings.get("n_jobs"))
            survey = Survey(source, target or [], task or _implied_task(settings), ranks)
        if ranks.rank == 0 and not is_chosen:
            _check_replaceable(out, survey.rows.y.names if survey else model.target_names_)
        if ranks.rank == 0 and not quiet and survey:
            tell(survey.describe())
        # Read now, so that a mistake in it does not waste the training.
        tested = (
            _test_rows(survey, test_files) if survey and test_files and ranks.rank == 0 else None
        )
        if survey:
            model = _estimator(survey, {"random_state": 0} | settings)
        model.set_params(verbose=int(not quiet))
        model.fit(survey or files, target, X_val=validation_files, comm=ranks, assess=True)
        model.set_params(warm_start=False)
    if ranks.rank > 0:
        return

    is_replaced = out.exists()
    model.save(out)
    if is_replaced:
        tell(f"Replaced the earlier {out}.")
    if not quiet:
        if model.scores_:
            tell(held_out_summary(model))
        tell(f"Saved {out} after {counted(len(model.history_), 'epoch')}.")
    rows = (tested.table, tested.y) if tested else (test_files, model.target_names_) if test else ()
    if test:
        scored = (test_files, model.target_names_) if files.max_memory else rows
        show(as_lines(model.evaluate(*scored)))
    if report:
        name = "standard input" if str(test) == "-" else test and test.name
        model.report(report, *rows, name=name)


def _implied_task(settings: dict[str, Any]) -> str | None:
    from tightknit.core.losses import CLASS_LOSSES, LOSSES

    for name, loss in LOSSES.items():
        if name not in CLASS_LOSSES and (settings.get("loss") == name or loss.setting in settings):
            return "regression"
    is_of_amounts = settings.get("metric") in ("rmse", "mae", "r2", "deviance", "quantile_loss")
    is_of_amounts = is_of_amounts or settings.get("preset") == "smooth"
    return "regression" if is_of_amounts or "exposure" in settings else None


def _test_rows(survey: Any, files: Files) -> Any:
    """All of them or, under a limit on memory, a sample."""
    if (source := survey.source_of(files)).budget is None:
        return survey.schema.sampled_rows(source, Notes())
    source.check_rereadable("max_memory")
    with without_warnings():  # they come with the scores
        deque(survey.schema.rows(source, Notes()), 0)
        return survey.schema.sampled_rows(source, Notes())


def _check_outputs(outputs: dict[str, Path | None], inputs: list[Files]) -> None:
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


def _check_replaceable(path: Path, targets: tuple[str, ...]) -> None:
    """Unless it is named, another model is not written over."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy"):
            pass
    except (OSError, SafetensorError):
        return
    theirs = ()
    with suppress(ValueError):
        theirs = getattr(tightknit.load(path), "target_names_", ())
    if set(theirs) != set(targets):
        held = f"a model of {listing(theirs)}" if theirs else "another kind of model"
        raise ValueError(
            f"{path} holds {held}. Give another path with -o, or -o {path} to replace it."
        )


def _warm_estimator(path: Path, settings: dict[str, Any], task: str | None) -> Any:
    model = load_model(path, warm_start=True, text_model=settings.pop("text_model", None))
    if foreign := settings.keys() - model.get_params():
        raise ValueError(f"{flag_of(min(foreign), '')} does not apply to the model in {path}.")
    if task and (task == "classification") != hasattr(model, "classes_"):
        raise ValueError(f"The model in {path} is not for {task}.")
    if isinstance(weights := settings.get("class_weight"), dict):
        settings["class_weight"] = _by_class(weights, set(model.classes_.tolist()))
    return model.set_params(**settings)


def _estimator(survey: Any, settings: dict[str, Any]) -> Any:
    model = tightknit.Classifier() if survey.has_classes else tightknit.Regressor()
    if foreign := settings.keys() - model.get_params():
        task = "classification" if survey.has_classes else "regression"
        raise ValueError(
            f"{flag_of(min(foreign), '')} does not apply to {task}. If the task was misjudged, "
            "give --task."
        )
    if isinstance(weights := settings.get("class_weight"), dict):
        settings["class_weight"] = _by_class(weights, set(survey.rows.y.values.ravel().tolist()))
    return model.set_params(**settings)


def _by_class(weights: dict[str, float], labels: set[Any]) -> dict[Any, float]:
    """The same weights, under the classes that their labels spell."""
    from tightknit.tables.kinds import label_of, without_zeros

    classes = {label_of(label): label for label in labels}
    if all(isinstance(label, bool) for label in labels):
        classes = {"true": True, "false": False}
        weights = {label.lower(): weight for label, weight in weights.items()}
    weights = {k if k in classes else without_zeros(k): weight for k, weight in weights.items()}
    for label in weights:
        if label not in classes:
            raise ValueError(
                f"--class-weight names {label!r}, which is not a class."
                + suggestion(label, classes)
            )
    return {classes[label]: weight for label, weight in weights.items()}


@contextmanager
def _launched(distributed: bool) -> Iterator[Any]:
    """The ranks. Under mpiexec, only the first speaks."""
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
            # Most warnings are about the sample, and so the same on every rank.
            for message in chain(*ranks.gathered(list(shown.said))):
                shown(message)
    except MISTAKES:
        if ranks.rank > 0:
            sys.exit(2)
        raise
