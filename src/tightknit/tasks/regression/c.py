"""A regressor's outputs in a C file."""

from typing import TYPE_CHECKING

from tightknit.export.c.encoder import Lines
from tightknit.export.c.model import apply_output
from tightknit.export.c.source import CSource, number
from tightknit.tasks.regression.skewed_targets import MOST_BENT

if TYPE_CHECKING:
    from tightknit.tasks.regression.task import Regression


def statements(task: "Regression", source: CSource) -> Lines:
    """Yield the C statements that turn scores into predictions, as `Regression.predict` does."""
    yield apply_output(source, task)
    ranks = task.quantile_ranks
    for k, (scale, centre) in enumerate(zip(task.scales, task.centres, strict=True)):
        first = k * len(ranks)
        if len(ranks) > 1:
            yield f"$sort(s + {first}, {len(ranks)});"
        for j, rank in enumerate(ranks, first):
            yield f"t = s[{first + rank}] * {number(scale)} + {number(centre)};"
            if task.floor_depths[k]:
                knee = number(centre)
                yield f"if (t < {knee}) t = {knee} * exp(t / {knee} - 1);"
            if task.bends and task.bends[k]:
                size = f"expm1(fmin(fabs(t), {MOST_BENT}))"
                yield f"t = {number(task.bends[k])} * copysign({size}, t);"
            yield f"y[{j}] = {'t < 0 ? 0 : t' if task.least[k] == 0 else 't'};"
