"""Writing the model's evaluation report, as one self-contained HTML page."""

import os
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import jinja2
import numpy as np

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.metrics.intervals import Metric
from tightknit.model.model import Model
from tightknit.report import description, plots, verdict
from tightknit.report.column_findings import explained_rows, partial_dependence, worst_segments
from tightknit.report.naming import Naming
from tightknit.report.outcomes import Outcomes
from tightknit.report.warnings_shown import worth_showing
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.version import __version__
from tightknit.runtime.wording import percent, shown

_MOST_BARS, _MOST_COLUMNS = 20, 500


class Context(NamedTuple):
    """The inputs to a report other than the model and its evaluation.

    They say where the evaluated rows came from, and hold any comparison with another model, the
    warnings, the settings, the hardware to use, and the user's title and names.
    """

    rows_name: str | None  # None for the rows that were held out in training
    is_unseen: bool
    comparison: dict[str, Any] | None  # what `evaluate` gave against another model
    warnings: list[str]
    settings: dict[str, Any]
    hardware: Hardware
    naming: Naming


def write_report(
    path: str | os.PathLike[str], model: Model, evaluation: Evaluation, context: Context
) -> None:
    """Write the HTML report on a model to `path`.

    `evaluation` may be of a stand-in for `model`: the quicker fit on the earlier rows that temporal
    validation scores on the later ones.
    """
    naming, hardware = context.naming, context.hardware
    targets = tuple(map(naming.column, model.task.names))
    names = list(map(naming.column, model.encoder.schema.by_name()))
    report, scored = (
        replace(m.task, names=targets).report(m).about(evaluation)
        for m in (model, evaluation.model)
    )
    accumulators, outcomes = evaluation.accumulators(), scored.outcomes(evaluation)
    ours, constant = (each.results() for each in accumulators.values())
    results = {"network": ours, model.task.constant_name: constant}
    n_pooled = outcomes.actual.shape[1] if report.pools_outputs else 1
    pooled, tables = outcomes.pooled(n_pooled), {}
    if not len(pooled.actual):
        raise ValueError(f"A report needs rows that have a value for {model.task.names[0]!r}.")
    if context.rows_name:
        tables[f"On {context.rows_name} ({len(evaluation.truth):,} rows)"] = results
    if stored := model.held_out_scores:
        tables[f"On {stored['network']['rows']:,} rows held out in training"] = stored
    columns = {naming.column(name): text for name, text in description.columns(model).items()}
    table = evaluation.rows.table
    importances, metrics = evaluation.importances(), model.task.all_metrics
    order = np.argsort(-importances[1], kind="stable").tolist() if importances else []
    said = [*(model.record.warnings if model.record else ()), *context.warnings]
    own = [metrics[name] for name in metrics if name not in model.task.metrics]
    findings = verdict.own_scores(own, ours, constant) + report.findings(ours, constant, pooled)
    values = scored.sections(evaluation, outcomes) | {
        "title": naming.title,
        "models": naming.models,
        "targets": targets,
        "rows_name": context.rows_name or "the rows held out in training",
        "n_rows": len(table),
        "is_unseen": context.is_unseen,
        "headline": verdict.headline(model, accumulators, naming.models.ours),
        "findings": findings + verdict.beside_a_linear_model(model),
        "comparison": context.comparison,
        "scores": {
            title: description.table_of(each, metrics, naming.models.ours)
            for title, each in tables.items()
        },
        "own_metrics": own,
        "subject": report.subject(0),
        "is_pooled": n_pooled > 1,
        "explained_as": report.explained_as,
        "erring": report.erring,
        "ranking": _ranking(pooled),
        "importances": importances and _importances(names, metrics[importances[0]], importances[1]),
        "effects": partial_dependence(report, table, names, order, hardware),
        "segments": worst_segments(table, names, outcomes, order),
        "explained": explained_rows(report, evaluation, names, outcomes, hardware),
        "warnings": worth_showing(said),
        "overview": description.overview(model),
        "settings": description.settings(context.settings),
        "columns": dict(islice(columns.items(), _MOST_COLUMNS)),
        "n_columns": len(columns),
        "learning": plots.learning_curves(model.history),
    }
    write_page(path, __package__, "report.html", values)


def write_page(
    path: str | os.PathLike[str], package: str, template: str, values: dict[str, Any]
) -> None:
    """Fill in a template of `package`, which may use those of this one, and write the page."""
    loader = jinja2.ChoiceLoader(
        [jinja2.PackageLoader(name, ".") for name in (package, __package__)]
    )
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, loader=loader
    )
    environment.filters |= {"shown": shown, "percent": percent}
    page = environment.get_template(template).render(values, version=__version__)
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _ranking(pooled: Outcomes) -> list[plots.Plot]:
    predicted, actual = (10 * np.diff(sums) for sums in pooled.gains(np.linspace(0, 1, 11)))
    drawn = [plots.lift(predicted, actual)]
    if pooled.actual.min() >= 0 and pooled.actual.any():
        gains = pooled.gains(shares := np.linspace(0, 1, 201))[1]
        drawn.append(plots.gains(shares, gains / gains[-1]))
    return drawn


def _importances(names: list[str], metric: Metric, rises: Floats) -> dict[str, Any]:
    shares = np.maximum(rises, 0) / max(rises.max(), 1e-300)
    order = np.argsort(-rises, kind="stable")[:_MOST_BARS]
    bars = [(names[i], shown(rises[i]), shares[i]) for i in order]
    return {"metric": metric.words, "bars": bars}
