"""All that is settled before any weights exist: the encoder, folds and shapes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import cycle, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture
from tightknit.core.arrays import Floats
from tightknit.core.data import DataSet, is_sparse
from tightknit.encoding.block import OtherRows, Supervision
from tightknit.encoding.encoder import Encoder
from tightknit.encoding.target_encoding.categories import MOST_OUTPUTS, N_STREAM_FOLDS, output_codes
from tightknit.model.recipe import N_FOLDS, Recipe
from tightknit.model.task import Classification, Task
from tightknit.runtime.budget import Budget
from tightknit.runtime.diagnostics import InputError, counted, option
from tightknit.runtime.stored_names import stored
from tightknit.runtime.threads import blas_threads
from tightknit.tables.hashing import mixed
from tightknit.tables.rows import Rows
from tightknit.tables.table import Table
from tightknit.training.plan.screening import bending_columns
from tightknit.training.plan.warm_start import WarmStart
from tightknit.training.splits.folds import held_out_masks
from tightknit.training.training_set import RunOptions, TrainingSet, encoded, resident_bytes

_ENCODING_FOLDS = 20
_MOST_DENSIFIED = 256  # columns


@stored("plan", "encoder task out_of_fold architectures held_out")
@dataclass(frozen=True)
class Plan:
    """A checkpoint holds it, so that a run goes on as it began, even if the rules have changed."""

    encoder: Encoder
    task: Task
    out_of_fold: NDArray[np.floating]  # the rows' inputs from the blocks that learn from targets
    architectures: tuple[Architecture, ...]  # of each member
    held_out: NDArray[np.bool_]  # (members, rows)


def make_plan(
    rows: Rows,
    recipe: Recipe,
    task: Task,
    options: RunOptions,
    clip: Callable[[Rows], Rows],
    start: WarmStart | None = None,
) -> tuple[Plan, TrainingSet]:
    """`clip` is for the unsampled rows."""
    style = replace(recipe.style, curves_first=bending_columns(rows, recipe, task))
    # A column that is constant in a sample may vary in the other rows.
    more_to_come = bool(rows.unsampled) and not style.is_format_1
    table = rows.table
    if start:
        encoder = start.encoder(table)
    else:
        with blas_threads(options.n_threads):
            encoder = rows.ranks.agreed(Encoder.fit(_densified(table, recipe), style, more_to_come))
    architecture = recipe.make_architecture(encoder, task)  # refuses one that is too large
    if rows.unsampled and rows.unsampled.budget:
        rows.unsampled.budget.check_resident(resident_bytes(recipe, architecture, len(rows)))
    training = TrainingSet.of(rows, recipe, encoder, task, options)
    features, n_direct = training.data.features, encoder.n_direct
    unsupervised = training, encoder, task, rows, clip

    @cache
    def supervision() -> Supervision:
        found = _supervision(*unsupervised)._replace(time_limit=options.time_limit)
        return start.supervision(found, table, task) if start else found

    with blas_threads(options.n_threads):
        encoder, out_of_fold = encoder.with_targets(rows.table, recipe.style, supervision)
    encoder, out_of_fold = rows.ranks.agreed(encoder), out_of_fold.astype(recipe.dtype)
    if out_of_fold.size:
        features = np.hstack([features[:, :n_direct], out_of_fold, features[:, n_direct:]])
        training = replace(training, data=replace(training.data, features=features))
    members = map(recipe.of_member, range(recipe.n_members))
    architectures = tuple(member.make_architecture(encoder, task) for member in members)
    held_out = _held_out(
        rows, recipe, task, options.seed, start.is_new if start else np.ones(len(rows), bool)
    )
    return Plan(encoder, task, out_of_fold, architectures, held_out), training


def _densified(table: Table, recipe: Recipe) -> Table:
    """A narrow sparse table is encoded as a dense one, which gets curves, scales and the blend."""
    matrix: Any = table.numbers
    if not (is_sparse(matrix) and recipe.enriched) or recipe.style.is_format_1:
        return table
    n_cells = matrix.shape[0] * matrix.shape[1]
    is_narrow = matrix.shape[1] <= _MOST_DENSIFIED and n_cells <= max(3e7, 10 * matrix.nnz)
    return replace(table, numbers=matrix.toarray()) if is_narrow else table


def _supervision(
    training: TrainingSet, encoder: Encoder, task: Task, rows: Rows, clip: Callable[[Rows], Rows]
) -> Supervision:
    recipe, seed, data = training.recipe, training.options.seed, training.data
    code = _target_codes(training, task)
    mean, deviation = (targets := code(data)).mean(axis=0), np.maximum(targets.std(axis=0), 1e-9)

    def of(data: DataSet, folds: NDArray[np.intp]) -> Supervision:
        direct = data.features[:, : encoder.n_direct]
        return Supervision(direct, (code(data) - mean) / deviation, data.row_weights, folds)

    def pieces() -> Iterator[tuple[Table, Supervision]]:
        assert rows.unsampled
        for piece in map(clip, rows.unsampled.pieces(8 * int(data.values_a_row) + 24 * len(mean))):
            coded = encoded(piece, recipe, encoder, task, "y", training.weight_unit)
            yield piece.table, of(coded, stream_folds(piece))

    generator = np.random.default_rng([seed, 2])
    masks = held_out_masks(len(rows), 1 / _ENCODING_FOLDS, generator, None, rows.groups)
    folds = np.argmax(list(islice(masks, _ENCODING_FOLDS)), axis=0)
    if not rows.unsampled or recipe.style.is_format_1:
        return of(data, folds)
    others = OtherRows(pieces, rows.ranks, (rows.unsampled.budget or Budget(4e9)).block // 7)
    return of(data, folds if rows.groups is None else stream_folds(rows))._replace(others=others)


def _target_codes(training: TrainingSet, task: Task) -> Callable[[DataSet], Floats]:
    """The outputs' targets or, where they are many, random mixtures of them all."""
    outputs = np.arange(training.n_outputs)
    if training.recipe.style.is_format_1:
        is_classes = training.loss.targets == "classes"
        outputs = (np.argsort(-training.baseline.scores, kind="stable") if is_classes else outputs)[
            :16
        ]
    elif training.loss.quantiles:  # they repeat each target
        outputs = outputs[:: training.loss.outputs_per_target]
    if len(outputs) <= MOST_OUTPUTS:
        return lambda data: training.real_targets(data, outputs).astype(float)
    codes = output_codes(getattr(task, "classes", task.names))
    if training.loss.targets == "classes":
        return lambda data: codes[data.targets[:, 0].astype(np.intp)]
    return lambda data: training.real_targets(data, outputs) @ codes


def stream_folds(rows: Rows) -> NDArray[np.intp]:
    """Folds for target encoding, which are the same in every pass."""
    keys = rows.places.numbers if rows.groups is None else rows.groups
    return (mixed(keys) % N_STREAM_FOLDS).astype(np.intp)


def _held_out(
    rows: Rows, recipe: Recipe, task: Task, seed: int, is_free: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Each member's mask. Only the rows that `is_free` marks can be held out."""
    held_out = np.zeros((recipe.n_members, len(rows)), bool)
    if recipe.held_out_share == 0:
        is_timed = recipe.style.time is not None
        if rows.groups is not None and not (rows.unsampled or is_timed) and is_free.all():
            raise InputError(
                f"{option('groups')} is for choosing the held-out rows, but "
                f"{option('validation_fraction')} is 0."
            )
        return held_out
    strata, groups = None, None if rows.groups is None else rows.groups[is_free]
    if isinstance(task, Classification) and not task.multilabel:
        strata = task.indices(rows.y.values[is_free])
    generator = np.random.default_rng([seed, 1])
    masks = held_out_masks(int(is_free.sum()), recipe.held_out_share, generator, strata, groups)
    if groups is not None and not recipe.style.is_format_1:  # A few groups leave some folds empty.
        masks = cycle(
            list(islice(filter(np.any, islice(masks, 50 * recipe.n_members)), recipe.n_members))
        )
    if not (chosen := list(islice(masks, N_FOLDS if recipe.variants else recipe.n_members))):
        raise InputError(
            f"No group can be held out: {option('groups')} has "
            f"{counted(len(np.unique(np.asarray(groups))), 'value')}"
            + ", and each class must keep some rows to train on." * (strata is not None)
            + "." * (strata is None)
        )
    held_out[:, is_free] = list(islice(cycle(chosen), recipe.n_members))
    return held_out
