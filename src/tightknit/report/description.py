"""Facts about a model as text, for `inspect`, notebooks and the report."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import dense
from tightknit.encoding.numbers import MissingFlags
from tightknit.metrics.intervals import Metric, Scores
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import counted, listing
from tightknit.runtime.wording import shown
from tightknit.tables.table import Categories, Table


def overview(model: Model) -> dict[str, str]:
    """Return the main facts about a model: its task, its networks and its training."""
    shapes = Counter(member.architecture for member in model.members)
    of_task = model.task.overview()
    facts = {"task": of_task["task"], "targets": listing(model.task.names)} | of_task
    sizes = [f"{n} of {'-'.join(map(str, shape.widths))}" for shape, n in shapes.items()]
    facts["networks"] = ", ".join(sizes)
    facts["parameters"] = " or ".join(f"{shape.n_parameters:,}" for shape in shapes) + " in each"
    facts["training"] = f"{len(model.history):,} epochs in all; stop reason: {model.stop_reason}"
    if record := model.record:
        when = record.time[:16].replace("T", " ")
        facts["trained"] = f"{when} UTC, on {counted(record.n_rows, 'row')}"
    return facts


def cells_of(table: Table) -> NDArray[Any]:
    """Return a table's cells as one array. Categories and dates are text, or None if missing."""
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


def settings(values: dict[str, Any]) -> dict[str, str]:
    return {name: shown(value) for name, value in values.items() if value is not None}


def columns(model: Model) -> dict[str, str]:
    """Return a short description of each column: its inferred type, or why it was left out."""
    encoder, described, missing = model.encoder, {}, model.encoder.block(MissingFlags)
    roles = model.task.column_roles
    flagged = set(missing.columns if missing else ())
    for i, (name, text) in enumerate(encoder.schema.by_name().items()):
        has_gaps = i in flagged
        if (known := encoder.vocabularies.get(i)) is not None:
            has_gaps = None in known.place
            n_known = len(known) - has_gaps - len(known.spare_places)
            text += f", {n_known:,} {'that repeat' if text == 'text' else 'known'}"
        if codes := encoder.codes.get(i):
            text += f", also taken as {counted(len(codes) - (None in codes.place), 'code')}"
        text += {1: ", increasing", -1: ", decreasing", 0: ""}[model.roles.monotone.get(i, 0)]
        text += ", the exposure" * (i == model.roles.exposure)
        text += f", {roles[name]}" if name in roles else ""
        described[name] = text + ", some missing" * has_gaps
    left_out = model.origin.left_out
    return described | {name: f"left out ({reason})" for name, reason in left_out.items()}


def table_of(
    results: dict[str, Scores], metrics: Mapping[str, Metric], model_name: str | None = None
) -> list[list[str]]:
    """Return a table of scores as rows of text, with a header and then one row per metric.

    Each row has the metric's name, the network's score, its 95% interval and the baselines' scores.
    """
    network, *baselines = results.values()
    others = (name.replace("_", " ") for name in list(results)[1:])
    rows = [["", model_name or "network", "95% interval", *others]]
    own = [name for name in network if name not in metrics and f"{name}_low" in network]
    for name in [name for name in metrics if name in network] + own:
        values = [scores.get(name, math.nan) for scores in (network, *baselines)]
        values += [network.get(f"{name}_{end}", math.nan) for end in ("low", "high")]
        is_near_1 = name in metrics and metrics[name].is_gain and metrics[name].is_bounded
        rounded = (round(value, 4) + 0.0 if is_near_1 else value for value in values)
        ours, *theirs, low, high = map(shown, rounded)
        rows.append([name, ours, "-" if "-" in (low, high) else f"{low} to {high}", *theirs])
    return rows
