"""Facts about a model, as text, for `inspect` and the report."""

import math
from collections import Counter
from typing import Any

from tightknit.encoding.numbers import MissingFlags
from tightknit.model.model import Model
from tightknit.model.tasks import Classification
from tightknit.runtime.diagnostics import listing
from tightknit.tables.kinds import label_of

Results = dict[str, dict[str, float]]  # each rival's metrics


def overview(model: Model) -> dict[str, str]:
    task, shapes = model.task, Counter(member.architecture for member in model.members)
    facts = {"task": "regression", "targets": listing(task.names)}
    if isinstance(task, Classification) and task.multilabel:
        facts["task"] = "multilabel classification"
    elif isinstance(task, Classification):
        facts |= {"task": "classification", "classes": listing(map(label_of, task.classes))}
    sizes = [f"{n} of {'-'.join(map(str, shape.widths))}" for shape, n in shapes.items()]
    facts["networks"] = ", ".join(sizes)
    facts["parameters"] = " or ".join(f"{shape.n_parameters:,}" for shape in shapes) + " in each"
    facts["training"] = f"{len(model.history):,} epochs in all; stop reason: {model.stop_reason}"
    return facts


def settings(model: Model) -> dict[str, str]:
    values = model.recipe.settings
    return {name: shown(value) for name, value in values.items() if value is not None}


def columns(model: Model) -> dict[str, str]:
    """How each column was understood, with those of a file that were left out."""
    encoder, described, missing = model.encoder, {}, model.encoder.block(MissingFlags)
    flagged = set(missing.columns if missing else ())
    for i, (name, text) in enumerate(encoder.schema.by_name().items()):
        has_gaps = i in flagged
        if (known := encoder.vocabularies.get(i)) is not None:
            has_gaps = None in known.place
            text += f", {len(known) - has_gaps:,} {'that repeat' if text == 'text' else 'known'}"
        described[name] = text + ", some missing" * has_gaps
    left_out = model.origin.left_out
    return described | {name: f"left out ({reason})" for name, reason in left_out.items()}


def table_of(results: Results) -> list[list[str]]:
    """A header, and a row for each rival."""
    names = [name for name in results["network"] if name != "rows"]
    rows = [
        [rival, *(shown(round(scores[n], 4) + 0.0 if n == "r2" else scores[n]) for n in names)]
        for rival, scores in results.items()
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
