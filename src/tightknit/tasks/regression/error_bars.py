"""The predictive standard deviations that `predict(X, return_std=True)` returns."""

from typing import Any, cast

import numpy as np

from tightknit.backends.choice import Hardware
from tightknit.backends.reference.network import ArrayNetwork
from tightknit.core.arrays import Floats
from tightknit.core.data import dense
from tightknit.encoding.numbers import Numbers
from tightknit.model.model import Model
from tightknit.runtime.diagnostics import InputError, option
from tightknit.tables.table import Table
from tightknit.tasks.regression.task import Regression
from tightknit.tasks.regression.uncertainty import Uncertainty

_ROWS_AT_A_TIME = 8192
_STEEPNESS = 3.0  # A third of a column's range past its end, the added std is about the target's.
# The finite-difference step, as a share of a posterior draw. A draw can be far larger than the
# weights, in directions whose linear effects cancel and whose higher-order ones do not.
_STEP = 1e-6


def uncertainty_of(model: Model) -> Uncertainty:
    """Return what a model keeps for its error bars, or raise an error that says why it has none."""
    if kept := cast(Regression, model.task).uncertainty:
        return kept
    cause = "needs a model from fit, in this release. Fit it again"
    if model.distillation:
        cause = "needs the original model, since distilling kept no error bars"
    if model.task.loss.quantiles:
        cause = "does not suit the quantile loss, whose quantiles are the error bars"
    raise InputError(f"{option('return_std')} {cause}.")


def deviations_of(model: Model, table: Table, hardware: Hardware) -> Floats:
    """Return the predictive standard deviations in y's units, with shape (rows, targets)."""
    uncertainty_of(model)
    starts = range(0, len(table), _ROWS_AT_A_TIME)
    pieces = (table.take(slice(first, first + _ROWS_AT_A_TIME)) for first in starts)
    empty = np.empty((0, model.n_outputs))
    return np.vstack([empty, *(_deviations(model, piece, hardware) for piece in pieces)])


def _deviations(model: Model, table: Table, hardware: Hardware) -> Floats:
    kept, task = uncertainty_of(model), cast(Regression, model.task)
    scores = model.scores_of(features := model.encoded(table, hardware), hardware)
    pairs = zip(kept.noises, task.outputs(scores).T, strict=True)
    noise = np.column_stack([each.at(predicted) for each, predicted in pairs])
    distances = np.hypot(kept.neighbourhood.beyond(features), _out_of_range(model, table))
    growth = np.log1p(np.square(np.minimum(_STEEPNESS * distances, 1e100)))
    doubt = np.square(np.outer(growth, kept.spreads)) + _posterior(model, kept, features, scores)
    exposures = model.exposures(table)
    size = 1.0 if exposures is None else exposures[:, None]
    return np.asarray(np.sqrt(size * noise + size**2 * doubt) * task.scales)


@np.errstate(all="ignore")
def _out_of_range(model: Model, table: Table) -> Floats:
    """Return how far each row lies outside the numeric columns' training ranges.

    Each column's excess is measured in widths of its range, and the result is their Euclidean norm.
    A column that was constant counts its relative change. This uses the raw values, because the
    encoder's soft clipping hides extreme ones.
    """
    if not (model.summary and (block := model.encoder.block(Numbers))):
        return np.zeros(len(table))
    numbers, low, high = dense(table.numbers), model.summary.numbers.low, model.summary.numbers.high
    widths = np.where(high > low, high - low, np.maximum(np.abs(numbers), np.abs(low)))
    excess = np.maximum(np.maximum(low - numbers, numbers - high), 0) / widths
    is_used = block.factors > 0
    is_used[model.constant_columns] = True
    return np.sqrt(np.nansum(np.square(excess[:, is_used]), axis=1))


def _posterior(model: Model, kept: Uncertainty, features: Any, scores: Floats) -> Floats:
    """Return the predictive variance that comes from uncertainty in the weights.

    It is the variance under each member's Laplace approximation, plus that between the members. It
    is zero for a model with no posterior draws, which only a fit by the marginal likelihood keeps.
    """
    variances = np.zeros_like(scores)
    for member, draws in zip(model.members, kept.draws, strict=False):
        net = ArrayNetwork(member.architecture, model.task.loss, np.dtype(np.float64))
        own = slice(None) if member.target is None else [member.target]
        thetas = member.theta + _STEP * np.vstack([0 * draws[0], draws, -draws])
        values = [net.forward(net.unpack(theta), dense(features)).scores for theta in thetas]
        ahead, behind = np.split(np.array(values[1:]), 2)
        within = np.mean(np.square((ahead - behind) / (2 * _STEP)), axis=0)
        share = member.share / (model.total_share if member.target is None else 1)
        variances[:, own] += share * (within + np.square(values[0] - scores[:, own]))
    return variances
