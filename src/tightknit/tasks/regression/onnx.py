"""A regressor's output in an ONNX graph."""

from typing import TYPE_CHECKING

import numpy as np

from tightknit.export.onnx.graph import Graph, Tensor, activate
from tightknit.tasks.regression.skewed_targets import MOST_BENT

if TYPE_CHECKING:
    from tightknit.tasks.regression.task import Regression


def add_outputs(
    task: "Regression", graph: Graph, scores: Tensor, exposures: Tensor | None
) -> dict[str, str]:
    """Add the graph's `prediction` output, computed as `Regression.predict` does."""
    values = activate(task.head.output, scores)
    values = values.reshape(0, len(task.names), task.outputs_per_target)
    if task.outputs_per_target > 1:
        count = graph.integers([task.outputs_per_target])
        # Older versions of ONNX Runtime crash if an axis before the sorted one is empty.
        values = values.op("Transpose", perm=[2, 0, 1])
        values = values.op("TopK", count, n_outputs=2, axis=0, largest=0)
        values = values.op("Transpose", perm=[1, 2, 0])
        values = values.take(task.quantile_ranks, 2)
    values = values * task.scales[:, None] + task.centres[:, None]
    if task.soft_floors:
        is_soft = np.array(task.soft_floors)[:, None]
        knees = np.where(is_soft, task.centres[:, None], 1.0)
        below = (values - knees).op("Min", 0) * is_soft
        values = values.op("Max", np.where(is_soft, knees, -np.inf)) * (below / knees).op("Exp")
    if task.bends:
        bends = np.array(task.bends)[:, None]
        rises = [(values * sign).op("Clip", 0, MOST_BENT).op("Exp") for sign in (1, -1)]
        straightened = (rises[0] - rises[1]) * bends
        values = straightened + values * (bends == 0)
    if task.floors:
        values = values.op("Max", task.least[:, None])
    if exposures:  # A graph cannot refuse a negative one, so that gives NaN.
        values = values * (exposures + exposures.op("Sqrt") * 0).reshape(0, 1, 1)
    shape = task.predict(np.zeros((1, task.n_outputs))).shape[1:]
    graph.output("prediction", values.reshape(0, *shape), *shape)
    return {}
