"""The encoding stage of a fit: fitting or reusing an encoder, and encoding the training rows."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, is_sparse
from tightknit.encoding.block import EncoderConfig, OtherRows, Supervision
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.target_encoding.categories import (
    MOST_OUTPUTS,
    N_STREAM_FOLDS,
    TargetEncoding,
    output_codes,
)
from tightknit.runtime.budget import Budget
from tightknit.runtime.threads import blas_threads
from tightknit.tables.hashing import mixed
from tightknit.tables.rows import Rows
from tightknit.tables.table import Table
from tightknit.training.fit import NO_INPUTS, Encoded, Fit, FitPlan
from tightknit.training.plan.screening import nonlinear_columns
from tightknit.training.shared.baseline import Baseline
from tightknit.training.shared.monotone import MonotoneConstraints
from tightknit.training.shared.streamed_rows import StreamedRows
from tightknit.training.shared.training_set import TrainingSet
from tightknit.training.splits.folds import held_out_masks

_ENCODING_FOLDS = 20
_MOST_DENSIFIED = 256  # columns


def config_of(plan: FitPlan) -> EncoderConfig:
    """Return the preset's encoder configuration, with the text model, time and exposure added."""
    roles, recipe = plan.job.roles, plan.recipe
    config = replace(recipe.encoder, text_model=recipe.text_model)
    return replace(config, time=roles.time, exposure=roles.exposure)


def fit_encoder(plan: FitPlan) -> Encoded:
    """Fit a new encoder: first the blocks that need no targets, and then those that do."""
    rows, config = plan.rows, config_of(plan)
    if config.n_knots:
        are_classes = plan.job.hooks.strata(plan.task, rows) is not None
        config = replace(config, curves_first=nonlinear_columns(rows, are_classes))
    table = _densified(rows.table) if plan.recipe.enriched else rows.table
    with blas_threads(plan.job.options.n_threads):
        # A column that is constant in a sample may vary in the other rows.
        encoder = rows.ranks.agreed(Encoder.fit(table, config, more_to_come=bool(rows.unsampled)))
    return with_target_blocks(plan, encoder, config)


def with_target_blocks(
    plan: FitPlan,
    encoder: Encoder,
    config: EncoderConfig,
    adjust: Callable[[Supervision], Supervision] = lambda supervision: supervision,
) -> Encoded:
    """Extend `encoder` with the blocks that are fitted to the targets, such as target encodings.

    The training rows get out-of-fold values for these inputs, to avoid leakage. `adjust` may change
    what those blocks are fitted on, as a warm start does to add priors.
    """
    rows, training = plan.rows, reuse_encoder(encoder, plan).training
    supervision = cache(lambda: adjust(supervision_of(plan, training, encoder)))
    with blas_threads(plan.job.options.n_threads):
        whole, out_of_fold = encoder.with_targets(rows.table, config, supervision)
    whole, out_of_fold = rows.ranks.agreed(whole), out_of_fold.astype(plan.recipe.dtype)
    if out_of_fold.size:
        direct, rest = np.hsplit(training.data.features, [encoder.n_direct])
        data = replace(training.data, features=np.hstack([direct, out_of_fold, rest]))
        training = replace(training, data=data)
    return Encoded(whole, training, out_of_fold)


def reuse_encoder(encoder: Encoder, plan: FitPlan, out_of_fold: Any = NO_INPUTS) -> Encoded:
    """Encode the plan's rows with an already fitted encoder, and build the training set.

    `out_of_fold` holds any saved out-of-fold target encodings, which replace the encoder's own.
    """
    rows, task, recipe, job = plan.rows, plan.task, plan.recipe, plan.job
    architecture = recipe.architecture(encoder, task)  # refuses one that is too large
    if rows.unsampled and rows.unsampled.budget:
        n_vectors = {"lbfgs": 100, "lm": 4 * architecture.n_parameters}.get(recipe.solver, 20)
        n_numbers = architecture.n_parameters * (n_vectors + 2 * recipe.n_members)
        n_numbers += len(rows) * architecture.n_features
        rows.unsampled.budget.check_resident(n_numbers * recipe.dtype.itemsize)
    data, output = task.data_set(rows, encoder, recipe.dtype), task.head.output
    _write_target_inputs(data, encoder, out_of_fold)
    loss = type(task.loss)((recipe.label_smoothing,)) if recipe.label_smoothing else task.loss
    baseline = Baseline(task.n_outputs, output, loss, data)
    constraints = MonotoneConstraints.of(job.roles, encoder, task)
    parts = task, loss, output, data, baseline, constraints, job.options
    return Encoded(encoder, TrainingSet(*parts, rows.mean_weight), out_of_fold)


def encode_validation_rows(fit: Fit) -> None:
    rows = cast(Rows, fit.job.validation)
    data = fit.plan.task.data_set(rows, fit.model.encoder, fit.plan.recipe.dtype, "y_val")
    fit.training = replace(fit.training, validation=data)


def encode_unsampled_rows(fit: Fit) -> None:
    """Encode the rows outside the in-memory sample, and add them to the training set.

    They are also added to the Bloom filter with which the model recognises its training rows.
    """
    plan, training, encoder = fit.plan, fit.training, fit.encoded.encoder
    block, filters = encoder.block(TargetEncoding), (fit.model.seen or ())[-1:]

    def encode(piece: Rows) -> DataSet:
        for seen in filters:
            seen.add(piece.table)
        fit.job.checkpoint.note_rows(piece)
        clipped, unit = plan.clipper.clip(piece), training.weight_unit
        data = plan.task.data_set(clipped, encoder, plan.recipe.dtype, "y", unit)
        if block and block.by_fold:
            inputs = block.out_of_fold(piece.table, _stream_folds(piece), piece.places.numbers)
            _write_target_inputs(data, encoder, inputs)
        return data

    n_units = max(sum(run.architecture.widths[1:]) for run in fit.runs)
    streamed = StreamedRows.of(plan.rows, training.data, encode, n_units, fit.folds)
    fit.training = replace(training, unsampled=streamed)
    plan.clipper.warn()
    for seen in filters:
        seen.bits[:] = np.bitwise_or.reduce(plan.rows.ranks.gathered(seen.bits))


def supervision_of(plan: FitPlan, training: TrainingSet, encoder: Encoder) -> Supervision:
    """Return the standardised targets and the folds that target encodings are fitted on."""
    rows, data, options, code = plan.rows, training.data, plan.job.options, _target_codes(training)
    mean, deviation = (targets := code(data)).mean(axis=0), np.maximum(targets.std(axis=0), 1e-9)

    def of(data: DataSet, folds: NDArray[np.intp]) -> Supervision:
        direct, targets = data.features[:, : encoder.n_direct], (code(data) - mean) / deviation
        return Supervision(direct, targets, data.row_weights, folds, time_limit=options.time_limit)

    def pieces() -> Iterator[tuple[Table, Supervision]]:
        assert rows.unsampled
        unsampled = rows.unsampled.pieces(8 * int(data.values_a_row) + 24 * len(mean))
        for piece in map(copy(plan.clipper).clip, unsampled):  # The copy avoids a second warning.
            coded = plan.task.data_set(piece, encoder, plan.recipe.dtype, "y", training.weight_unit)
            yield piece.table, of(coded, _stream_folds(piece))

    generator = np.random.default_rng([options.seed, 2])
    masks = held_out_masks(len(rows), 1 / _ENCODING_FOLDS, generator, None, rows.groups)
    folds = np.argmax(list(islice(masks, _ENCODING_FOLDS)), axis=0)
    if not rows.unsampled:
        return of(data, folds)
    others = OtherRows(pieces, rows.ranks, (rows.unsampled.budget or Budget(4e9)).block // 7)
    return of(data, folds if rows.groups is None else _stream_folds(rows))._replace(others=others)


def _target_codes(training: TrainingSet) -> Callable[[DataSet], Floats]:
    """Return a function from a data set to the target columns that target encoding averages.

    With many targets or classes, these are a few random projections of them.
    """
    outputs = np.arange(0, training.n_outputs, training.loss.outputs_per_target)
    if len(outputs) <= MOST_OUTPUTS:
        return lambda data: training.real_targets(data, outputs).astype(float)
    codes = output_codes(training.task.output_keys)
    if training.loss.targets == "classes":
        return lambda data: codes[data.targets[:, 0].astype(np.intp)]
    return lambda data: training.real_targets(data, outputs) @ codes


def _stream_folds(rows: Rows) -> NDArray[np.intp]:
    """Return folds for target encoding that are the same in every pass over a stream."""
    keys = rows.places.numbers if rows.groups is None else rows.groups
    return (mixed(keys) % N_STREAM_FOLDS).astype(np.intp)


def _write_target_inputs(data: DataSet, encoder: Encoder, inputs: Any) -> None:
    """Write the target encodings `inputs` into the last columns of the dense inputs, in place."""
    if width := inputs.shape[1]:
        data.features[:, : encoder.n_direct][:, -width:] = inputs


def _densified(table: Table) -> Table:
    """Return a narrow sparse table as a dense one, so that its numbers get learned embeddings."""
    matrix: Any = table.numbers
    if not is_sparse(matrix):
        return table
    n_cells = matrix.shape[0] * matrix.shape[1]
    is_narrow = matrix.shape[1] <= _MOST_DENSIFIED and n_cells <= max(3e7, 10 * matrix.nnz)
    return replace(table, numbers=matrix.toarray()) if is_narrow else table
