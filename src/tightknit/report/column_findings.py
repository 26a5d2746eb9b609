"""The report's per-column analyses: partial dependence, worst segments and Shapley values."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.backends.choice import Hardware
from tightknit.core.data import is_sparse
from tightknit.evaluation.evaluation import Evaluation
from tightknit.inspection.shapley import Explainer
from tightknit.report import plots
from tightknit.report.description import cells_of
from tightknit.report.outcomes import Outcomes
from tightknit.report.task_report import TaskReport
from tightknit.runtime.wording import shown
from tightknit.tables.disclosure import LEAST_HOLDERS, coarsened, with_stand_ins
from tightknit.tables.table import Categories, Column, Table

_N_EFFECTS, _N_POINTS, _N_LABELS, _ROWS_FOR_EFFECTS = 6, 25, 10, 200
_N_SEGMENTS, _MOST_COLUMNS, _LEAST_ROWS, _LEAST_SHARE = 8, 100, 20, 0.02
_N_REASONS = 6


def partial_dependence(
    report: TaskReport, table: Table, names: list[str], order: Sequence[int], hardware: Hardware
) -> list[Any]:
    """Return a partial dependence plot or bar chart for each of the most important columns.

    Each shows the mean prediction when the column is set to one value in every sampled row. `order`
    lists the columns from the most important down. Text, the exposure and constant columns are
    skipped, and a sparse table gets no plots.
    """
    model = report.model
    kinds, found = table.schema.kinds, list[Any]()
    main = [i for i in order if kinds[i] != "text" and i != model.roles.exposure]
    sample = np.random.default_rng(0).permutation(len(table))[:_ROWS_FOR_EFFECTS]
    for i in [] if is_sparse(table.numbers) else main[:_N_EFFECTS]:
        if len(values := _grid(kinds[i], column := table.columns()[i][1])) < 2:
            continue
        changed = _with_values(table.take(np.tile(sample, len(values))), i, column, values)
        means = report.expected(model.scores(changed, hardware))
        means = means.reshape(len(values), len(sample), -1).mean(axis=1)
        output = int(np.ptp(means, axis=0).argmax()) if report.pools_outputs else 0
        title, caption = names[i], f"The mean predicted {report.subject(output)}."
        curve = means[:, output]
        if isinstance(column, Categories) or len(values) == 2:
            shares = (curve - min(0, curve.min())) / (np.ptp(np.r_[0, curve]) or 1)
            labels = [_label(kinds[i], column, value) for value in values]
            bars = list(zip(labels, map(shown, curve.tolist()), shares, strict=True))
            found.append({"title": title, "caption": caption, "bars": bars})
        else:
            found.append(plots.effect(title, caption, values, curve, kinds[i] == "date"))
    return found


def _grid(kind: str, column: Column) -> NDArray[Any]:
    """Return the values to try for a column: its commonest categories' codes, or quantiles.

    None of them is a cell that one row alone holds.
    """
    if isinstance(column, Categories):
        codes, counts = np.unique(column.codes, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:_N_LABELS]
        return codes[commonest[counts[commonest] >= LEAST_HOLDERS]]
    known = coarsened(column).values
    if not len(known := known[known % 1 == 0] if kind == "boolean" else known):
        return known
    levels = np.linspace(0.01, 0.99, _N_POINTS)
    values = np.unique(np.quantile(known, levels, method="nearest"))
    if len(values) < _N_POINTS / 2:  # One value fills most rows.
        values = np.union1d(values, np.quantile(np.unique(known), levels, method="nearest"))
    return values


def _with_values(table: Table, i: int, column: Column, values: NDArray[Any]) -> Table:
    """Return a copy of the table with column i overwritten by `values`.

    The rows are divided into equal consecutive groups, and each group gets one of the values.
    """
    cells = np.repeat(values, len(table) // len(values))
    if isinstance(column, Categories):
        labels = table.categories_at | {i: Categories(cells, column.labels).take(slice(None))}
        return replace(table, categories=tuple(labels.values()))
    numbers = table.numbers.copy()
    numbers[:, table.schema.numeric.index(i)] = cells
    return replace(table, numbers=numbers, clocks={j: c for j, c in table.clocks.items() if j != i})


def worst_segments(
    table: Table, names: list[str], outcomes: Outcomes, order: Sequence[int]
) -> list[Any]:
    """Return the groups of rows whose error is most clearly above the mean error.

    A group, or segment, is a category or a range of values in one column, and each column gives at
    most one. `order` lists the columns from the most important down. A sparse table gives no
    groups.
    """
    if is_sparse(table.numbers):
        return []
    weights, columns = outcomes.weights, table.columns()
    usual = np.average(outcomes.misses, weights=weights)
    found: list[tuple[float, list[Any]]] = []
    for i in order[:_MOST_COLUMNS]:
        candidates = []
        for label, rows in _segments(*columns[i], max(_LEAST_ROWS, _LEAST_SHARE * len(table))):
            shares = weights[rows] / weights[rows].sum()
            miss = float(np.sum(shares * outcomes.misses[rows]))
            known = rows & ~np.isnan(outcomes.actual[:, 0])
            predicted, actual = (
                float(np.average(values[known, 0], weights=weights[known]))
                if known.any()
                else np.nan
                for values in outcomes[:2]
            )
            luck = float(np.linalg.norm(shares * (outcomes.misses[rows] - miss) / (usual or 1)))
            if usual and (excess := miss / usual - 1 - 2 * luck) > 0:
                facts = [names[i], label, int(rows.sum()), miss / usual, predicted, actual]
                candidates.append((excess, facts))
        found += sorted(candidates, reverse=True)[:1]
    return [facts for _, facts in sorted(found, reverse=True)[:_N_SEGMENTS]]


def _segments(kind: str, column: Column, least: float) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Split the rows by one column, and yield the name and the row mask of each group.

    The groups are categories or, for numbers, quintiles and the missing values. A group with fewer
    than `least` rows is skipped, and no name has a cell that one row alone holds.
    """
    if isinstance(column, Categories):
        codes = column.codes
    else:
        known = column[~np.isnan(column)]
        fifths = [0.2, 0.4, 0.6, 0.8]
        edges = np.unique(np.quantile(known, fifths, method="lower")) if len(known) else known
        codes = np.where(np.isnan(column), -1, np.searchsorted(edges, column)).astype(np.int32)
        safe = with_stand_ins(column[:, None])[:, 0]
    for code in np.flatnonzero(np.bincount(codes + 1) >= least) - 1:
        rows = codes == code
        ends = [code] if isinstance(column, Categories) else [safe[rows].min(), safe[rows].max()]
        yield " to ".join(dict.fromkeys(_label(kind, column, end) for end in ends)), rows


def explained_rows(
    report: TaskReport,
    evaluation: Evaluation,
    names: list[str],
    outcomes: Outcomes,
    hardware: Hardware,
) -> list[Any]:
    """Return bar charts that explain three rows: a high, a median and a low prediction.

    Each chart shows the row's Shapley values of largest magnitude.
    """
    model, outputs = report.model, outcomes.predicted.argmax(axis=1) * report.pools_outputs
    order = np.argsort(outcomes.predicted[np.arange(len(outputs)), outputs], kind="stable")
    chosen = list(dict.fromkeys(order[(np.array([0.99, 0.5, 0.01]) * len(order)).astype(int)]))
    rows, explainer, found = evaluation.rows.take(np.array(chosen)), Explainer(model, hardware), []
    cells = cells_of(rows.table)
    predicted = report.expected(model.scores(rows.table, hardware))
    for k, (columns, values) in enumerate(explainer.rows(rows.table)):
        output = int(outputs[chosen[k]])
        values = values[:, report.explained_output(output)]
        strongest = np.argsort(-np.abs(values), kind="stable")[:_N_REASONS]
        size = np.abs(values).max(initial=0) or 1
        bars = [
            (f"{names[i]}: {_cell(cells[k, i])}", f"{float(f'{value:.3g}'):+g}", value / size)
            for i, value in zip(columns[strongest], values[strongest], strict=True)
        ]
        amount = shown(float(predicted[k, output]))
        caption = f"The predicted {report.subject(output)} is {amount}."
        place = rows.places.describe(k)
        found.append({"title": place[0].upper() + place[1:], "caption": caption, "bars": bars})
    return found


def _label(kind: str, column: Column, value: Any) -> str:
    if isinstance(column, Categories):
        return _cell(None if value < 0 else column.labels[value])
    if kind == "number" or np.isnan(value):
        return _cell(float(value))
    return str(np.datetime64(int(value), "s").astype("M8[D]") if kind == "date" else bool(value))


def _cell(value: Any) -> str:
    if value is None or value != value:
        return "missing"
    text = value if isinstance(value, str) else f"{value:.6g}"
    return text if len(text) <= 60 else text[:59] + "…"
