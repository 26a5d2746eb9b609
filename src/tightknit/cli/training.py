"""The `train` command."""

import warnings
from collections import deque
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from tightknit.backends.choice import check_device
from tightknit.cli.judging import appraised, held_out_summary, save_report, trial_on
from tightknit.cli.launching import launched
from tightknit.cli.options import pop_source
from tightknit.cli.outputs import check_output
from tightknit.cli.scoring import as_lines, scores
from tightknit.cli.terminal import show, tell
from tightknit.models.tasks import CLASS_LOSSES, REAL_LOSSES
from tightknit.reading.examples import Examples
from tightknit.reading.source import Source
from tightknit.reading.survey import Survey
from tightknit.runtime.checks import require
from tightknit.runtime.diagnostics import suggestion
from tightknit.tables.columns import label_of
from tightknit.tables.sheet import counted
from tightknit.tables.table import Table


def train(flags: dict[str, Any]) -> None:
    """`flags` are those that the user gave. What is not taken here is an estimator's setting."""
    out, report, quiet = flags.pop("out"), flags.pop("report", None), flags.pop("quiet")
    targets, task = flags.pop("target", []), flags.pop("task", None)
    if flags.get("loss") in {*REAL_LOSSES} - {*CLASS_LOSSES} or {"quantiles", "delta"} & {*flags}:
        task = task or "regression"
    if "." in flags.get("output", ""):
        raise ValueError("--output is the last layer's function. For the model's path, use -o.")

    with launched(flags.pop("distributed")) as ranks:
        check_device(flags["device"])  # its absence should not wait for the reading
        source = pop_source(flags)
        test, validation = (
            source.alike([flags.pop(name)]) if name in flags else None
            for name in ("test", "validation")
        )
        if validation and (source.files.group or "validation_fraction" in flags):
            raise ValueError(
                "--validation gives the validation rows, so --group and --validation-fraction "
                "cannot be used with it."
            )
        if ranks.rank == 0:
            outputs = {"model": out, "report": report, "checkpoint": flags.get("checkpoint")}
            _check_outputs(outputs, [source, test, validation])

        survey = Survey(source, targets, task, ranks)
        if ranks.rank == 0 and not quiet:
            tell(survey.describe())
        survey.examples.warn_of_leaks()
        # Read now, so that a mistake in it does not waste the training.
        tested = _checked_test(survey, test) if test and ranks.rank == 0 else None
        model = _estimator(survey.examples, flags | {"verbose": int(not quiet)})
        intake = model._intake(ranks)
        intake.take_survey(survey, validation)
        trial = model._fit(intake)
    if ranks.rank > 0:
        return

    if trial.held_out.is_unseen:
        model._model = appraised(trial, intake, model._conditions())
        trial = replace(trial, model=model._model)
    model.save(out)
    if not quiet:
        if trial.model.appraisal:
            tell(held_out_summary(trial.model.appraisal))
        tell(f"Saved {out} after {counted(len(model.history_), 'epoch')}.")
    if test and tested:
        pieces = survey.needs.examples(test, trial.model.row_bytes) if test.budget else [tested]
        show(as_lines(scores(model, pieces)))
    if report:
        on_test = tested and trial_on(model, *tested)
        save_report(report, on_test or trial, Path(test.name).name if test and on_test else None)


def _checked_test(survey: Survey, test: Source) -> tuple[Table, Table]:
    """Its rows or, under a limit on memory, a sample of them."""
    if test.budget is None:
        return survey.needs.sampled_examples(test)
    test.check_rereadable("--max-memory")
    with warnings.catch_warnings(action="ignore"):  # they come with the scores
        deque(survey.needs.examples(test), 0)
        return survey.needs.sampled_examples(test)


def _check_outputs(outputs: dict[str, Path | None], inputs: list[Source | None]) -> None:
    given = {name: path for name, path in outputs.items() if path}
    if "report" in given:
        require("report")
    for path in given.values():
        check_output(path, [own for source in inputs if source for own, _ in source.paths])
    for first, second in combinations(given, 2):
        if given[first].resolve() == given[second].resolve():
            raise ValueError(
                f"The {first} and the {second} cannot both be written to {given[first]}."
            )


def _estimator(examples: Examples, settings: dict[str, Any]) -> Any:
    from tightknit import Classifier, Regressor

    model = Classifier() if examples.classify else Regressor()
    if foreign := settings.keys() - model.get_params():
        raise ValueError(
            f"--{min(foreign).replace('_', '-')} does not apply to "
            f"{'classification' if examples.classify else 'regression'}. "
            "If the task was misjudged, give --task."
        )
    if isinstance(weights := settings.get("class_weight"), dict):
        settings["class_weight"] = _by_class(weights, examples.y)
    return model.set_params(**settings)


def _by_class(weights: dict[str, float], y: Table) -> dict[Any, float]:
    """The same weights, under the classes that their labels spell."""
    classes: dict[str, Any]
    if y.categories:
        classes = {label: label for label in y.categories[0].labels}
    elif y.schema.kinds == ("boolean",):
        classes = {"true": True, "false": False}
        weights = {label.lower(): weight for label, weight in weights.items()}
    else:
        classes = {label_of(value): int(value) for value in set(y.numbers.flat)}
    for label in weights:
        if label_of(label) not in classes:
            raise ValueError(
                f"--class-weight names {label!r}, which is not a class."
                + suggestion(label, classes)
            )
    return {classes[label_of(label)]: weight for label, weight in weights.items()}
