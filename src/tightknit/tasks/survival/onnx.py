"""A survival model's outputs in an ONNX graph."""

import json

import numpy as np

from tightknit.export.onnx.graph import Graph, Namespace, Tensor
from tightknit.tasks.survival.timeline import Timeline


def add_outputs(
    timeline: Timeline, graph: Graph, scores: Tensor, exposures: Tensor | None
) -> dict[str, str]:
    """Add the outputs `prediction`, the risk, and `survival`, the curve at the metadata's times."""
    risks = (scores - timeline.log_odds) @ timeline.risk_weights[:, None]
    graph.output("prediction", risks.reshape(-1))
    xp, times = Namespace(scores), np.unique(timeline.times)
    hazards = xp.maximum(scores, 0) + xp.log1p(xp.exp(-xp.abs(scores)))
    graph.output("survival", xp.exp(-(hazards @ timeline.shares(times).T)), len(times))
    return {"times": json.dumps(times.tolist())}
