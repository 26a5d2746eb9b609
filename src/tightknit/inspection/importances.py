"""Feature importances: how much the raw outputs change when a column takes another row's value.

Each change is estimated as the difference in the inputs times the gradient at a random point
between the two rows, as in expected gradients (Erion and others, 2021). So one backward pass covers
all the columns.
"""

from typing import Any

import numpy as np
import scipy

from tightknit.backends.choice import Hardware
from tightknit.backends.reference.sensitivity import backpropagated, embedded
from tightknit.core.architecture import Architecture
from tightknit.core.arrays import Floats
from tightknit.core.data import is_sparse
from tightknit.encoding.target_encoding.combinations import Combinations
from tightknit.inspection.background import typical_rows
from tightknit.model.model import Model

_MOST_PAIRS, _MOST_CELLS = 512, 500_000
# The most non-zero entries to sample from a sparse table. Its rows each use few columns.
_MOST_ENTRIES = 100_000


def importances_on(model: Model, features: Any) -> Floats:
    """Return the importance of each of the encoder's columns, estimated on encoded rows."""
    generator, (n_rows, width) = np.random.default_rng(0), features.shape
    n_pairs = min(_MOST_PAIRS, max(64, _MOST_CELLS // max(width, model.n_outputs)), n_rows**2)
    if is_sparse(features):
        n_pairs = 1 + min(n_rows, _MOST_ENTRIES * n_rows // (1 + features.nnz))
    first, second = (features[np.resize(generator.permutation(n_rows), n_pairs)] for _ in range(2))
    shares = generator.random((n_pairs, 1), np.float32)
    # For each pair of rows, measure the change in one sum of the outputs with random signs.
    mixtures = generator.choice(np.array([-1, 1], np.float32), (n_pairs, model.n_outputs))
    if model.task.head.output == "softmax":
        mixtures -= mixtures.mean(axis=1, keepdims=True)

    moves: Any = 0
    readout = model.readout
    for member in model.networks:
        architecture = member.architecture
        p = architecture.views(member.theta)
        start = embedded(architecture, p, first)
        change = embedded(architecture, p, second) - start
        weights = p["weights", 0] * p["scale", 0].T if architecture.scaled else p["weights", 0]
        sums = start @ weights + shares * (change @ weights) + p.get(("bias", 0), 0.0)
        factor = (readout.gain if readout else 1.0) * member.share / model.total_share
        deltas = backpropagated(architecture, p, sums, mixtures) * factor
        moves = moves + _moves(change, weights, deltas) @ owners_of(model, architecture)
    if readout and readout.linear is not None:
        n_direct = len(readout.linear)
        linear = _moves((second - first)[:, :n_direct], readout.linear, mixtures)
        moves = moves + linear @ owners_of(model, architecture)[:n_direct]
    return np.nan_to_num(np.asarray(abs(moves).mean(axis=0), np.float64).ravel())


def guessed_importances(model: Model, hardware: Hardware) -> Floats:
    """Return importances for a model that stored none, estimated on typical rows.

    For sparse columns, they are the norms of the first layer's weights.
    """
    if not model.encoder.is_sparse:
        return importances_on(model, model.encoded(typical_rows(model), hardware))
    firsts = (member.architecture.views(member.theta)["weights", 0] for member in model.members)
    sizes = np.sum([np.linalg.norm(weights, axis=1) for weights in firsts], axis=0)
    return np.asarray(np.bincount(model.encoder.sources, sizes), np.float64)


def _moves(change: Any, weights: Any, deltas: Any) -> Any:
    """Return each input's change times its derivative, with shape (pairs, inputs).

    `change` holds the changes in a layer's inputs, and `weights` is that layer's. `deltas` holds
    the derivatives of the measured output with respect to the layer's weighted sums.
    """
    if not is_sparse(change):
        return change * (deltas @ weights.T)
    entries = change.tocoo()
    derivatives = np.einsum("ij,ij->i", weights[entries.col], deltas[entries.row])
    return scipy.sparse.csr_array((entries.data * derivatives, entries.coords), change.shape)


def owners_of(model: Model, architecture: Architecture) -> Any:
    """Return a sparse matrix that attributes each first-layer input to the original columns.

    Its shape is (inputs, columns). An input made from several columns is split evenly among them.
    """
    encoder = model.encoder
    widths = np.ones(len(encoder.sources), np.intp)
    for lookup in architecture.lookups:
        widths[lookup.positions] = lookup.width
    columns = np.repeat(encoder.sources, widths)
    entries = np.ones(len(columns)), columns, np.arange(len(columns) + 1)
    owners = scipy.sparse.csr_array(entries, (len(columns), len(encoder.schema.kinds)))
    if block := encoder.block(Combinations):
        owners = owners.tolil()
        sets = (each.columns for each in block.combinations for _ in each.centres)
        for row, some in enumerate(sets, encoder.spans(Combinations)[0].start):
            owners[row, list(some)] = 1 / len(some)
    return owners.tocsr()
