"""Saying how good a new model is: the closing summary, and the report."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tightknit.cli.fitted import is_classifier, is_multilabel
from tightknit.cli.scoring import class_indices
from tightknit.cli.terminal import aligned
from tightknit.estimators.intake import Intake
from tightknit.exports import description
from tightknit.models.model import Model
from tightknit.models.preparation import Conditions
from tightknit.models.trial import Trial
from tightknit.tables.convert import take
from tightknit.tables.sheet import counted
from tightknit.tables.table import Table


def appraised(trial: Trial, intake: Intake, conditions: Conditions) -> Model:
    """The trial's model, with a record of how it did beside a linear model and a constant."""
    network, constant = trial.results().values()
    linear = trial.linear_results(intake.rows, intake.validation, conditions)
    results = {"network": network, "linear": linear, "constant": constant}
    return replace(trial.model, appraisal={"rows": len(trial.truth), "results": results})


def held_out_summary(held_out: dict[str, Any]) -> str:
    table = aligned(description.table_of(held_out["results"]), "  ")
    return f"On {counted(held_out['rows'], 'held-out row')}:\n{table}"


def trial_on(model: Any, X: Table, y: Table) -> Any:
    """Without the rows of classes that the model lacks. None if that leaves none."""
    if not is_classifier(model) or is_multilabel(model):
        return model._trial(X, y)
    indices = class_indices(model, y)[0]
    known = indices >= 0
    return model._trial(take(X, known), model.classes_[indices[known]]) if known.any() else None


def save_report(path: Path, trial: Trial, rows_name: str | None) -> None:
    from tightknit.exports.report import write_report

    is_unseen = trial.held_out.is_unseen
    write_report(path, trial, rows_name if is_unseen else "the training rows, which flatter it")
