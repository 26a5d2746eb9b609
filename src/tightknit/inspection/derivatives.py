"""The derivatives of a model's predictions in its columns, in their own units."""

import numpy as np
import scipy

from tightknit.backends.choice import Hardware
from tightknit.backends.reference.sensitivity import curve_slopes, scores_jacobian, through_output
from tightknit.core.arrays import Floats
from tightknit.inspection.importances import owners_of
from tightknit.model.decoder import Decoder
from tightknit.model.model import Model
from tightknit.model.task import Regression
from tightknit.tables.table import Table
from tightknit.tasks.regression.skewed_targets import MOST_BENT

_CELLS_AT_A_TIME = 1 << 21


def jacobian_of(model: Model, table: Table, hardware: Hardware) -> Floats:
    """(rows, outputs, columns). At a knot of a curve, it is the mean of both sides'."""
    if model.encoder.is_sparse:
        raise ValueError("jacobian needs a model of dense columns, and this one's are sparse.")
    widest = max(max(member.architecture.widths) for member in model.members)
    size = 1 + _CELLS_AT_A_TIME // (widest * model.n_outputs)
    pieces = (table.take(slice(first, first + size)) for first in range(0, len(table), size))
    return np.concatenate([_of_predictions(model, piece, hardware) for piece in pieces])


def _of_predictions(model: Model, table: Table, hardware: Hardware) -> Floats:
    scores, jacobian = model.scores(table, hardware), _of_scores(model, table)
    if not isinstance(task := model.task, Regression):
        return _of_classes(model.decoder, scores, jacobian)
    jacobian = _of_amounts(model.decoder, task, scores, jacobian)
    if (exposures := model.exposures(table.numbers)) is not None:
        jacobian *= exposures[:, None, None]
        rates = model.decoder.amounts(scores).reshape(len(scores), -1)
        jacobian[:, :, model.recipe.style.exposure] = rates
    return jacobian


def _of_scores(model: Model, table: Table) -> Floats:
    encoder, readout, n_direct = model.encoder, model.readout, model.encoder.n_direct
    features = encoder.transform(table, np.dtype(np.float64))
    sides = {side: encoder.slopes(table, side) / 2 for side in (-1, 1)}
    direct = sides[-1][:, :n_direct] + sides[1][:, :n_direct]
    total = np.zeros((len(table) * model.n_outputs, len(encoder.schema.kinds)))
    for member in model.members:
        architecture = member.architecture
        p = architecture.views(member.theta.astype(np.float64))
        moves = np.zeros((len(table), architecture.widths[0]))  # of the first layer's inputs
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


def _of_amounts(decoder: Decoder, task: Regression, scores: Floats, jacobian: Floats) -> Floats:
    """It follows `Regression.decode`."""
    shape = len(scores), len(task.names), task.outputs_per_target
    values = decoder.outputs(scores).reshape(shape) * task.scales[:, None] + task.centres[:, None]
    slopes = task.scales[:, None] * (values > task.least[:, None])
    if task.bends:
        bends = np.array(task.bends)[:, None]
        slopes *= np.where(bends, bends * np.exp(np.minimum(np.abs(values), MOST_BENT)), 1)
    jacobian = through_output(decoder.output, scores, jacobian).reshape(*shape, -1)
    order = np.argsort(values, axis=2)[:, :, np.argsort(np.argsort(decoder.loss.quantiles or [0]))]
    jacobian = np.take_along_axis(jacobian * slopes[..., None], order[..., None], axis=2)
    return jacobian.reshape(*scores.shape, -1)


def _of_classes(decoder: Decoder, scores: Floats, jacobian: Floats) -> Floats:
    """Of `predict_proba` or, with no probabilities, of `decision_function`."""
    if decoder.gives_probabilities and decoder.output == "sigmoid" and len(decoder.task.names) == 1:
        if scores.shape[1] == 1:
            return through_output("sigmoid", scores, jacobian) * np.array([[-1], [1]])
        of_logs = scipy.special.expit(-scores)[:, :, None] * jacobian
        return through_output("softmax", scipy.special.log_expit(scores), of_logs)
    jacobian = through_output(decoder.output, scores, jacobian)
    is_margin = decoder.is_binary and scores.shape[1] == 2 and not decoder.gives_probabilities
    return np.diff(jacobian, axis=1) if is_margin else jacobian
