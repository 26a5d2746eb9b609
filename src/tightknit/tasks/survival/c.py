"""A survival model's outputs in a C file."""

import numpy as np

from tightknit.export.c.encoder import Lines
from tightknit.export.c.model import each
from tightknit.export.c.source import CSource
from tightknit.tasks.survival.timeline import Timeline, survival_name


def outputs(timeline: Timeline, source: CSource) -> tuple[list[str], Lines]:
    """Return the outputs' names and statements: the risk, then the curve at each knot's time."""
    times = np.unique(timeline.times)
    return ["risk", *map(survival_name, times)], _statements(timeline, times, source)


def _statements(timeline: Timeline, times: np.ndarray, source: CSource) -> Lines:
    n_intervals, n_times = len(timeline.edges), len(times)
    usual = source.table("log_odds", timeline.log_odds)
    weights = source.table("risk_weights", timeline.risk_weights)
    shares = source.table("shares", timeline.shares(times))
    yield each(1 + n_times, "y[j] = 0;")
    yield each(n_intervals, f"y[0] += {weights}[j] * (s[j] - {usual}[j]);")
    yield each(n_intervals, "s[j] = (s[j] < 0 ? 0 : s[j]) + log1p(exp(-fabs(s[j])));")
    yield each(
        n_times * n_intervals, f"y[1 + j / {n_intervals}] += {shares}[j] * s[j % {n_intervals}];"
    )
    yield each(n_times, "y[1 + j] = exp(-y[1 + j]);")
