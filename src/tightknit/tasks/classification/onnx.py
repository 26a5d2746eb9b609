"""A classifier's outputs in an ONNX graph."""

import json
from typing import TYPE_CHECKING

import numpy as np

from tightknit.export.onnx.graph import Graph, Tensor, activate
from tightknit.tables.kinds import label_of

if TYPE_CHECKING:
    from tightknit.tasks.classification.task import Classification

_LABEL_TYPES = {"b": bool, "i": np.int64, "u": np.uint64, "f": np.float64}


def add_outputs(
    task: "Classification", graph: Graph, scores: Tensor, _: Tensor | None
) -> dict[str, str]:
    """Add the `label` output to the ONNX graph, and `probabilities` if the loss gives them.

    Return the metadata to store with the graph, which lists the classes. Of two, it also has the
    positive one and any threshold.
    """
    output, n_classes = task.head.output, len(task.classes)
    decisions = scores
    if not task.gives_probabilities:
        decisions = activate(output, scores) - (0.5 if task.loss.targets == "real" else 0.0)
    is_lone = task.n_outputs == 1
    if task.gives_probabilities:
        probabilities = activate(output, scores * [-1, 1] if is_lone else scores)
        if output == "sigmoid" and not (is_lone or task.multilabel):  # each class against the rest
            probabilities = probabilities / probabilities.op("ReduceSum", graph.integers([1]))
    if task.multilabel:
        graph.output("label", (decisions > 0).astype(np.int64), n_classes)
    else:
        if task.threshold is not None:
            is_flagged = probabilities.take([task.positive], 1) >= task.threshold
            by_flag = graph.constant([1 - task.positive, task.positive], np.int64)
            indices = by_flag.take(is_flagged.astype(np.int64).reshape(0), 0)
        elif is_lone:
            indices = (decisions > 0).astype(np.int64).reshape(0)
        else:
            indices = decisions.op("ArgMax", dtype=np.int64, axis=1, keepdims=0)
        kind = _LABEL_TYPES.get(task.classes.dtype.kind, object)
        labels = list(map(label_of, task.classes)) if kind is object else task.classes
        graph.output("label", graph.constant(labels, kind).take(indices, 0))
    if task.gives_probabilities:
        graph.output("probabilities", probabilities, n_classes)
    facts = {"classes": (classes := task.classes.tolist())}
    if task.is_binary:
        facts["positive"] = classes[task.positive]
    if task.has_threshold:
        facts["threshold"] = task.threshold or 0.5
    return {name: json.dumps(value, default=str) for name, value in facts.items()}
