"""The `train` command."""

from dataclasses import fields
from typing import Any

from tightknit.cli.examples import Examples, Roles, read_examples
from tightknit.cli.outputs import check_output
from tightknit.cli.reading import Dialect, Needs, notes_on
from tightknit.cli.scoring import as_lines, scores
from tightknit.cli.terminal import counted, show, tell
from tightknit.core.checks import suggestion
from tightknit.tables.columns import label_of
from tightknit.tables.table import Kind, Table

_REGRESSION_LOSSES = ("absolute", "huber", "quantile", "poisson")


def train(flags: dict[str, Any]) -> None:
    """`flags` are those that the user gave. What is not taken here is an estimator's setting."""
    data, out, quiet = flags.pop("data"), flags.pop("out"), flags.pop("quiet")
    test, validation, task = (flags.pop(name, None) for name in ("test", "validation", "task"))
    roles, dialect = Roles(**_pop_fields(flags, Roles)), Dialect(**_pop_fields(flags, Dialect))
    if validation and (roles.group or "validation_fraction" in flags):
        raise ValueError(
            "--validation gives the validation rows, so --group and --validation-fraction "
            "cannot be used with it."
        )
    check_output(out, [data, test, validation])

    reader = dialect.open(data, roles.target)
    if flags.get("loss") in _REGRESSION_LOSSES:
        task = task or "regression"
    examples = read_examples(reader, roles, task)
    if not quiet:
        tell(f"{data}: {examples.describe()}")
    notes = notes_on(reader)
    del reader  # Frees the file's text.

    # Read now, so that a mistake in these files does not waste the training.
    needs = Needs(_kinds(examples.X), _kinds(examples.y), notes)
    X_val, y_val = needs.read_examples(validation, dialect) if validation else (None, None)
    test_examples = needs.read_examples(test, dialect) if test else None

    model = _estimator(examples, flags | {"verbose": int(not quiet)})
    model.fit(
        examples.X, examples.y, examples.weights, X_val=X_val, y_val=y_val, groups=examples.groups
    )
    model.save(out, notes=notes)
    if not quiet:
        tell(f"Saved {out} after {counted(len(model.history_), 'epoch')}.")
    if test_examples:
        show(as_lines(scores(model, *test_examples)))


def _pop_fields(flags: dict[str, Any], record: type) -> dict[str, Any]:
    return {field.name: flags.pop(field.name) for field in fields(record) if field.name in flags}


def _kinds(table: Table) -> dict[str, Kind]:
    return dict(zip(table.schema.names or (), table.schema.kinds, strict=True))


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
