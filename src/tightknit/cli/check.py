"""The `check` command, which compares a table's columns with the training data's."""

import datetime as dt
from pathlib import Path
from typing import Any

from typer import Exit

from tightknit.cli.files import check_output, load_model
from tightknit.cli.flags import RUNNING, Data, ModelPath, flag, split, with_flags
from tightknit.cli.terminal import aligned, as_json, show

_HEADER = "column", "missing", "in training", "new", "drift", "range", "in training"


@with_flags({name: row for name, row in RUNNING.items() if name != "device"})
def check(
    model: ModelPath,
    data: Data,
    is_json: bool = flag("", "Print one JSON object.", "--json"),
    report: Path | None = flag("FILE.html", "Write a page with charts."),
    fail_on_change: bool = flag("", "Exit with status 1 on any finding.", "--fail-on-change"),
    **flags: Any,
) -> None:
    """Compare a table's columns, and a model's predictions for it, with those of training."""
    files, settings = split(data, flags)
    if report:
        check_output(report, [model], [files])
    columns = load_model(model, **settings).check(files, report=report)
    if fail_on_change and not any(facts["rows"] for facts in columns.values()):
        raise ValueError("The table has no rows, so nothing could be checked.")
    show(as_json(columns) if is_json else _as_text(columns))
    if fail_on_change and any(facts["findings"] for facts in columns.values()):
        raise Exit(1)


def _as_text(columns: dict[str, dict[str, Any]]) -> str:
    findings = [(f"{name}:", text) for name, facts in columns.items() for text in facts["findings"]]
    table = aligned([_HEADER, *(_row(name, facts) for name, facts in columns.items())])
    return f"{table}\n\n{aligned(findings) or 'No column has changed enough for a warning.'}"


def _row(name: str, facts: dict[str, Any]) -> list[str]:
    """Return the row of the `check` command's output table that describes one data column.

    Its "new" cell is the fraction of values that are unseen categories, or are outside the training
    range.
    """
    new = facts.get("unseen", facts.get("outside"))
    shares = facts["missing"], facts["missing_in_training"], new
    drift = "-" if facts["drift"] is None else f"{facts['drift']:.2f}"
    ranges = [_range(facts.get(key), facts["kind"]) for key in ("range", "range_in_training")]
    return [name, *("-" if share is None else f"{share:.1%}" for share in shares), drift, *ranges]


def _range(ends: list[float] | None, kind: str) -> str:
    """Return a column's range as "low to high", or "-" if it has none."""

    def shown(end: float) -> str:
        is_date = kind == "date" and -6e10 < end < 2.5e11
        return str(dt.date(1970, 1, 1) + dt.timedelta(seconds=end)) if is_date else f"{end:.6g}"

    return " to ".join(map(shown, ends or ())) or "-"
