"""Export of a whole model as an ONNX graph.

Ensemble members with the same architecture run together, as batched matrix products.
"""

import json
import os
from collections.abc import Callable

import numpy as np

from tightknit.export.onnx.encoder import Encoded, encode
from tightknit.export.onnx.graph import Graph, Tensor, activate
from tightknit.model.members import Member
from tightknit.model.model import Model
from tightknit.runtime.atomic_files import replacing
from tightknit.runtime.version import __version__

# A task's part of the graph. From the scores and any exposures, it adds the graph's outputs, and
# returns more metadata.
OnnxOutputs = Callable[[Graph, Tensor, Tensor | None], dict[str, str]]


def write_onnx(path: str | os.PathLike[str], model: Model) -> None:
    add_outputs, graph = model.task.onnx_outputs(), Graph(model.encoder.schema.names or ())
    encoded, exposures = encode(graph, model.encoder, model.origin, model.roles.exposure)
    terms = []
    for architecture in dict.fromkeys(member.architecture for member in model.networks):
        alike = [member for member in model.networks if member.architecture == architecture]
        shares = np.array([member.share for member in alike]) * len(alike) / model.total_share
        weighted = _member_scores(graph, alike, encoded).astype(np.float64) * shares[:, None, None]
        terms.append(weighted.op("ReduceMean", axes=[0], keepdims=0))
    scores = sum(terms[1:], terms[0])
    if readout := model.readout:
        scores = scores * readout.gain + readout.shifts
        if readout.linear is not None and encoded.direct is not None:
            scores = scores + encoded.direct @ readout.linear
    metadata = {"targets": json.dumps(model.task.names)} | add_outputs(graph, scores, exposures)
    data = graph.to_bytes(__version__, metadata)
    with replacing(path) as file:
        file.write(data)


def _member_scores(graph: Graph, members: list[Member], encoded: Encoded) -> Tensor:
    """Add the forward pass of ensemble members that share one architecture to the graph.

    Return their last layers' pre-activations, of shape (members, rows, outputs).
    """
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
