"""Facts about a model, as text, for `inspect` and the report."""

import math
from typing import Any

from tightknit.models.model import Model
from tightknit.models.recipe import SETTINGS
from tightknit.models.tasks import Classification
from tightknit.tables.columns import label_of
from tightknit.tables.sheet import listing

Results = dict[str, dict[str, float]]  # each rival's metrics


def overview(model: Model) -> dict[str, str]:
    task, architecture = model.task, model.architecture
    facts = {"task": "regression", "targets": listing(task.names)}
    if isinstance(task, Classification) and task.multilabel:
        facts["task"] = "multilabel classification"
    elif isinstance(task, Classification):
        facts |= {"task": "classification", "classes": listing(map(label_of, task.classes))}
    layers = "-".join(map(str, architecture.widths))
    return facts | {
        "networks": f"{len(model.thetas)} of {layers}",
        "parameters": f"{architecture.n_parameters:,} in each",
        "training": f"{len(model.history):,} epochs in all; stop reason: {model.stop_reason}",
    }


def settings(model: Model) -> dict[str, str]:
    values = {name: getattr(model.recipe, name) for name in SETTINGS}
    return {name: shown(value) for name, value in values.items() if value is not None}


def columns(model: Model) -> dict[str, str]:
    """How each column was understood, with those that the command line left out."""
    encoder, described = model.encoder, {}
    n_categories, flagged = 0, set(encoder.flagged)
    for place, (name, kind) in enumerate(model.columns.items()):
        if kind == "category":
            labels = encoder.vocabulary(n_categories).labels
            has_gaps, n_categories = None in labels, n_categories + 1
            text = f"category, {len(labels) - has_gaps:,} known"
        else:
            has_gaps, text = place - n_categories in flagged, kind
        described[name] = text + ", some missing" * has_gaps
    left_out = model.origin.left_out
    return described | {name: f"left out ({reason})" for name, reason in left_out.items()}


def table_of(results: Results) -> list[list[str]]:
    """A header, and a row for each rival."""
    names = list(results["network"])
    rows = [
        [rival, *(shown(round(own[n], 4) + 0.0 if n == "r2" else own[n]) for n in names)]
        for rival, own in results.items()
    ]
    return [["", *names], *rows]


def shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(shown, value)) or "none"
    if isinstance(value, float):
        if math.isnan(value):
            return "-"
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)
