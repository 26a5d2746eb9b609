"""A whole model as an ONNX graph. Members of one shape run as one batch of matrix products."""

import json
import os

import numpy as np

from tightknit.export.onnx.encoder import Encoded, encode
from tightknit.export.onnx.graph import Graph, Tensor, activate
from tightknit.model.model import Member, Model
from tightknit.model.task import Classification, Regression
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.version import __version__
from tightknit.tables.kinds import label_of
from tightknit.tasks.regression.skewed_targets import MOST_BENT

_LABEL_TYPES = {"b": bool, "i": np.int64, "u": np.uint64, "f": np.float64}


def write_onnx(path: str | os.PathLike[str], model: Model) -> None:
    graph = Graph(model.encoder.schema.names or ())
    encoded, exposures = encode(graph, model.encoder, model.origin, model.recipe.style.exposure)
    terms = []
    for architecture in dict.fromkeys(member.architecture for member in model.members):
        alike = [member for member in model.members if member.architecture == architecture]
        shares = np.array([member.share for member in alike]) * len(alike) / model.total_share
        weighted = _member_scores(graph, alike, encoded).astype(np.float64) * shares[:, None, None]
        terms.append(weighted.op("ReduceMean", axes=[0], keepdims=0))
    scores = sum(terms[1:], terms[0])
    if readout := model.readout:
        scores = scores * readout.gain + readout.shifts
        if readout.linear is not None and encoded.direct is not None:
            scores = scores + encoded.direct @ readout.linear
    metadata = {"targets": json.dumps(model.task.names)}
    if isinstance(model.task, Classification):
        _classify(graph, model, model.task, scores)
        metadata["classes"] = json.dumps(model.task.classes.tolist(), default=str)
    else:
        _regress(graph, model, model.task, scores, exposures)
    data = graph.to_bytes(__version__, metadata)
    with replacing(path) as file:
        file.write(data)


def _member_scores(graph: Graph, members: list[Member], encoded: Encoded) -> Tensor:
    """(members, rows, outputs)."""
    architecture, dtype, n_members = members[0].architecture, members[0].theta.dtype, len(members)
    views = [architecture.views(member.theta) for member in members]
    p = {key: np.stack([parts[key] for parts in views]) for key in architecture.parts}
    first = p["weights", 0] * (p["scale", 0].transpose(0, 2, 1) if architecture.scaled else 1)
    terms = []
    if encoded.direct is not None:
        terms.append(encoded.direct.astype(dtype) @ first[:, : architecture.n_direct])
    for lookup in architecture.lookups:
        if lookup.role == "levels":
            inputs = graph.constant(p["levels", 0], dtype).take(encoded.levels, 1)
        else:
            assert encoded.curves is not None
            n_curves, n_knots = architecture.embeddings.n_curves, architecture.embeddings.n_knots
            tables = architecture.embeddings.basis @ p["curves", 0]
            tables = tables.reshape(n_members, n_knots, n_curves, -1).transpose(0, 2, 1, 3)
            table = graph.constant(tables.reshape(n_members, n_curves * n_knots, -1), dtype)
            positions = encoded.curves.astype(dtype)  # rounded as the engine's are
            lower = positions.op("Clip", 0, n_knots - 2).astype(np.int64)
            shares = (positions - lower.astype(dtype)).reshape(0, 0, 1)
            rows = lower + np.arange(n_curves) * n_knots
            below, above = table.take(rows, 1), table.take(rows + 1, 1)
            inputs = below + shares * (above - below)
        width = lookup.inputs.stop - lookup.inputs.start
        terms.append(inputs.reshape(0, 0, width) @ first[:, lookup.inputs])

    s = sum(terms[1:], terms[0])
    for layer, name in enumerate(architecture.activations):
        s = s + p["bias", layer] if architecture.bias else s
        z = activate(name, s)
        z = s + (z - s) * p["mix", layer] if architecture.mixed else z
        s = z @ p["weights", layer + 1]
    return s + p["bias", architecture.n_layers - 1] if architecture.bias else s


def _classify(graph: Graph, model: Model, task: Classification, scores: Tensor) -> None:
    output, n_classes = model.recipe.output, len(task.classes)
    decisions = scores
    if not model.decoder.gives_probabilities:
        decisions = activate(output, scores) - (0.5 if model.loss.targets == "real" else 0.0)
    is_lone = model.n_outputs == 1
    if model.decoder.gives_probabilities:
        probabilities = activate(output, scores * [-1, 1] if is_lone else scores)
        if output == "sigmoid" and not (is_lone or task.multilabel):  # each class against the rest
            probabilities = probabilities / probabilities.op("ReduceSum", graph.integers([1]))
    if task.multilabel:
        graph.output("label", (decisions > 0).astype(np.int64), n_classes)
    else:
        if model.threshold is not None:
            indices = (probabilities.take([1], 1) >= model.threshold).astype(np.int64).reshape(0)
        elif is_lone:
            indices = (decisions > 0).astype(np.int64).reshape(0)
        else:
            indices = decisions.op("ArgMax", dtype=np.int64, axis=1, keepdims=0)
        kind = _LABEL_TYPES.get(task.classes.dtype.kind, object)
        labels = list(map(label_of, task.classes)) if kind is object else task.classes
        graph.output("label", graph.constant(labels, kind).take(indices, 0))
    if model.decoder.gives_probabilities:
        graph.output("probabilities", probabilities, n_classes)


def _regress(
    graph: Graph, model: Model, task: Regression, scores: Tensor, exposures: Tensor | None
) -> None:
    values = activate(model.recipe.output, scores)
    values = values.reshape(0, len(task.names), task.outputs_per_target)
    if task.outputs_per_target > 1:
        count = graph.integers([task.outputs_per_target])
        values = values.op("TopK", count, n_outputs=2, axis=2, largest=0)
        values = values.take(np.argsort(np.argsort(model.loss.quantiles)), 2)
    values = values * task.scales[:, None] + task.centres[:, None]
    if task.bends:
        bends = np.array(task.bends)[:, None]
        rises = [(values * sign).op("Clip", 0, MOST_BENT).op("Exp") for sign in (1, -1)]
        straightened = (rises[0] - rises[1]) * bends
        values = straightened + values * (bends == 0)
    if task.floors:
        values = values.op("Max", task.least[:, None])
    if exposures:  # A graph cannot refuse a negative one, so that gives NaN.
        values = values * (exposures + exposures.op("Sqrt") * 0).reshape(0, 1, 1)
    shape = model.decoder.amounts(np.zeros((1, model.n_outputs))).shape[1:]
    graph.output("prediction", values.reshape(0, *shape), *shape)
