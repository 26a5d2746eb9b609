"""The derivatives of a model's predictions with respect to its columns, in their own units."""

import numpy as np

from tightknit.backends.choice import Hardware
from tightknit.backends.reference.sensitivity import curve_slopes, scores_jacobian
from tightknit.core.arrays import Floats
from tightknit.inspection.importances import owners_of
from tightknit.model.model import Model
from tightknit.tables.table import Table

_CELLS_AT_A_TIME = 1 << 21


def jacobian_of(model: Model, table: Table, hardware: Hardware) -> Floats:
    """Return the derivatives of the predictions, with shape (rows, outputs, columns).

    At a knot of a piecewise-linear embedding, the slopes on its two sides are averaged.
    """
    if model.encoder.is_sparse:
        raise ValueError("jacobian needs a model of dense columns, and this one's are sparse.")
    widest = max(max(member.architecture.widths) for member in model.networks)
    size = 1 + _CELLS_AT_A_TIME // (widest * model.n_outputs)
    pieces = (table.take(slice(first, first + size)) for first in range(0, len(table), size))
    return np.concatenate([_of_predictions(model, piece, hardware) for piece in pieces])


def _of_predictions(model: Model, table: Table, hardware: Hardware) -> Floats:
    scores = model.scores(table, hardware)
    jacobian = model.task.jacobian(scores, _of_scores(model, table))
    if (exposures := model.exposures(table)) is not None:
        jacobian *= exposures[:, None, None]
        jacobian[:, :, model.roles.exposure] += model.task.explained(scores, None)
    return jacobian


def _of_scores(model: Model, table: Table) -> Floats:
    encoder, readout, n_direct = model.encoder, model.readout, model.encoder.n_direct
    features = encoder.transform(table, np.dtype(np.float64))
    sides = {side: encoder.slopes(table, side) / 2 for side in (-1, 1)}
    direct = sides[-1][:, :n_direct] + sides[1][:, :n_direct]
    total = np.zeros((len(table) * model.n_outputs, len(encoder.schema.kinds)))
    for member in model.networks:
        architecture = member.architecture
        p = architecture.views(member.theta.astype(np.float64))
        # The derivative of each first-layer input with respect to its own column.
        moves = np.zeros((len(table), architecture.widths[0]))
        moves[:, :n_direct] = direct
        for role, positions, inputs, _ in architecture.lookups:
            for side, slopes in sides.items() if role == "curves" else ():
                rises = curve_slopes(architecture, p, features[:, positions], side)
                moves[:, inputs] += (rises * slopes[:, positions, None]).reshape(len(table), -1)
        terms = scores_jacobian(architecture, p, features) * moves[:, None]
        factor = (readout.gain if readout else 1.0) * member.share / model.total_share
        total += factor * terms.reshape(len(total), -1) @ owners_of(model, architecture)
    if readout and readout.linear is not None:
        terms = (direct[:, None] * readout.linear.T).reshape(len(total), -1)
        total += terms @ owners_of(model, architecture)[:n_direct]
    return total.reshape(len(table), model.n_outputs, -1)
