"""An autoencoder's HTML report: the oddest rows with their reasons, and a map of the table."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.model.model import Model
from tightknit.report import description
from tightknit.report.page import write_page
from tightknit.report.plots import BLUE, GRAY, ORANGE, Plot, finished, new_axes
from tightknit.runtime.diagnostics import counted
from tightknit.tables.rows import Rows
from tightknit.tasks.autoencoding.metrics import METRICS
from tightknit.tasks.autoencoding.networks import Networks
from tightknit.tasks.autoencoding.reasons import as_texts, odd_cells
from tightknit.tasks.autoencoding.task import task_of

_N_ROWS, _N_REASONS, _MOST_POINTS, _MOST_EXPLAINED = 20, 3, 3000, 5000
_LEAST_SHARE = 0.5  # of a row's greatest surprise, for another cell to be shown
_MOST_LETTERS, _MOST_BARS = 60, 10


def write_report(
    path: str | os.PathLike[str],
    model: Model,
    facts: dict[str, Any],
    rows: Rows,
    name: str,
    networks: Networks,
) -> None:
    """Write the page about these rows. `facts` are the model's, from `describe`."""
    table, threshold = rows.table, task_of(model).threshold
    oddness = networks.over(table, networks.oddness)
    order, is_outlier = np.argsort(-oddness, kind="stable"), oddness > threshold
    found, kinds, oddest = (
        odd_cells(table.take(order[:_N_ROWS]), networks, _N_REASONS),
        table.schema.by_name(),
        [],
    )
    for k, row in enumerate(order[:_N_ROWS].tolist()):
        reasons = found.reasons(k, _N_REASONS)
        cells = [
            (reason["column"], *map(_shortened, as_texts(reason, kinds[reason["column"]])))
            for reason in reasons
            if reason["surprise"] >= _LEAST_SHARE * reasons[0]["surprise"]
        ]
        oddest.append(
            (rows.places.describe(row), f"{-oddness[row]:.3g}", bool(is_outlier[row]), cells)
        )
    flagged = table.take(order[: min(int(is_outlier.sum()), _MOST_EXPLAINED)])
    surprises = odd_cells(flagged, networks, 1).values
    counts = np.bincount(surprises[surprises.any(axis=1)].argmax(axis=1), minlength=len(kinds))
    commonest = [i for i in np.argsort(-counts, kind="stable")[:_MOST_BARS] if counts[i]]
    shown = np.union1d(
        np.random.default_rng(0).permutation(len(table))[:_MOST_POINTS], order[:_N_ROWS]
    )
    points = networks.over(table.take(shown), networks.components)
    share = f"{is_outlier.sum():,} of {counted(len(table), 'row')}"
    values = facts | {
        "title": f"Odd rows in {name}",
        "headline": f"{share} ({is_outlier.mean():.1%}) are outliers.",
        "oddest": oddest,
        "first_reasons": [
            (list(kinds)[i], f"{counts[i]:,}", counts[i] / counts.max()) for i in commonest
        ],
        "plots": [
            _map(points, -oddness[shown], is_outlier[shown]),
            _histogram(-oddness, -threshold),
        ],
        "table": description.table_of(model.held_out_scores, METRICS),
    }
    write_page(path, __package__, "autoencoder.html", values)


def _map(points: Floats, scores: Floats, is_outlier: NDArray[np.bool_]) -> Plot:
    is_flat = points.shape[1] == 1
    axes, heights = (
        new_axes("component 1", "score" if is_flat else "component 2"),
        scores if is_flat else points[:, 1],
    )
    for rows, color, label in (~is_outlier, BLUE, "usual"), (is_outlier, ORANGE, "outlier"):
        style = {"marker": ".", "ls": "", "mew": 0, "alpha": 0.4 if color == BLUE else 0.9}
        axes.plot(points[rows, 0], heights[rows], color=color, label=label, **style)
    axes.legend(frameon=False)
    return finished(
        axes, "A map of the table", "Each dot is a row. Rows that are alike lie close together."
    )


def _histogram(scores: Floats, offset: float) -> Plot:
    axes, low = new_axes("score", "rows"), min(offset - 1, max(scores.min(), 4 * offset))
    axes.hist(np.maximum(scores, low), 50, color=BLUE, log=True)
    axes.axvline(offset, ls="--", color=GRAY)
    caption = (
        "Rows to the left of the line are outliers. The first bar has any that are farther left."
    )
    return finished(axes, "Scores", caption)


def _shortened(text: str) -> str:
    return text if len(text) <= _MOST_LETTERS else text[: _MOST_LETTERS - 1] + "…"
