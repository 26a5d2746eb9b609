"""The encoding stage of a fit: fitting or reusing an encoder, and encoding the training rows."""

from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tightknit.core.data import DataSet, is_sparse
from tightknit.encoding.block import EncoderConfig
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.numbers import MOST_CURVES, Numbers
from tightknit.encoding.target_encoding.categories import (
    TargetEncoding,
)
from tightknit.model.seen_rows import keys_of
from tightknit.runtime.threads import in_parallel
from tightknit.tables.rows import Rows
from tightknit.tables.table import Table
from tightknit.training.fit import NO_INPUTS, Encoded, Fit, FitPlan
from tightknit.training.plan.screening import nonlinear_columns
from tightknit.training.plan.supervised_inputs import (
    SupervisedFitter,
    SupervisedInputs,
    stream_folds,
)
from tightknit.training.shared.baseline import Baseline
from tightknit.training.shared.fold_inputs import FoldInputs
from tightknit.training.shared.monotone import MonotoneConstraints
from tightknit.training.shared.streamed_rows import StreamedRows
from tightknit.training.shared.training_set import TrainingSet

Mask = NDArray[np.bool_]

_MOST_DENSIFIED = 256  # columns


def config_of(plan: FitPlan) -> EncoderConfig:
    """Return the preset's encoder configuration, with the text model and column roles added.

    The exposure is no input, except to quantiles: a rate varies less over a longer exposure.
    """
    roles, recipe = plan.job.roles, plan.recipe
    config = replace(recipe.encoder, text_model=recipe.text_model, monotone=tuple(roles.monotone))
    exposure = None if plan.task.loss.quantiles else roles.exposure
    return replace(config, time=roles.time, exposure=exposure)


def fit_encoder(plan: FitPlan, folds: Mask) -> Encoded:
    """Fit a new encoder: first the blocks that need no targets, and then those that do."""
    rows, config = plan.rows, config_of(plan)
    table = _densified(rows.table) if plan.recipe.enriched else rows.table
    config = replace(config, every_curve=not is_sparse(table.numbers))
    # A column that is constant in a sample may vary in the other rows.
    encoder = rows.ranks.agreed(Encoder.fit(table, config, more_to_come=bool(rows.unsampled)))
    if rows.n_in_all() > len(rows) and _has_too_many_curves(encoder):
        folds = _first_for_all(folds)
    encoder, unused_curves = _with_screened_curves(plan, folds, encoder)
    return with_supervised_blocks(plan, folds, encoder, unused_curves=unused_curves)


def with_supervised_blocks(
    plan: FitPlan,
    folds: Mask,
    encoder: Encoder,
    earlier: Mapping[type, Any] = {},
    adjust: Callable[[SupervisedInputs, Mask], SupervisedInputs] = lambda inputs, _: inputs,
    unused_curves: Mapping[bytes, NDArray[np.intp]] = {},
) -> Encoded:
    """Extend `encoder` with the blocks that learn from targets, such as target encodings.

    They are fitted once for each fold without its targets, and once on all the rows for the model.
    In a warm start, `earlier` has the earlier model's blocks by type, and `adjust` merges them with
    each fit's. `unused_curves` has the curves that each fold lacks, by the bytes of its mask.
    """
    rows, schema, training = plan.rows, encoder.schema, reuse_encoder(encoder, plan, folds).training
    fitter = SupervisedFitter(plan, encoder, training, config_of(plan), earlier)

    def fitted(masks: list[Mask], required: Container[Hashable] = ()) -> list[SupervisedInputs]:
        size = training.data.values_a_row * len(rows) / 8
        found = in_parallel(lambda mask: fitter(mask, required), masks, size, fitter.n_bytes)
        return [rows.ranks.agreed(adjust(*pair)) for pair in zip(found, masks, strict=True)]

    if fitter.has_other_rows:
        # Each fold with its own inputs would need its own passes over the rows, and its own
        # encoded copy of them. So one fold serves all the members, and gives the model's too.
        [whole] = fitted([folds[0]])
        folds = _first_for_all(folds) if whole.blocks else folds
        own = [FoldInputs(held_out) for held_out in _distinct(folds)]
    else:
        masks, no_rows, own = _distinct(folds), np.zeros(len(rows), bool), []
        whole, *tried = fitted([no_rows, *masks])
        required = {key for inputs in tried for key in inputs.keys(schema)}
        if tried and not required:  # No member would use what all the rows give.
            whole = tried[0]
        elif not required.issubset(whole.keys(schema)):
            [whole] = fitted([no_rows], required)
        keys, start = whole.keys(schema), encoder.n_direct
        for held_out in masks:
            inputs = tried.pop(0)  # Each fold's blocks are freed as it is done.
            known = set(inputs.keys(schema))
            dropped = [start + j for j, key in enumerate(keys) if key not in known]
            dropped += [start + len(keys) + j for j in unused_curves.get(held_out.tobytes(), ())]
            values = inputs.arranged(keys, schema)
            own.append(FoldInputs(held_out, start, values, np.array(dropped, np.intp)))
    if whole.blocks:
        direct, rest = np.hsplit(training.data.features, [encoder.n_direct])
        data = replace(training.data, features=np.hstack([direct, whole.values, rest]))
        encoder = encoder.with_blocks(whole.blocks)
        constraints = MonotoneConstraints.of(plan.job.roles, encoder, plan.task)
        training = replace(training, data=data, constraints=constraints)
    return Encoded(encoder, training, folds, whole.values, tuple(own))


def reuse_encoder(
    encoder: Encoder,
    plan: FitPlan,
    folds: Mask,
    out_of_fold: Any = NO_INPUTS,
    fold_inputs: tuple[FoldInputs, ...] = (),
) -> Encoded:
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
    return Encoded(encoder, TrainingSet(*parts, rows.mean_weight), folds, out_of_fold, fold_inputs)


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
            seen.add(keys_of(piece.table))
        if summary := fit.model.summary:
            summary = summary.with_constants_revised(piece.table, encoder)
            fit.model = replace(fit.model, summary=summary)
        fit.job.checkpoint.note_rows(piece)
        clipped, unit = plan.clipper.clip(piece), training.weight_unit
        data = plan.task.data_set(clipped, encoder, plan.recipe.dtype, "y", unit)
        if block and block.by_fold:
            inputs = block.out_of_fold(piece.table, stream_folds(piece))
            _write_target_inputs(data, encoder, inputs)
        return data

    n_units = max(sum(run.architecture.widths[1:]) for run in fit.runs)
    streamed = StreamedRows.of(plan.rows, training.data, encode, n_units, fit.encoded.folds)
    fit.training = replace(training, unsampled=streamed)
    plan.clipper.warn()
    for seen in filters:
        seen.bits[:] = np.bitwise_or.reduce(plan.rows.ranks.gathered(seen.bits))
        seen.add_decoys()


def _distinct(folds: Mask) -> list[Mask]:
    """Return each different mask of held-out rows once, leaving out any that is empty."""
    return [mask for mask in {mask.tobytes(): mask for mask in folds}.values() if mask.any()]


def _first_for_all(folds: Mask) -> Mask:
    return np.repeat(folds[:1], len(folds), axis=0)


def _has_too_many_curves(encoder: Encoder) -> bool:
    numbers = encoder.block(Numbers)
    return numbers is not None and len(numbers.knots) > MOST_CURVES


def _with_screened_curves(
    plan: FitPlan, folds: Mask, encoder: Encoder
) -> tuple[Encoder, dict[bytes, NDArray[np.intp]]]:
    """Let each fold choose a wide table's curves, and return an encoder with all those chosen.

    Also return the indices of those that each fold did not choose, by the bytes of its mask.
    """
    if not _has_too_many_curves(encoder):
        return encoder, {}
    numbers, chosen = cast(Numbers, encoder.blocks[0]), {}
    are_classes = plan.task.target_type == "labels"
    rows = plan.job.hooks.comparable(plan.task, plan.rows)
    masks, size = _distinct(folds) or [folds[0]], plan.rows.table.numbers.size
    found = in_parallel(lambda mask: nonlinear_columns(rows, ~mask, are_classes), masks, size)
    for held_out, first in zip(masks, found, strict=True):
        chosen[held_out.tobytes()] = list(numbers.with_affordable_curves(first).knots)
    columns = sorted(set().union(*chosen.values()))
    numbers = replace(numbers, knots={i: numbers.knots[i] for i in columns})
    unused = {key: np.flatnonzero(~np.isin(columns, own)) for key, own in chosen.items()}
    return replace(encoder, blocks=(numbers, *encoder.blocks[1:])), unused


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
