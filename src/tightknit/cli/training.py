"""The `train` command."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from tightknit.cli.examples import Examples, Roles, read_examples
from tightknit.cli.judging import held_out_results, held_out_summary, save_report, trial_on
from tightknit.cli.outputs import check_output
from tightknit.cli.reading import Dialect, Needs, notes_on
from tightknit.cli.scoring import as_lines, scores
from tightknit.cli.terminal import counted, show, tell
from tightknit.core.checks import suggestion
from tightknit.core.extras import require
from tightknit.tables.columns import label_of
from tightknit.tables.sheet import listing
from tightknit.tables.table import Table

_REGRESSION_LOSSES = ("absolute", "huber", "quantile", "poisson")


def train(flags: dict[str, Any]) -> None:
    """`flags` are those that the user gave. What is not taken here is an estimator's setting."""
    data, out, quiet = flags.pop("data"), flags.pop("out"), flags.pop("quiet")
    test, validation, task = (flags.pop(name, None) for name in ("test", "validation", "task"))
    report = flags.pop("report", None)
    roles, dialect = Roles(**_pop_fields(flags, Roles)), Dialect(**_pop_fields(flags, Dialect))
    if validation and (roles.group or "validation_fraction" in flags):
        raise ValueError(
            "--validation gives the validation rows, so --group and --validation-fraction "
            "cannot be used with it."
        )
    _check_outputs(out, report, [data, test, validation])

    reader = dialect.open(data, roles.target)
    if flags.get("loss") in _REGRESSION_LOSSES:
        task = task or "regression"
    examples = read_examples(reader, roles, task)
    if not quiet:
        tell(f"{reader.sheet.source}: {examples.describe()}")
    examples.warn_of_leaks()
    notes = notes_on(reader) | {"left_out": examples.left_out}
    del reader  # Frees the file's text.

    # Read now, so that a mistake in these files does not waste the training.
    needs = Needs(
        examples.X.schema.by_name(),
        examples.y.schema.by_name(),
        notes,
        bool(examples.X.schema.names),
    )
    X_val, y_val = needs.read_examples(validation, dialect) if validation else (None, None)
    if y_val is not None and examples.classify:
        _refuse_new_classes(examples.y, y_val, validation)
    test_examples = needs.read_examples(test, dialect) if test else None

    model = _estimator(examples, flags | {"verbose": int(not quiet)})
    trial, *rows = model._fit(
        examples.X, examples.y, examples.weights, X_val, y_val, examples.groups
    )
    if trial.held_out.is_unseen:
        notes["held_out"] = held_out_results(trial, rows, model._conditions())
    model.notes_.update(notes)
    model.save(out)
    if not quiet:
        if "held_out" in notes:
            tell(held_out_summary(notes["held_out"]))
        tell(f"Saved {out} after {counted(len(model.history_), 'epoch')}.")
    if test_examples:
        show(as_lines(scores(model, *test_examples)))
    if report:
        tested = test_examples and trial_on(model, *test_examples)
        save_report(report, tested or trial, test.name if tested else None)


def _check_outputs(out: Path, report: Path | None, inputs: list[Path | None]) -> None:
    check_output(out, inputs)
    if report:
        require("report")
        check_output(report, inputs)
        if report.resolve() == out.resolve():
            raise ValueError(f"The model and the report cannot both be written to {out}.")


def _refuse_new_classes(y: Table, y_val: Table, path: Path) -> None:
    def labels(table: Table) -> set[str]:
        return set(
            table.categories[0].labels
            if table.categories
            else map(label_of, np.unique(table.numbers))
        )

    if new := labels(y_val) - labels(y):
        raise ValueError(f"{path} has the class {listing(sorted(new))}, which training lacks.")


def _pop_fields(flags: dict[str, Any], record: type) -> dict[str, Any]:
    return {field.name: flags.pop(field.name) for field in fields(record) if field.name in flags}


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
