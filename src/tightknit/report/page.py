"""Writing the model's evaluation report, as one self-contained HTML page."""

import os
from itertools import islice
from typing import Any, NamedTuple

import jinja2
import numpy as np

from tightknit.backends.choice import Hardware
from tightknit.core.arrays import Floats
from tightknit.evaluation.evaluation import Evaluation
from tightknit.model.model import Model
from tightknit.report import description, plots, verdict
from tightknit.report.column_findings import explained_rows, partial_dependence, worst_segments
from tightknit.report.outcomes import Outcomes
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.version import __version__
from tightknit.runtime.wording import shown

_MOST_BARS, _MOST_COLUMNS = 20, 500


class Context(NamedTuple):
    """The inputs to a report other than the model and its evaluation.

    They say where the evaluated rows came from, and hold any comparison with another model, the
    warnings, the settings and the hardware to use.
    """

    rows_name: str | None  # None for the rows that were held out in training
    is_unseen: bool
    comparison: dict[str, Any] | None  # what `evaluate` gave against another model
    warnings: list[str]
    settings: dict[str, Any]
    hardware: Hardware


def write_report(
    path: str | os.PathLike[str], model: Model, evaluation: Evaluation, context: Context
) -> None:
    """Write the HTML report on a model to `path`.

    `evaluation` may be of a stand-in for `model`: the quicker fit on the earlier rows that temporal
    validation scores on the later ones.
    """
    report, scored = (m.task.report(m).about(evaluation) for m in (model, evaluation.model))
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
    columns, table = description.columns(model), evaluation.rows.table
    importances, metrics = evaluation.importances(), model.task.metrics
    order = np.argsort(-importances[1], kind="stable").tolist() if importances else []
    said = [*(model.record.warnings if model.record else ()), *context.warnings]
    findings = report.findings(ours, constant, pooled)
    values = scored.sections(evaluation, outcomes) | {
        "targets": model.task.names,
        "rows_name": context.rows_name or "the rows held out in training",
        "n_rows": len(table),
        "is_unseen": context.is_unseen,
        "headline": verdict.headline(model, accumulators),
        "findings": findings + verdict.beside_a_linear_model(model),
        "comparison": context.comparison,
        "scores": {title: description.table_of(each, metrics) for title, each in tables.items()},
        "subject": report.subject(0),
        "is_pooled": n_pooled > 1,
        "explained_as": report.explained_as,
        "erring": report.erring,
        "ranking": _ranking(pooled),
        "importances": importances and _importances(model, *importances),
        "effects": partial_dependence(report, table, order, context.hardware),
        "segments": worst_segments(table, outcomes, order),
        "explained": explained_rows(report, evaluation, outcomes, context.hardware),
        "warnings": list(dict.fromkeys(said)),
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
    environment.filters |= {"shown": shown, "percent": _percent}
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


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.1%}"


def _importances(model: Model, metric: str, rises: Floats) -> dict[str, Any]:
    names = list(model.encoder.schema.by_name())
    shares = np.maximum(rises, 0) / max(rises.max(), 1e-300)
    order = np.argsort(-rises, kind="stable")[:_MOST_BARS]
    bars = [(names[i], shown(rises[i]), shares[i]) for i in order]
    return {"metric": model.task.metrics[metric].words, "bars": bars}
