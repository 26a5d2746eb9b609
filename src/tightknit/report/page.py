"""One self-contained HTML page on how good a model is."""

import os
from importlib.resources import files
from itertools import islice
from typing import Any, NamedTuple

import jinja2
import numpy as np

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.metrics.intervals import METRICS
from tightknit.model.model import Model
from tightknit.model.task import Classification
from tightknit.report import description, plots, verdict
from tightknit.report.column_findings import (
    effects,
    explained_rows,
    what_is_predicted,
    worst_segments,
)
from tightknit.report.outcomes import Outcomes
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.version import __version__
from tightknit.tables.kinds import label_of

_MOST_CLASSES, _MOST_TARGETS, _MOST_BARS, _MOST_COLUMNS = 30, 6, 20, 500


class Context(NamedTuple):
    rows_name: str | None  # which rows were scored. None: those held out in training
    is_unseen: bool
    comparison: dict[str, Any] | None  # what `evaluate` gave against another model
    warnings: list[str]  # about those rows
    hardware: Hardware


def write_report(
    path: str | os.PathLike[str], model: Model, evaluation: Evaluation, context: Context
) -> None:
    tallies, outcomes = evaluation.tallies(), Outcomes.of(evaluation)
    results = {name: tally.results() for name, tally in tallies.items()}
    has_classes, stored = isinstance(model.task, Classification), model.held_out_scores
    pooled, tables = outcomes.pooled(has_classes), {}
    if context.rows_name:
        tables[f"On {context.rows_name} ({len(evaluation.truth):,} rows)"] = results
    if stored:
        tables[f"On {stored['network']['rows']:,} rows held out in training"] = stored
    columns, table, importances = (
        description.columns(model),
        evaluation.rows.table,
        evaluation.importances(),
    )
    order = np.argsort(-importances[1], kind="stable").tolist() if importances else []
    said = [*(model.record.warnings if model.record else ()), *context.warnings]
    values = {
        "targets": model.task.names,
        "rows_name": context.rows_name or "the rows held out in training",
        "n_rows": len(table),
        "is_unseen": context.is_unseen,
        "headline": verdict.headline(model, tallies),
        "findings": verdict.findings(model, results, pooled),
        "comparison": context.comparison,
        "scores": {title: description.table_of(scores) for title, scores in tables.items()},
        "subject": what_is_predicted(model, 0),
        "is_pooled": has_classes and outcomes.actual.shape[1] > 1,
        "has_classes": has_classes,
        "ranking": _ranking(pooled),
        "importances": importances and _importances(model, *importances),
        "effects": effects(model, table, order, context.hardware),
        "segments": worst_segments(table, outcomes, order),
        "explained": explained_rows(model, evaluation, outcomes, context.hardware),
        "has_odds": model.decoder.gives_probabilities,
        "warnings": list(dict.fromkeys(said)),
        "overview": description.overview(model),
        "settings": description.settings(model),
        "columns": dict(islice(columns.items(), _MOST_COLUMNS)),
        "n_columns": len(columns),
        "learning": plots.learning_curves(model.history),
        "version": __version__,
    }
    values |= _classes(evaluation, outcomes) if has_classes else _amounts(model, outcomes)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"shown": description.shown, "percent": _percent}
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = environment.from_string(template).render(values)
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _ranking(pooled: Outcomes) -> list[plots.Plot]:
    predicted, actual = (10 * np.diff(sums) for sums in pooled.gains(np.linspace(0, 1, 11)))
    drawn = [plots.lift(predicted, actual)]
    if pooled.actual.min() >= 0 and pooled.actual.any():
        gains = pooled.gains(shares := np.linspace(0, 1, 201))[1]
        drawn.append(plots.gains(shares, gains / gains[-1]))
    return drawn


def _thresholds(pooled: Outcomes, threshold: float | None) -> dict[str, Any]:
    """The listed ones single out fixed shares of the rows, so they suit a rare class too."""
    cuts = np.quantile(pooled.predicted, [0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.25])
    chosen = [] if threshold is None else [threshold]
    listed = np.unique([*(float(f"{cut:.2g}") for cut in cuts), *chosen])[::-1]
    grid = np.linspace(pooled.predicted.min(), pooled.predicted.max(), 200)
    return {
        "plot": plots.by_threshold(grid, *pooled.at_thresholds(grid)[1:], threshold),
        "rows": list(zip(listed.tolist(), *pooled.at_thresholds(listed), strict=True)),
        "chosen": threshold,
    }


def _amounts(model: Model, outcomes: Outcomes) -> dict[str, Any]:
    names = [what_is_predicted(model, j) for j in range(len(model.task.names))][:_MOST_TARGETS]
    targets = zip(names, outcomes.actual.T, outcomes.predicted.T, strict=False)
    return {"plots": [plot for target in targets for plot in plots.against_actual(*target)]}


def _classes(evaluation: Evaluation, outcomes: Outcomes) -> dict[str, Any]:
    task: Any = evaluation.model.task
    decoder, truth = evaluation.model.decoder, evaluation.truth
    choices, happened = decoder.choices(evaluation.scores), outcomes.actual > 0
    drawn = [plots.roc(happened, outcomes.predicted, outcomes.weights)]
    if decoder.gives_probabilities:
        drawn.append(plots.calibration(outcomes.pooled(True)))

    if task.multilabel:
        heads, names = ["no, rightly", "false alarm", "missed", "yes, rightly"], list(task.names)
        counts = np.array([np.bincount(cell, minlength=4) for cell in (2 * truth + choices).T])
    else:
        n_classes = len(task.classes)
        order = np.argsort(-np.bincount(truth, minlength=n_classes), kind="stable")
        commonest = np.sort(order[:_MOST_CLASSES])
        heads = names = [label_of(label) for label in task.classes[commonest]]
        rows = [np.bincount(choices[truth == i], minlength=n_classes) for i in commonest]
        counts = np.array(rows)[:, commonest]
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    cells = np.dstack([counts, shares]).tolist()
    confusion = {"heads": heads, "rows": list(zip(names, cells, strict=True))[:_MOST_CLASSES]}
    confusion |= {"is_multilabel": task.multilabel, "n_classes": len(task.classes)}
    threshold = (decoder.threshold or 0.5) if decoder.has_threshold else None
    values = {"plots": [plot for plot in drawn if plot], "confusion": confusion}
    return values | {"thresholds": _thresholds(outcomes.pooled(True), threshold)}


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.1%}"


def _importances(model: Model, metric: str, rises: Floats) -> dict[str, Any]:
    names = list(model.encoder.schema.by_name())
    shares = np.maximum(rises, 0) / max(rises.max(), 1e-300)
    order = np.argsort(-rises, kind="stable")[:_MOST_BARS]
    bars = [(names[i], description.shown(rises[i]), shares[i]) for i in order]
    return {"metric": METRICS[metric].words, "bars": bars}
