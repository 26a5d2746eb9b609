"""The HTML page of `check`, which sets each column's distribution beside that of training."""

import os
from typing import Any

from tightknit.report.page import write_page
from tightknit.runtime.diagnostics import counted

_MOST_CHARTS = 40


def write_drift_page(path: str | os.PathLike[str], columns: dict[str, dict[str, Any]]) -> None:
    """Write the page for the result of `check`. The columns that have findings come first."""

    def rank(name: str) -> tuple[bool, bool, float]:
        facts = columns[name]
        return not facts["findings"], facts["kind"] != "prediction", -(facts["drift"] or 0)

    ranked = {name: columns[name] for name in sorted(columns, key=rank)}
    charted = [name for name, facts in ranked.items() if facts["bins"] and facts["kind"] != "date"]
    values = {
        "title": "Drift since training",
        "n_rows": counted(next(iter(columns.values()))["rows"], "row"),
        "changed": [name for name, facts in ranked.items() if facts["findings"]],
        "charted": charted[:_MOST_CHARTS],
        "columns": ranked,
    }
    write_page(path, __package__, "drift.html", values)
