"""The HTML view of a fitted model in a notebook."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import islice
from typing import Any

from tightknit.metrics.intervals import Metric
from tightknit.report.description import table_of
from tightknit.runtime.diagnostics import counted

_MOST_COLUMNS, _FEW_COLUMNS = 200, 20


def notebook_view(name: str, facts: dict[str, Any], metrics: Mapping[str, Metric]) -> str:
    """Return the HTML view of a model, from the `facts` that `describe` returns."""
    columns, sections = facts["columns"], []
    if scores := facts["scores"]:
        rows = table_of({"network": scores} | facts["baseline_scores"], metrics)
        title = f"Scores on {counted(scores['rows'], 'held-out row')}"
        if positive := facts["overview"].get("positive class"):
            title += f", with {escape(positive)} as the positive class"
        sections.append(_section(title, rows))
    if facts["warnings"]:
        sections.append(_section("Warnings about the data", zip(facts["warnings"])))
    shown = islice(columns.items(), _MOST_COLUMNS)
    sections.append(_section(counted(len(columns), "column"), shown, len(columns) <= _FEW_COLUMNS))
    sections.append(_section("Settings", facts["settings"].items(), False))
    return f"<div><b>{escape(name)}</b>{_table(facts['overview'].items())}{''.join(sections)}</div>"


def _section(title: str, rows: Iterable[Sequence[str]], is_open: bool = True) -> str:
    return f"<details{' open' * is_open}><summary>{title}</summary>{_table(rows)}</details>"


def _table(rows: Iterable[Sequence[str]]) -> str:
    """Return an HTML table whose CSS classes stop MathJax typesetting text between `$` signs."""
    cells = ("".join(f'<td style="text-align:left">{escape(c)}</td>' for c in row) for row in rows)
    lines = "".join(f"<tr>{line}</tr>" for line in cells)
    return f'<table class="tex2jax_ignore mathjax_ignore">{lines}</table>'
