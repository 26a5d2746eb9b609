"""The `evaluate` command."""

import json
import math
from typing import Annotated, Any

from tightknit.cli.flags import (
    RUNNING_FLAGS,
    Data,
    ModelPath,
    load_estimator,
    option,
    split,
    with_flags,
)
from tightknit.cli.terminal import aligned, show


@with_flags(RUNNING_FLAGS)
def evaluate(
    model: ModelPath,
    data: Data,
    as_json: Annotated[bool, option("", "Print one JSON object.", "--json")] = False,
    weight: Annotated[str | None, option("COLUMN", "Each row's weight in the scores.")] = None,
    **flags: Any,
) -> None:
    """Score a model on a table that holds its targets."""
    files, settings = split(data, flags)
    estimator = load_estimator(model, **settings)
    results = estimator.evaluate(files, estimator.target_names_, weight)
    defined = {name: value if math.isfinite(value) else None for name, value in results.items()}
    show(json.dumps(defined) if as_json else as_lines(results))


def as_lines(results: dict[str, float]) -> str:
    shown = {name: f"{value:.{15 if name == 'rows' else 6}g}" for name, value in results.items()}
    return aligned(shown.items())
