"""The `inspect` command, which describes a model file."""

from itertools import islice
from typing import Any

from tightknit.cli.files import load_model
from tightknit.cli.flags import ModelPath, flag
from tightknit.cli.terminal import aligned, as_json, show
from tightknit.runtime.diagnostics import counted

_MOST_COLUMNS = 200


def inspect(model: ModelPath, is_json: bool = flag("", "Print one JSON object.", "--json")) -> None:
    """Describe a model file."""
    estimator = load_model(model)
    facts = estimator.describe()
    if is_json:
        show(as_json(facts))
        return
    overview, columns, settings = facts["overview"], facts["columns"], facts["settings"]
    shown = list(islice(columns.items(), _MOST_COLUMNS))
    shown += [("...", f"{len(columns):,} in all")] * (len(columns) > len(shown))
    sections = [aligned(overview.items()), "Columns:\n" + aligned(shown, "  ")]
    sections.append("Settings:\n" + aligned(settings.items(), "  "))
    if facts["warnings"]:
        sections.append("Warnings in training:\n" + aligned(zip(facts["warnings"]), "  "))
    if estimator.scores_:
        sections.append(held_out_summary(estimator))
    show("\n\n".join(sections))


def held_out_summary(estimator: Any) -> str:
    """Return a text table of the model's and the baselines' scores on the held-out rows."""
    from tightknit.loading import entry_of
    from tightknit.report.description import table_of

    results = {"network": estimator.scores_} | estimator.baseline_scores_
    table = aligned(table_of(results, entry_of(estimator).task_type.metrics), "  ")
    summary = f"On {counted(estimator.scores_['rows'], 'held-out row')}:\n{table}"
    positive = estimator.scores_.get("positive")
    return summary if positive is None else f"{summary}\n  The positive class is {positive!r}."
