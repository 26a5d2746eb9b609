"""Bias correction: shifting the outputs so that training predictions sum to the targets' total."""

from dataclasses import replace
from typing import cast

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.core.missing_targets import are_scarce, known_means, where_known
from tightknit.model.members import Readout
from tightknit.tasks.regression.task import Regression
from tightknit.training.fit import Fit

_ROWS_AT_A_TIME = 1 << 16
_ROWS_TO_ENCODE_AGAIN = 20_000
_MOST_PASSES = 6
_CLEAR = 2.5  # standard errors
_SLACK = 0.005  # of the total


def correct_bias(fit: Fit) -> None:
    """Shift the model's outputs so that its mean training prediction matches the mean target.

    Early stopping leaves a small bias. It is corrected only if the loss estimates a mean.
    """
    model, task = fit.model, cast(Regression, fit.model.task)
    are_counts = task.loss.targets == "counts"
    is_mean = task.head.unscaled_loss.is_least_squares and task.head.output == "identity"
    if not (are_counts or (is_mean and (task.floors or model.recipe.is_calibrated))):
        return
    readout = model.readout or Readout(1.0, np.zeros(model.n_outputs))
    excess, shifts = _excess_in_sample(fit, task), np.zeros(model.n_outputs)
    gaps = []
    for _ in range(_MOST_PASSES):  # Newton's method, since a floor bends the outputs
        true, predicted, movable = _means(fit, task, shifts)
        # Make the out-of-fold total right, but keep the in-sample total within `slack`.
        slack = _SLACK * np.abs(true + task.centres / task.divisors)
        predicted += excess - np.clip(excess, -slack, slack)
        gaps.append(true - predicted)
        with np.errstate(all="ignore"):
            steps = np.log(true / predicted) if are_counts else gaps[-1] / movable
        shifts += np.where(np.isfinite(steps), steps, 0)
        if are_counts or not task.floors or np.all(np.abs(gaps[-1]) <= 4 * slack):
            break  # What is left after so small a step is far smaller.
    if fit.job.earlier:
        shifts *= fit.renewal * _share_beyond_chance(fit, task, gaps[0])
    fit.model = replace(model, readout=replace(readout, shifts=readout.shifts + shifts))


def _share_beyond_chance(fit: Fit, task: Regression, gaps: Floats) -> Floats:
    """Return how much of the `gaps` to correct in a warm start, whose rows may be a few of many."""
    residuals = fit.held_out.data.targets - task.outputs(fit.held_out.scores)
    variances = known_means(np.square(residuals - known_means(residuals)))
    n_known = fit.job.rows.n_in_all() * np.mean(~np.isnan(residuals), axis=0)
    by_chance = np.where(are_scarce(residuals), np.inf, _CLEAR**2 * variances / n_known.clip(1))
    return np.asarray(np.maximum(1 - by_chance / np.maximum(gaps**2, 1e-300), 0))


def _means(fit: Fit, task: Regression, shifts: Floats) -> Floats:
    """Return the first three of `_sums` as means over all the rows, with the outputs shifted."""
    data, sums = fit.training.without(None), np.zeros((4, fit.model.n_outputs))
    for part in data.parts():
        for first in range(0, len(part), _ROWS_AT_A_TIME):
            rows = part.take(np.arange(first, min(first + _ROWS_AT_A_TIME, len(part))))
            scores = fit.model.scores_of(rows.features, fit.training.options.hardware)
            sums += _sums(task, rows, scores + shifts)
    if data.exchange:
        data.exchange(sums)
    return np.asarray(sums[:3] / np.maximum(sums[3], 1e-300))


def _excess_in_sample(fit: Fit, task: Regression) -> Floats:
    """Return the mean prediction with in-sample target encodings, minus that with out-of-fold."""
    model, table, hardware = fit.model, fit.job.rows.table, fit.job.options.hardware
    # A pretrained encoder would take as long again.
    if model.recipe.text_model or not any(b.learns_from_targets for b in model.encoder.blocks):
        return np.zeros(model.n_outputs)
    chosen = np.arange(0, len(table), 1 + len(table) // _ROWS_TO_ENCODE_AGAIN)
    rows = fit.training.data.take(chosen)
    table = table if len(chosen) == len(table) else table.take(chosen)  # It caches its words.
    in_sample = _sums(task, rows, model.scores(table, hardware))
    out_of_fold = _sums(task, rows, model.scores_of(rows.features, hardware))
    return np.asarray((in_sample[1] - out_of_fold[1]) / np.maximum(in_sample[3], 1e-300))


def _sums(task: Regression, rows: DataSet, scores: Floats) -> Floats:
    """Return four weighted sums over the rows that have each target, with shape (4, targets).

    They are the sum of the targets, the sum of the predictions, the weight of the rows whose
    prediction is not clipped at its lower bound, and the total weight.
    """
    outputs, least = task.outputs(scores), (task.least - task.centres) / task.divisors
    terms = rows.targets, np.maximum(outputs, least), task.slopes(scores), np.ones_like(outputs)
    return np.asarray(
        np.einsum("i,kij->kj", rows.row_weights, where_known(np.array(terms), rows.targets))
    )
