"""The `evaluate` command."""

import json
import math
from typing import Any

from tightknit.cli.flags import RUNNING, Data, ModelPath, flag, load_model, split, with_flags
from tightknit.cli.terminal import aligned, show


@with_flags(RUNNING)
def evaluate(
    model: ModelPath,
    data: Data,
    as_json: bool = flag("", "Print one JSON object.", "--json"),
    weight: str | None = flag("COLUMN", "Each row's weight in the scores."),
    **flags: Any,
) -> None:
    """Score a model on a table that holds its targets."""
    files, settings = split(data, flags)
    estimator = load_model(model, **settings)
    results = estimator.evaluate(files, estimator.target_names_, weight)
    defined = {name: value if math.isfinite(value) else None for name, value in results.items()}
    show(json.dumps(defined) if as_json else as_lines(results))


def as_lines(results: dict[str, float]) -> str:
    shown = {name: f"{value:.{15 if name == 'rows' else 6}g}" for name, value in results.items()}
    return aligned(shown.items())
