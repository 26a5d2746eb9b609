"""Facts about a model, as text, for `inspect` and the report."""

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import dense
from tightknit.encoding.numbers import MissingFlags
from tightknit.metrics.intervals import METRICS
from tightknit.model.model import Model
from tightknit.model.task import Classification
from tightknit.runtime.diagnostics import counted, listing
from tightknit.tables.kinds import label_of
from tightknit.tables.table import Categories, Table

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
    if record := model.record:
        when = record.time[:16].replace("T", " ")
        facts["trained"] = f"{when} UTC, on {counted(record.n_rows, 'row')}"
    if model.threshold is not None:
        facts["threshold"] = shown(model.threshold)
    return facts


def output_names(model: Model) -> list[str]:
    """Of what an explanation adds up to."""
    task, quantiles = model.task, model.loss.quantiles
    if isinstance(task, Classification) and not task.multilabel:
        return list(map(label_of, task.classes))[model.decoder.is_binary :]
    if len(quantiles) > 1:
        return [f"{name}_q{quantile:g}" for name in task.names for quantile in quantiles]
    return list(task.names)


def cells_of(table: Table) -> NDArray[Any]:
    """Numbers, or objects if there are labels or dates. Those are text, with None for a gap."""
    if not table.categories and "date" not in table.schema.kinds:
        return np.asarray(dense(table.numbers), np.float64)
    cells = np.empty((len(table), len(table.schema.kinds)), object)
    for i, (kind, column) in enumerate(table.columns()):
        if isinstance(column, Categories):
            cells[:, i] = column.cells()
        elif kind == "date":
            texts = np.datetime_as_string(np.nan_to_num(column).astype("M8[s]"), "auto")
            cells[:, i] = np.where(np.isnan(column), None, texts.astype(object))  # type: ignore[call-overload]
        else:
            cells[:, i] = column
    return cells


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
        text += {1: ", increasing", -1: ", decreasing", 0: ""}[model.recipe.directions.get(i, 0)]
        text += ", the exposure" * (i == model.recipe.style.exposure)
        described[name] = text + ", some missing" * has_gaps
    left_out = model.origin.left_out
    return described | {name: f"left out ({reason})" for name, reason in left_out.items()}


def table_of(results: Results) -> list[list[str]]:
    """A header, and a row for each score: the network's, its interval, and its rivals'."""
    network, *rivals = results.values()
    rows = [["", "network", "95% interval", *list(results)[1:]]]
    for name in (name for name in METRICS if name in network):
        ours, *theirs = (
            shown_score(name, scores.get(name, math.nan)) for scores in (network, *rivals)
        )
        rows.append([name, ours, shown_interval(name, network), *theirs])
    return rows


def shown_score(name: str, value: float) -> str:
    return shown(round(value, 4) + 0.0 if METRICS[name].is_gain else value)


def shown_interval(name: str, scores: dict[str, float]) -> str:
    ends = [scores.get(f"{name}_{end}", math.nan) for end in ("low", "high")]
    return "-" if math.isnan(sum(ends)) else " to ".join(shown_score(name, end) for end in ends)


def shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(shown, value)) or "none"
    if isinstance(value, dict):
        return ", ".join(f"{key}: {shown(item)}" for key, item in value.items()) or "none"
    if isinstance(value, float):
        if math.isnan(value):
            return "-"
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)
