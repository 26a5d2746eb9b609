"""All that is settled before any weights exist: targets' bounds, the encoder, folds and shapes."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tightknit.core.architecture import Architecture
from tightknit.encoding.block import Supervision
from tightknit.encoding.encoder import Encoder
from tightknit.model.recipe import Recipe
from tightknit.model.tasks import Classification, Task
from tightknit.runtime.diagnostics import InputError, option, warn
from tightknit.runtime.stored_names import stored
from tightknit.runtime.threads import blas_threads
from tightknit.tables.rows import Rows
from tightknit.training.folds import held_out_masks
from tightknit.training.training_set import RunOptions, TrainingSet, resident_bytes

_ENCODING_FOLDS = 20
_MOST_ENCODED_OUTPUTS = 16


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
    rows: Rows, recipe: Recipe, task: Task, options: RunOptions
) -> tuple[Plan, TrainingSet]:
    encoder = Encoder.fit(rows.table, recipe.style)
    architecture = recipe.make_architecture(encoder, task)  # refuses one that is too large
    if rows.unsampled and rows.unsampled.budget:
        rows.unsampled.budget.check_resident(resident_bytes(recipe, architecture, len(rows)))
    training = TrainingSet.of(rows, recipe, encoder, task, options)
    features, n_direct = training.data.features, encoder.n_direct
    supervision = cache(lambda: _supervision(training, features[:, :n_direct], rows, options.seed))
    with blas_threads(options.n_threads):
        encoder, out_of_fold = encoder.with_targets(rows.table, recipe.style, supervision)
    encoder, out_of_fold = rows.ranks.agreed(encoder), out_of_fold.astype(recipe.dtype)
    if out_of_fold.size:
        features = np.hstack([features[:, :n_direct], out_of_fold, features[:, n_direct:]])
        training = replace(training, data=replace(training.data, features=features))
    architectures = (recipe.make_architecture(encoder, task),) * recipe.n_members
    held_out = _held_out(rows, recipe, task, options.seed)
    return Plan(encoder, task, out_of_fold, architectures, held_out), training


def _supervision(training: TrainingSet, direct: Any, rows: Rows, seed: int) -> Supervision:
    """With the first outputs' targets or, among many classes, the commonest's."""
    outputs = np.arange(training.n_outputs)
    if training.loss.targets == "classes":
        outputs = np.argsort(-training.baseline.scores, kind="stable")
    targets = training.real_targets(training.data, outputs[:_MOST_ENCODED_OUTPUTS]).astype(float)
    targets = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-9)
    generator = np.random.default_rng([seed, 2])
    masks = held_out_masks(len(rows), 1 / _ENCODING_FOLDS, generator, None, rows.groups)
    folds = np.argmax(list(islice(masks, _ENCODING_FOLDS)), axis=0)
    return Supervision(direct, targets, training.data.row_weights, folds)


def _held_out(rows: Rows, recipe: Recipe, task: Task, seed: int) -> NDArray[np.bool_]:
    if recipe.validation_fraction == 0:
        if rows.groups is not None:
            raise InputError(
                f"{option('groups')} is for choosing the held-out rows, but "
                f"{option('validation_fraction')} is 0."
            )
        return np.zeros((recipe.n_members, len(rows)), bool)
    strata = None
    if isinstance(task, Classification) and not task.multilabel:
        strata = task.indices(rows.y.values)
    generator = np.random.default_rng([seed, 1])
    masks = held_out_masks(len(rows), recipe.validation_fraction, generator, strata, rows.groups)
    return np.array(list(islice(masks, recipe.n_members)))


class TargetClipper:
    """Clips targets to bounds fitted on the training rows.

    One far out, such as a 1e30 for "unknown", would otherwise be the whole fit.
    """

    def __init__(self, values: NDArray[np.float64], is_active: bool = True) -> None:
        # (bounds or ordinary extremes, the low or the high end, targets)
        self._limits = (
            np.stack([_limits(column) for column in values.T], axis=-1) if is_active else None
        )
        self._first, self._count = "", 0

    def clip(self, rows: Rows) -> Rows:
        if self._limits is None:
            return rows
        values, ((low, high), ordinary) = rows.y.values, self._limits
        wild = (values < low) | (values > high)
        if not wild.any():
            return rows
        row, column = np.argwhere(wild)[0]
        self._first = self._first or f"{values[row, column]:g} in row {rows.places.numbers[row]}"
        self._count += int(wild.sum())
        clipped = np.where(wild, np.clip(values, *ordinary), values)
        return replace(rows, y=rows.y._replace(values=clipped))

    def warn(self) -> None:
        """Of those since the last warning."""
        if self._count:
            warn(
                f"y has {self._first}, which is over 1,000 times the other values' range away from "
                f"them. {self._count} such value(s) count as the nearest ordinary one."
            )
        self._first, self._count = "", 0


def _limits(column: NDArray[np.float64]) -> list[tuple[float, float]]:
    """Those past which a value is wild, and the extremes of the values within them."""
    distinct = np.unique(column)
    if len(distinct) < 10:
        return [(-np.inf, np.inf)] * 2
    few = 1 + len(distinct) // 100
    low, high = distinct[few], distinct[-1 - few]
    bounds = low - 1000 * (high - low), high + 1000 * (high - low)
    ordinary = distinct[(distinct >= bounds[0]) & (distinct <= bounds[1])]
    return [bounds, (ordinary[0], ordinary[-1])]
