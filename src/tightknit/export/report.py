"""One self-contained HTML page on how good a model is."""

import os
from importlib.resources import files
from itertools import islice
from typing import Any

import jinja2
import numpy as np

from tightknit.export import description, plots
from tightknit.model.metrics import central
from tightknit.model.model import Model
from tightknit.model.tasks import Classification
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.version import __version__
from tightknit.tables.kinds import label_of
from tightknit.training.evaluation import Evaluation

_MOST_CLASSES, _MOST_TARGETS, _MOST_BARS, _MOST_COLUMNS = 30, 6, 20, 500


def write_report(
    path: str | os.PathLike[str], model: Model, evaluation: Evaluation, rows_name: str | None
) -> None:
    """`rows_name` says which rows were scored. None: those held out in training."""
    tables = {}
    if rows_name:
        tables[f"On {rows_name} ({len(evaluation.truth):,} rows)"] = evaluation.results()
    if stored := model.held_out_scores:
        tables[f"On {stored['network']['rows']:,} rows held out in training"] = stored
    columns = description.columns(model)
    values = {
        "targets": model.task.names,
        "rows_name": rows_name or "the rows held out in training",
        "scores": {title: description.table_of(results) for title, results in tables.items()},
        "importances": _importances(evaluation),
        "overview": description.overview(model),
        "settings": description.settings(model),
        "columns": dict(islice(columns.items(), _MOST_COLUMNS)),
        "n_columns": len(columns),
        "version": __version__,
    }
    task = model.task
    values |= _classes(evaluation) if isinstance(task, Classification) else _amounts(evaluation)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    learning = plots.learning_curves(model.history)
    page = environment.from_string(template).render(values, learning=learning)
    with replacing(path) as file:
        file.write(page.encode(errors="backslashreplace"))


def _amounts(evaluation: Evaluation) -> dict[str, Any]:
    predicted = central(evaluation.model, evaluation.scores)
    names = evaluation.model.task.names[:_MOST_TARGETS]
    targets = zip(names, evaluation.truth.T, predicted.T, strict=False)
    return {"plots": [plot for target in targets for plot in plots.against_actual(*target)]}


def _classes(evaluation: Evaluation) -> dict[str, Any]:
    task: Any = evaluation.model.task
    model, scores, truth = evaluation.model, evaluation.scores, evaluation.truth
    choices = model.choices(scores)
    happened = truth > 0 if task.multilabel else truth[:, None] == np.arange(len(task.classes))
    if model.gives_probabilities:
        evidence = np.exp(model.log_probabilities(scores))
    else:
        evidence = model.decisions(scores)
    if len(task.classes) == 2 and not task.multilabel:
        happened, evidence = happened[:, 1:], evidence[:, -1:]
    drawn = [plots.roc(happened, evidence)]
    drawn += [plots.calibration(happened, evidence)] if model.gives_probabilities else []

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
    return {"plots": [plot for plot in drawn if plot], "confusion": confusion}


def _importances(evaluation: Evaluation) -> dict[str, Any] | None:
    if (found := evaluation.importances()) is None:
        return None
    (metric, rises), names = found, list(evaluation.model.encoder.schema.by_name())
    shares = np.maximum(rises, 0) / max(rises.max(), 1e-300)
    order = np.argsort(-rises, kind="stable")[:_MOST_BARS]
    bars = [(names[i], description.shown(rises[i]), shares[i]) for i in order]
    return {"metric": metric, "bars": bars}
