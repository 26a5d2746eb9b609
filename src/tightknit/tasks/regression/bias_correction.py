"""Making the predictions on the training rows add up to their targets."""

from dataclasses import replace

import numpy as np

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet
from tightknit.model.model import Model, Readout
from tightknit.model.task import Regression
from tightknit.tables.table import Table
from tightknit.training.training_set import TrainingSet

_ROWS_AT_A_TIME = 1 << 16
_ROWS_TO_ENCODE_AGAIN = 20_000
_SLACK = 0.005  # of the total


def balanced(model: Model, training: TrainingSet, table: Table) -> Model:
    """With shifted scores, if its loss is for a mean. Early stopping leaves totals a little off."""
    task, output, loss = model.task, model.recipe.output, training.loss
    are_counts = loss.targets == "counts"
    is_mean = are_counts or (loss.is_least_squares and output == "identity")
    if not (is_mean and isinstance(task, Regression) and model.recipe.is_free):
        return model
    if not (are_counts or task.floors or model.recipe.calibrated):  # a plain network stays plain
        return model
    data, sums = training.without(None), np.zeros((4, model.n_outputs))
    for part in data.parts():
        for first in range(0, len(part), _ROWS_AT_A_TIME):
            rows = part.take(np.arange(first, min(first + _ROWS_AT_A_TIME, len(part))))
            sums += _sums(model, rows, _scores(model, training, rows))
    if data.exchange:
        data.exchange(sums)
    true, predicted, movable = sums[:3] / sums[3]
    # The total is right for new rows, unless that leaves the training rows' too far out.
    slack = _SLACK * np.abs(true + task.centres / task.divisors)
    excess = _excess_in_sample(model, training, table)
    predicted += excess - np.clip(excess, -slack, slack)
    with np.errstate(all="ignore"):
        shifts = np.log(true / predicted) if are_counts else (true - predicted) / movable
    readout = model.readout or Readout(1.0, np.zeros(model.n_outputs))
    shifts = readout.shifts + np.where(np.isfinite(shifts), shifts, 0)
    return replace(model, readout=replace(readout, shifts=shifts))


def _excess_in_sample(model: Model, training: TrainingSet, table: Table) -> Floats:
    """How far the mean rises under `predict`, whose effects include each row's own target."""
    encoder = model.encoder
    # A pretrained encoder would take as long again.
    if model.recipe.text_model or not any(block.learns_from_targets for block in encoder.blocks):
        return np.zeros(model.n_outputs)
    chosen = np.arange(0, len(table), 1 + len(table) // _ROWS_TO_ENCODE_AGAIN)
    rows, seen = training.data.take(chosen), table.take(chosen)
    in_sample = _sums(model, rows, model.scores(seen, training.options.hardware))
    out_of_fold = _sums(model, rows, _scores(model, training, rows))
    return np.asarray((in_sample[1] - out_of_fold[1]) / in_sample[3])


def _scores(model: Model, training: TrainingSet, rows: DataSet) -> Floats:
    scores = model.mean_scores(rows.features, training.options.hardware)
    return model.read_out(scores, rows.features)


def _sums(model: Model, rows: DataSet, scores: Floats) -> Floats:
    """Weighted: of the targets, the predictions, those above the floor, and the rows."""
    task, outputs = model.task, model.decoder.outputs(scores)
    assert isinstance(task, Regression)
    least = (task.least - task.centres) / task.divisors
    terms = rows.targets, np.maximum(outputs, least), outputs > least, np.ones_like(outputs)
    return np.asarray(np.einsum("i,kij->kj", rows.row_weights, np.array(terms)))
