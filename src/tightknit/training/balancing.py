"""Making the predictions on the training rows add up to their targets."""

from dataclasses import replace

import numpy as np

from tightknit.model.model import Model, Readout
from tightknit.model.tasks import Regression
from tightknit.training.training_set import TrainingSet

_ROWS_AT_A_TIME = 1 << 16


def balanced(model: Model, training: TrainingSet) -> Model:
    """With shifted scores, if its loss is for a mean. Early stopping leaves totals a little off."""
    task, output, loss = model.task, model.recipe.output, training.loss
    are_counts = loss.targets == "counts"
    is_mean = are_counts or (loss.is_least_squares and output == "identity")
    if not (is_mean and isinstance(task, Regression) and model.recipe.is_free):
        return model
    if not (are_counts or task.floors or model.recipe.calibrated):  # a plain network stays plain
        return model
    least = (task.least - task.centres) / task.divisors
    data, sums = training.without(None), np.zeros((3, model.n_outputs))
    for part in data.parts():
        for first in range(0, len(part), _ROWS_AT_A_TIME):
            rows = part.take(np.arange(first, min(first + _ROWS_AT_A_TIME, len(part))))
            scores = model.mean_scores(rows.features, training.options.hardware)
            outputs = model.outputs(model.read_out(scores, rows.features))
            terms = rows.targets, np.maximum(outputs, least), outputs > least
            sums += np.einsum("i,kij->kj", rows.row_weights, np.array(terms))
    if data.exchange:
        data.exchange(sums)
    true, predicted, movable = sums
    with np.errstate(all="ignore"):
        shifts = np.log(true / predicted) if are_counts else (true - predicted) / movable
    readout = model.readout or Readout(1.0, np.zeros(model.n_outputs))
    shifts = readout.shifts + np.where(np.isfinite(shifts), shifts, 0)
    return replace(model, readout=replace(readout, shifts=shifts))
